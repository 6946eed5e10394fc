"""Runs the converted gpt_ranks.cpp under mezzo-run, and reads any job's counts."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path

from contest import Figures, run

from scripts.workspace import Workspace, read_figures

COUNTS = ["gathers", "reductions", "others", "waits"]


def run_ranks(
    workspace: Workspace, config: Path, shape: list[int], ranks: int, settings: Mapping[str, str]
) -> str:
    """Returns what the ranks printed."""
    launcher = workspace.prefix / "bin/mezzo-run"
    own = {"MEZZO_CONFIG": str(config), "MEZZO_PRECISION": "bf16", "MEZZO_COUNT_COLLECTIVES": "1"}
    command = [launcher, "-n", ranks, workspace.program("gpt_ranks"), *shape]
    return run(command, {**settings, **own}).stderr


def counts_in(output: str) -> Figures:
    """Those of a steady step. What mezzo's host waits for are its agreement rounds."""
    lines = re.findall(r"counts (gathers(?: \w+)+)", output)
    if not lines:
        sys.exit(f"{output}the job did not report its collectives")
    steps = [read_figures(line.replace("rounds", "waits")) for line in lines]
    # The first few steps are recorded, and later ones now and then compare checksums.
    steady = min(reversed(steps), key=lambda step: step["waits"])
    return {name: steady[name] for name in COUNTS}
