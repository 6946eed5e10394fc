"""Conda environments beside the one that ./dev enters, each created on first use."""

import functools
import subprocess
import sys
from pathlib import Path

from scripts.workspace import ROOT


@functools.cache
def variables_inside(spec: Path) -> dict[str, str]:
    """The variables of a shell in the environment that `spec` describes."""
    script = 'set -euo pipefail; source "$1"; enter_environment "$2"; env -0'
    command: list[str | Path] = ["bash", "-c", script, "bash", ROOT / "scripts" / "environment.sh"]
    entered = subprocess.run([*command, spec], stdout=subprocess.PIPE, text=True, check=False)
    if entered.returncode != 0:
        sys.exit(f"could not create the environment in {spec}")
    return dict(line.split("=", 1) for line in entered.stdout.split("\0") if line)


def program_in(spec: Path, name: str) -> Path:
    return Path(variables_inside(spec)["CONDA_PREFIX"]) / "bin" / name
