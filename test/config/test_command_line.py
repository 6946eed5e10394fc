"""mezzo-run --check-config, as a user runs it. MEZZO_RUN names the program."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*arguments: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
    command = [os.environ["MEZZO_RUN"], *arguments]
    return subprocess.run(
        command, input=stdin, capture_output=True, text=True, timeout=60, check=False
    )


def test_settings_go_to_stdout_and_warnings_to_stderr(tmp_path: Path) -> None:
    file = tmp_path / "ds config.json"
    file.write_text('{"bf16": {"enabled": true},\n"note": 1}', encoding="utf-16")
    result = run(f"--check-config={file}")
    assert result.returncode == 0
    assert result.stdout.startswith("ranks: 1\nprecision: bf16\n")
    assert result.stderr == f"mezzo: warning: {file}:2: note: unknown key, ignored\n"


def test_a_file_for_two_ranks_says_so_on_one() -> None:
    file = ROOT / "examples" / "convnet" / "ds_config.json"
    refused = run("--check-config", file)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "written for 2 ranks" in refused.stderr
    assert "train_batch_size: 128\n" in run("-n", "2", "--check-config", file).stdout


def test_the_reference_shows_real_output() -> None:
    page = (ROOT / "docs" / "config.md").read_text()
    config, output = re.findall(r"```(?:json|text)\n(.*?)```", page, re.DOTALL)[:2]
    result = run("--check-config", "/dev/stdin", stdin=config)
    assert (result.stdout, result.stderr) == (output, "")


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        (ROOT / "missing.json", "No such file"),
        (ROOT / "docs", "Is a directory"),
        ("/dev/null", "it is empty"),
        ("/dev/zero", "larger than 1 MB"),
    ],
)
def test_what_is_no_config_is_refused(path: str | Path, cause: str) -> None:
    result = run("--check-config", path)
    assert result.returncode == 1
    assert str(path) in result.stderr
    assert cause in result.stderr


def test_a_pipe_has_the_size_limit_too() -> None:
    result = run("--check-config", "/dev/stdin", stdin="{}" + " " * 2**21)
    assert "larger than 1 MB" in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "--check-config",
        "--check-config= a",
        "--check-config --help",
        "--check-config a --check-config b",
        "--check-config a program",
        "--check-config a -n 0",
        "--check-config a -n 2x",
        "--check-config a -n 99999999999",
        "-n 2",
        "-n",
        "--ranks 2 true",
        "--timeout 0 true",
        "--timeout 5m true",
        "--timeout=nan true",
    ],
)
def test_bad_usage(arguments: str) -> None:
    result = run(*arguments.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert "usage:" in result.stderr


@pytest.mark.parametrize("options", ["", "--", "-np 1 --timeout=5", "-n 2 -n 1 --all-stdout --"])
def test_the_programs_own_arguments_reach_it_unchanged(options: str) -> None:
    arguments = ["-np", "-n", "3", "--help", "--", "", "[a,b]", "{}", "--timeout=", "a b"]
    result = run(*options.split(), "printf", "%s\n", *arguments)
    assert (result.returncode, result.stdout.splitlines()) == (0, arguments)


def test_a_leading_zero_is_not_octal() -> None:
    result = run("-n", "010", "--check-config", "/dev/stdin", stdin="{}")
    assert result.stdout.startswith("ranks: 10\n")


def test_help_and_version() -> None:
    assert run("--help").stdout.startswith("usage: mezzo-run")
    assert re.fullmatch(r"mezzo-run \d+\.\d+\.\d+ \(LibTorch .*\)\n", run("--version").stdout)
