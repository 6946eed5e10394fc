"""The PEP 517 backend, through which `pip install` of a checkout runs `./dev package --wheel`."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


class UnsupportedOperation(Exception):
    """PEP 517's name for what `build_sdist` raises if it is not offered."""


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("Building mezzo needs Python 3.10 or later. Its wheel installs with any Python 3.")
    lines = (ROOT / "scripts" / "bootstrap-requirements.txt").read_text().splitlines()
    return [line for line in lines if not line.startswith("#")]


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    # pip hides itself from a build, so ./dev could not install those requirements.
    variables = {**os.environ, "MEZZO_BOOTSTRAP_PYTHON": sys.executable}
    with tempfile.TemporaryDirectory() as folder:
        command = [str(ROOT / "dev"), "package", "--wheel", "-B", folder]
        if subprocess.run(command, env=variables, check=False).returncode != 0:
            sys.exit("./dev package --wheel failed. Its output is above.")
        (wheel,) = Path(folder).glob("*.whl")
        shutil.copy(wheel, wheel_directory)
    return wheel.name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    raise UnsupportedOperation("mezzo has no source distribution. Install it from its git URL.")
