"""Conda environments beside the one that ./dev enters, each created on first use."""

import functools
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from scripts.workspace import ROOT


def _enter(spec: Path, outside: Mapping[str, str]) -> dict[str, str]:
    script = 'set -euo pipefail; source "$1"; enter_environment "$2"; env -0'
    command: list[str | Path] = ["bash", "-c", script, "bash", ROOT / "scripts" / "environment.sh"]
    entered = subprocess.run(
        [*command, spec], env=outside, stdout=subprocess.PIPE, text=True, check=False
    )
    if entered.returncode != 0:
        sys.exit(f"could not create the environment in {spec}")
    return dict(line.split("=", 1) for line in entered.stdout.split("\0") if line)


@functools.cache
def variables_inside(spec: Path) -> dict[str, str]:
    """The variables of a shell in the environment that `spec` describes."""
    return _enter(spec, os.environ)


def variables_outside() -> dict[str, str]:
    """The variables of a shell in which nothing of the present environment can be found."""
    outside = {name: value for name, value in os.environ.items() if name != "CMAKE_PREFIX_PATH"}
    present = Path(outside.pop("CONDA_PREFIX")) / "bin"
    outside["PATH"] = ":".join(each for each in os.get_exec_path() if Path(each) != present)
    return outside


def variables_alone_inside(spec: Path, parent: Path | None = None) -> dict[str, str]:
    """Those of such a shell once it has entered `spec`, which is created in `parent`."""
    outside = variables_outside()
    if parent is not None:
        outside["MEZZO_ENV_DIR"] = str(parent)
    return _enter(spec, outside)


def program_in(spec: Path, name: str) -> Path:
    return Path(variables_inside(spec)["CONDA_PREFIX"]) / "bin" / name
