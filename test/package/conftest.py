import os
import shutil
import tempfile
import zlib
from pathlib import Path

import pytest

from scripts.workspace import ROOT, run_quietly

pytest.register_assert_rewrite("user_project")


@pytest.fixture(scope="module")
def scratch(request, mezzo_build):
    """A folder outside the checkout. Its path is the same in each run, so that ccache hits."""
    name = f"mezzo-{request.path.stem}-{os.getuid()}-{zlib.crc32(bytes(mezzo_build)):x}"
    folder = Path(tempfile.gettempdir()) / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700)
    failures = request.session.testsfailed
    yield folder
    if request.session.testsfailed == failures:
        shutil.rmtree(folder)


@pytest.fixture(scope="module")
def repository(scratch):
    """A git repository of the checkout as it is now, with any uncommitted work."""
    folder = scratch / "repository"
    listed = run_quietly(["git", "ls-files", "-z", "-co", "--exclude-standard"], ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    run_quietly([*git, "init", "--initial-branch=main"], folder)
    run_quietly([*git, "add", "--all"], folder)
    run_quietly([*git, "commit", "--no-verify", "--message=Snapshot"], folder)
    return folder


@pytest.fixture(scope="module")
def ccache(scratch):
    """A compiler launcher that needs nothing from its environment, which rattler-build clears."""
    folder = run_quietly(["ccache", "--get-config", "cache_dir"]).strip()
    launcher = scratch / "launcher"
    launcher.write_text(
        "#!/bin/sh\n"
        f"export CCACHE_DIR='{folder}' CCACHE_SLOPPINESS={os.environ['CCACHE_SLOPPINESS']}\n"
        "export CCACHE_COMPILERCHECK='%compiler% --version'\n"
        # Under conda's name for it ccache does not know GCC, and distrusts its precompiled headers.
        'case "$1" in *++) export CCACHE_COMPILERTYPE=gcc ;; esac\n'
        f"exec '{shutil.which('ccache')}' \"$@\"\n"
    )
    launcher.chmod(0o755)
    return launcher
