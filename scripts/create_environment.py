"""Creates a conda environment with no conda. Usage: create_environment.py SPEC PREFIX

environment.sh runs it in the machine's own Python, with the packages of bootstrap-requirements.txt.
"""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import rattler
import yaml


async def install(channels: list[str], packages: list[str], prefix: Path) -> None:
    machine = rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env())
    # Only the lenient parser takes conda's `name=version=build`.
    specs = [rattler.MatchSpec(package, strict=False) for package in packages]
    # With pip, as from conda, so that one environment's Python can create the next.
    records = await rattler.solve(
        channels, specs, virtual_packages=machine, add_pip_as_python_dependency=True
    )
    await rattler.install(
        records, prefix, execute_link_scripts=True, show_progress=sys.stderr.isatty()
    )


def main() -> None:
    spec, prefix = yaml.safe_load(Path(sys.argv[1]).read_text()), Path(sys.argv[2])
    dependencies = spec["dependencies"]
    channels = [channel for channel in spec["channels"] if channel != "nodefaults"]
    asyncio.run(install(channels, [each for each in dependencies if isinstance(each, str)], prefix))
    for section in (each for each in dependencies if isinstance(each, dict)):
        # -I keeps the bootstrap's packages out of sight.
        pip = [str(prefix / "bin" / "python"), "-I", "-m", "pip", "install", "--quiet"]
        subprocess.run([*pip, *section["pip"]], check=True)


if __name__ == "__main__":
    try:
        main()
    except Exception as error:  # py-rattler's have no common base, and say all in their text.
        sys.exit(f"dev: {error}")
    # py-rattler's threads are still running, and can crash an interpreter that shuts down.
    os._exit(0)
