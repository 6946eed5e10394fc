"""Under the audit's guard, a program sees what it would without it, and changes no file."""

import os
import subprocess
import sys

import pytest

SHELL = r"""
echo more >> log.txt; cat log.txt
printf X | dd of=model.pt bs=1 seek=2 conv=notrunc status=none; cat model.pt
echo through >> latest; cat runs/1/weights
truncate -s 2 data/b; sed -i s/a/b/ data/a; chmod 600 data/b; touch -d 2001-01-01 data/b
stat -c '%a %y' data/b
mkdir -p runs/3/deep; echo new > runs/3/deep/weights; ln -sfn runs/3/deep/weights latest
(cd runs/3/deep; /bin/pwd -P; cat ../../2/weights; echo up > ../../up; realpath ../../../latest)
mv runs/1 runs/old; echo again >> runs/old/weights; rm -r runs/2; test ! -e runs/2
rmdir runs 2>&1 || true
mv runs archive; mkdir runs; cp -a archive/old runs/copy; ln data/b runs/hard
rm log.txt; cat log.txt 2>&1 || true; (set -C; echo > model.pt) 2>&1 || true
t=$(mktemp ./draft.XXXXXX); echo whole > "$t"; mv "$t" model.pt; rmdir "$(mktemp -d ./d.XXXXXX)"
printf '#!/bin/sh\necho ran\n' > made.sh; chmod +x made.sh; ./made.sh
mkfifo pipe; echo piped > pipe & cat pipe; wait
echo archive/* data/*; ls -R; find . -printf '%p %y %l\n' | sort; find . -type f | sort | xargs cat
"""

RANDOM_CALLS = """
import ctypes, os, random, shutil, sys

def listing(folder):
    for entry in sorted(os.scandir(folder), key=lambda each: each.name):
        if entry.is_dir(follow_symlinks=False):
            yield entry.name, list(listing(entry.path))
        else:
            yield entry.name, os.readlink(entry) if entry.is_symlink() else open(entry).read()

def write(path, mode):
    with open(path, mode) as file:
        file.write(str(step))

def glob(pattern):
    found = (ctypes.c_size_t * 16)()
    ctypes.CDLL(None).glob(pattern.encode(), 0, None, found)
    return found[0]

random.seed(int(sys.argv[1]))
folders = ["", "", "data/", "runs/", "runs/1/", "runs/2/../", "x/", "shortcut/"]
names = ["log.txt", "model.pt", "latest", "data", "runs", "a", "1", "2", "weights", "x"]
calls = [
    lambda a, b: write(a, random.choice(["a", "w", "r+", "x"])),
    lambda a, b: open(a).read(),
    lambda a, b: os.rename(a, b),
    lambda a, b: os.symlink(os.path.basename(b), a),
    lambda a, b: os.mkdir(a),
    lambda a, b: random.choice([os.rmdir, os.remove, shutil.rmtree])(a),
    lambda a, b: os.truncate(a, 1),
    lambda a, b: sorted(os.listdir(a)),
    lambda a, b: glob(a + "/*"),
]
for step in range(150):
    paths = [random.choice(folders) + random.choice(names) for _ in range(2)]
    try:
        print(step, paths, random.choice(calls)(*paths))
    except OSError:
        print(step, paths, "failed")
print(list(listing(".")))
"""


def fill(folder):
    for name in ["log.txt", "model.pt", "data/a", "data/b", "runs/1/weights", "runs/2/weights"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{name}\n")
    (folder / "latest").symlink_to("runs/1/weights")
    (folder / "shortcut").symlink_to(folder / "runs")


def state_of(folder):
    """A file's ctime moves with any change to it, and a folder's with any to its entries."""
    paths = [folder, *folder.rglob("*")]
    return {
        path: (path.lstat().st_ctime_ns, path.is_file() and path.read_bytes()) for path in paths
    }


@pytest.fixture
def guard(mezzo_build, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "request").touch()
    library = mezzo_build / "lib" / "libmezzo-audit-guard.so"
    return {"LD_PRELOAD": str(library), "MEZZO_AUDIT": str(tmp_path / "run")}


def output_of(command, folder, variables):
    result = subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, check=False
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.mark.parametrize(
    "command",
    [
        pytest.param(["sh", "-ec", SHELL], id="shell"),
        *(
            pytest.param([sys.executable, "-Sc", RANDOM_CALLS, str(seed)], id=f"seed {seed}")
            for seed in range(12)
        ),
    ],
)
def test_a_run_sees_its_changes_and_the_user_does_not(guard, tmp_path, command):
    folder = tmp_path / "work"
    fill(folder)
    before = state_of(folder)
    guarded = output_of(command, folder, guard)
    assert state_of(folder) == before
    assert guarded == output_of(command, folder, {})
    assert state_of(folder) != before


def test_processes_that_append_at_once_share_one_copy(guard, tmp_path):
    folder = tmp_path / "work"
    fill(folder)
    script = "for i in 1 2 3 4 5 6 7 8; do echo $i >> log.txt & done; wait; sort log.txt"
    assert output_of(["sh", "-c", script], folder, guard).split() == [*"12345678", "log.txt"]
    assert (folder / "log.txt").read_text() == "log.txt\n"
