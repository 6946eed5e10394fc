"""Files as people have them get the same conversion, and keep every other byte."""

import json
import os
import resource
import subprocess
from pathlib import Path

import pytest

BEFORE = b"""#include <net.h>
int main() {
  Net net;
  optim::SGD optimizer(net->parameters(), 0.1);  // NOTE
  net(Tensor()).sum().backward();
  optimizer.step();
}
"""
AFTER = b"""#include <mezzo/mezzo.h>
#include <net.h>
int main() {
  Net net;
  optim::SGD optimizer(net->parameters(), 0.1);  // NOTE
  mezzo::attach(net);
  mezzo::backward(mezzo::autocast([&] { return net(Tensor()); }).sum());
  mezzo::step(optimizer);
}
"""
FORMS = {
    "plain": lambda text: text,
    "bom": lambda text: b"\xef\xbb\xbf" + text,
    "crlf": lambda text: text.replace(b"\n", b"\r\n"),
    "tabs": lambda text: text.replace(b"\n  ", b"\n\t"),
    "latin-1": lambda text: text.replace(b"NOTE", b"caf\xe9"),
    "utf-8": lambda text: text.replace(b"NOTE", "学习率".encode()),
    "no final newline": lambda text: text.rstrip(),
}


def run(*command, **options):
    return subprocess.run(command, capture_output=True, check=False, **options)


def write(path, text=BEFORE):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text)
    return Path(path)


@pytest.fixture(params=["fix", "diff", "export"])
def convert(request, tidy, flags):
    """Converts a source by each of the three routes."""

    def by_route(source):
        if request.param == "fix":
            subprocess.run([*tidy, "--fix", source, "--", *flags], check=True)
        elif request.param == "diff":
            patch = subprocess.check_output([*tidy, "--diff", source, "--", *flags])
            subprocess.run(["git", "--git-dir=none", "apply"], input=patch, check=True)
        else:
            subprocess.run([*tidy, "--export-fixes=fixes.yaml", source, "--", *flags], check=True)
            applier = request.config.getoption("--llvm") / "clang-apply-replacements"
            subprocess.run([applier, "."], check=True)

    return by_route


@pytest.mark.parametrize("form", FORMS)
def test_every_other_byte_stays(convert, form):
    source = write("my modèle/trainé 2.cpp", FORMS[form](BEFORE))
    convert(source)
    assert source.read_bytes() == FORMS[form](AFTER)


def test_a_symlink_stays_one_and_finds_its_own_neighbours(tidy, flags):
    real = write("store/0123.cpp", BEFORE + b'#include "beside_link.h"\n')
    write("src/beside_link.h", b"")
    Path("src/train.cpp").symlink_to("../store/0123.cpp")
    real.chmod(0o750)
    command = ["c++", *flags, "-c", "src/train.cpp"]
    entry = {"directory": os.getcwd(), "file": "src/train.cpp", "arguments": command}
    write("compile_commands.json", json.dumps([entry]).encode())
    assert run(*tidy, "--fix", "src/train.cpp").returncode == 0
    assert Path("src/train.cpp").is_symlink()
    assert real.read_bytes().startswith(AFTER)
    assert real.stat().st_mode & 0o777 == 0o750


def test_hard_links_stay_one_file(tidy, flags):
    source = write("train.cpp")
    os.link(source, "other.cpp")
    assert run(*tidy, "--fix", source, "other.cpp", "--", *flags).returncode == 0
    assert source.read_bytes() == AFTER
    assert source.samefile("other.cpp")
    assert sorted(os.listdir()) == ["other.cpp", "train.cpp"]


def test_a_file_that_is_edited_during_the_run_stops_it(tidy, flags):
    first = write("a.cpp")
    # After some code, since the directives that open a source are read twice.
    write("b.cpp", b"int code;\n#include <gate.h>\n")
    os.mkfifo("gate.h")
    command = [*tidy, "--fix", "a.cpp", "b.cpp", "--", *flags, "-isystem", "."]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        # This waits until the tool is past a.cpp, and holds it there.
        with open("gate.h", "w"):
            first.write_bytes(b"// An edit.\n" + BEFORE)
        _, errors = process.communicate()
    assert process.returncode == 1
    assert b"a.cpp changed while mezzo-tidy was running" in errors
    assert first.read_bytes() == b"// An edit.\n" + BEFORE


@pytest.mark.parametrize("action", ["--fix", "--export-fixes=fixes.yaml"])
def test_running_out_of_space_leaves_all_as_it_was(tidy, flags, action):
    small, large = write("a.cpp"), write("b.cpp", BEFORE + b"\n" * 1000)

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    result = run(*tidy, action, small, large, "--", *flags, preexec_fn=limit_file_size)
    assert result.returncode == 1
    assert b"File too large; no file was changed" in result.stderr
    assert (small.read_bytes(), large.read_bytes()) == (BEFORE, BEFORE + b"\n" * 1000)
    assert sorted(os.listdir()) == ["a.cpp", "b.cpp"]


def test_output_to_a_full_disk_stops_the_fix(tidy, flags):
    source = write("a.cpp")
    with open("/dev/full", "w") as full:
        command = [*tidy, "--fix", source, "--", *flags]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, check=False)
    assert result.returncode == 1
    assert b"cannot write to standard output: No space left on device" in result.stderr
    assert source.read_bytes() == BEFORE
