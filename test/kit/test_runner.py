"""The kit's `run`, with shell commands for steps."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
import stages
import zoo
from folders import claim, update_copy
from run import run_stage
from runner import NOT_RUN, TIMED_OUT, Runner
from stages import FAILED, PASSED, SKIPPED, Plan, Stage, Step

from scripts.workspace import ROOT, run_quietly


def step(name, script):
    return Step(name, ["sh", "-c", f"echo {name} >>ran; {script}"])


def outcomes_of(folder, *steps, build="true", seconds=60):
    runner = Runner(folder, folder, os.environ)
    keys = run_stage(1, Stage("", [], list(steps)), runner, step("build", build), seconds)
    return [runner.results[key].outcome for key in keys], runner


def test_it_goes_on_after_a_failure_and_a_later_run_does_only_what_is_left(tmp_path):
    steps = [
        step("a", "test -e mended || { echo 'x.cu: error: no'; echo end; false; }"),
        step("b", ":"),
    ]
    outcomes, runner = outcomes_of(tmp_path, *steps)
    assert outcomes == [PASSED, FAILED, PASSED]
    assert runner.results["1 a"].note == "x.cu: error: no"
    assert (tmp_path / "logs" / "1-a.log").read_text().endswith("end\n")

    (tmp_path / "mended").touch()
    assert outcomes_of(tmp_path, *steps)[0] == [PASSED] * 3
    assert (tmp_path / "ran").read_text().split() == ["build", "a", "b", "build", "a"]


def test_nothing_runs_on_a_mezzo_that_did_not_build(tmp_path):
    assert outcomes_of(tmp_path, step("a", ":"), build="false")[0] == [FAILED, NOT_RUN]


def test_a_step_that_hangs_gets_half_of_the_time_and_leaves_no_process(tmp_path):
    own_group = f"{sys.executable} -c 'import os, time; os.setpgrp(); time.sleep(600)'"
    hung = step("a", f"{own_group} & echo $! >pid; wait")
    steps = [hung, step("b", "sleep 600"), step("c", ":")]
    assert outcomes_of(tmp_path, *steps, seconds=6)[0] == [PASSED, TIMED_OUT, TIMED_OUT, NOT_RUN]
    memory = Path("/proc", (tmp_path / "pid").read_text().strip(), "exe")
    deadline = time.monotonic() + 60
    while memory.exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)

    (tmp_path / "ran").unlink()
    outcomes_of(tmp_path, step("a", ":"), step("b", ":"), step("c", ":"))
    assert (tmp_path / "ran").read_text().split() == ["build", "c", "a", "b"]


def test_a_new_copy_of_the_kit_touches_only_the_files_that_differ(tmp_path):
    kit, copy = tmp_path / "kit", tmp_path / "copy"
    kit.mkdir()
    for name in "ab":
        (kit / name).write_text("old")
    assert update_copy(kit, copy)
    os.utime(copy / "a", (0, 0))
    assert not update_copy(kit, copy)
    (kit / "b").write_text("new")
    assert update_copy(kit, copy)
    assert ((copy / "a").stat().st_mtime, (copy / "b").read_text()) == (0, "new")
    (kit / "b").unlink()
    assert update_copy(kit, copy) and not (copy / "b").exists()


def test_only_a_new_folder_or_its_own_is_written_to(tmp_path):
    claim(tmp_path / "source", "mark")
    (tmp_path / "source" / "file").touch()
    claim(tmp_path / "source", "mark")
    with pytest.raises(SystemExit, match="holds other files"):
        claim(tmp_path, "mark")
    with pytest.raises(SystemExit, match="cannot write"):
        claim(tmp_path / "source" / "file" / "below", "mark")


def test_the_summary_has_the_benchmarks_ratios():
    assert list(zoo.ZOO) == stages.ZOO
    table = "mezzo bf16   2.0   -   -   1\nLibTorch fp32   6.0   3.00x   -   1\n"
    assert stages.judge_zoo(table) == (PASSED, "mezzo's speed: 3.00x LibTorch fp32")


def test_a_step_that_only_skipped_has_not_passed():
    assert stages.judge_pytest("ss\n2 skipped, 9 deselected in 0.10s\n") == (SKIPPED, "2 skipped")
    assert stages.judge_pytest("1 passed, 1 skipped in 61.00s (0:01:01)\n")[0] == PASSED
    assert stages.judge_ctest("\t 7 - kernels.cuda (Skipped)\n")[0] == SKIPPED


@pytest.mark.parametrize(
    ("ran_in", "loss", "outcome"),
    [
        ("bf16", "2.01", PASSED),
        ("fp32", "2.01", FAILED),
        ("bf16", "2.5", FAILED),
        ("bf16", "nan", FAILED),
    ],
)
def test_the_demo_must_train_like_its_original_in_the_type_asked_for(ran_in, loss, outcome):
    log = f"mezzo: precision {ran_in}\nloss, mean of the last steps  2.0  {loss}\nSpeed: 2.00x the"
    assert stages.judge_demo("bf16", log)[0] == outcome


@pytest.mark.parametrize("on_gpu", [False, True])
def test_every_step_names_tests_that_exist(mezzo_build, on_gpu):
    plan = Plan(mezzo_build, on_gpu).stages()
    commands = [each.command for stage in plan.values() for each in stage.steps]
    listed = run_quietly(["ctest", "--test-dir", mezzo_build, "--show-only"]).split()
    # Only a build with CUDA has these.
    listed += [f"kernels.cuda.{tool}" for tool in stages.SANITIZERS]
    listed += [f"{stages.GENERATED_KERNELS}.{more}" for more in ["sweep", *stages.SANITIZERS]]
    listed += [stages.GENERATED_KERNELS]
    for command in commands:
        if command[0] == "ctest":
            assert any(re.search(command[-1], name) for name in listed), command
        elif "pytest" in command:
            variables = {**os.environ, "MEZZO_BUILD": str(mezzo_build)}
            subprocess.run([*command, "--collect-only"], cwd=ROOT, env=variables, check=True)
