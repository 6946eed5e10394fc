"""Follows a page as its reader would: in one shell, at the top of a checkout, after installing."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from manual import Block, quotation

from scripts.workspace import ROOT, run_quietly

END_OF_BLOCK = "-- end of block --"
SHOWS_OUTPUT = {"text", "diff"}


def follow(page: Sequence[Block], mezzo_build: Path, home: Path) -> list[str]:
    """Runs the `sh` blocks, and returns the output of each.

    Every command must succeed, and must print the lines of any `text` or `diff` block after it.
    """
    commands = [block.text for block in page if block.language == "sh"]
    outputs = _run(commands, mezzo_build, home)
    remaining = iter(outputs)
    printed = ""
    for block in page:
        if block.language == "sh":
            printed = next(remaining)
        elif block.language in SHOWS_OUTPUT:
            for line in block.text.splitlines():
                assert quotation(line).search(printed), printed
    return outputs


def _run(commands: Sequence[str], mezzo_build: Path, home: Path) -> list[str]:
    checkout = home / "checkout"
    checkout.mkdir()
    # It stands in for the wheel, which test/package tests and which would build the runtime again.
    prefix = home / "mezzo"
    run_quietly(["cmake", "--install", mezzo_build, "--prefix", prefix])
    (checkout / "examples").symlink_to(ROOT / "examples")
    # `set -e` overlooks a failure on the left of `&&`, but the block's status has it.
    script = "".join(f"{{\n{text}}}\n(($? == 0))\necho '{END_OF_BLOCK}'\n" for text in commands)
    result = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", script],
        cwd=checkout,
        env={**os.environ, "HOME": str(home), "PATH": f"{prefix}/bin:{os.environ['PATH']}"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout
    return result.stdout.split(f"{END_OF_BLOCK}\n")[:-1]
