"""The demo and the benchmark run to their reports. Their timings are not judged."""

import os
import re
import subprocess
import sys

from scripts.workspace import ROOT

BENCH = "test/bench/bench.py"
TINY_RUN = ["1", "64", "1", "8", "--rounds", "1"]


def run_script(script, mezzo_build, *arguments):
    return subprocess.run(
        [sys.executable, ROOT / script, "--build-dir", mezzo_build, *arguments],
        env={**os.environ, "PYTHONPATH": str(ROOT), "MEZZO_PRECISION": "bf16"},
        capture_output=True,
        text=True,
        check=False,
    )


def test_the_demo_shows_the_diff_and_compares_both_runs(mezzo_build):
    result = run_script("scripts/demo.py", mezzo_build, ROOT / "README.md", "--steps", "3")
    assert result.returncode == 0, result.stderr
    assert "+    mezzo::step(optimizer);" in result.stdout
    assert "converted: step 3/3" in result.stdout
    original, converted = map(float, re.search(r"last steps +(\S+) +(\S+)", result.stdout).groups())
    assert "precision bf16" in result.stdout
    assert abs(converted - original) < 0.02 * original


def test_the_demo_refuses_a_file_that_is_too_short(mezzo_build, tmp_path):
    (tmp_path / "short.txt").write_text("a few words")
    result = run_script("scripts/demo.py", mezzo_build, tmp_path / "short.txt")
    assert result.returncode == 2 and "too short" in result.stderr


def test_the_benchmark_trains_the_same_model_in_every_row(mezzo_build):
    result = run_script(BENCH, mezzo_build, *TINY_RUN, "--only", "precision")
    assert result.returncode == 0, result.stderr
    rows = ["LibTorch fp32", "hand-written AMP", "mezzo bf16"]
    losses = [float(re.search(f"^{row} .* (\\S+)$", result.stdout, re.M)[1]) for row in rows]
    assert max(losses) - min(losses) < 0.02 * losses[0]
    assert "clip and update against hand-written AMP" in result.stdout
    assert re.search(r"^the engine adds [-+][\d.]+% to a step", result.stdout, re.M)


def test_the_benchmark_trains_as_deepspeed_does_at_every_stage(mezzo_build):
    result = run_script(BENCH, mezzo_build, *TINY_RUN, "--only", "zero")
    assert result.returncode == 0, result.stderr
    for stage in range(4):
        theirs, ours = (
            float(re.search(f"^stage {stage}, {side} .* (\\S+)$", result.stdout, re.M)[1])
            for side in ["DeepSpeed", "mezzo"]
        )
        # DeepSpeed's loss is in bf16, whose values near 10 are 1/16 apart.
        assert abs(ours - theirs) < 1 / 16
        assert re.search(f"^stage {stage} +[\\d.]+x", result.stdout, re.M)


def test_the_benchmark_times_the_tool_warm_and_cold(mezzo_build):
    result = run_script(BENCH, mezzo_build, "--only", "tool", "--rounds", "1", "--files", "1")
    assert result.returncode == 0, result.stderr
    for row in ["warm cache", "no cache", r"cold, -j\d+"]:
        assert re.search(f"{row} +[\\d.]+ +[\\d.]+ +[\\d.]+x", result.stdout)


def test_the_docs_hold_the_projection_that_the_benchmark_prints(mezzo_build):
    result = run_script(BENCH, mezzo_build, "--only", "projection")
    assert result.returncode == 0, result.stderr
    rows = [re.split(r"  +", line) for line in result.stdout.splitlines() if line[:1].isdigit()]
    assert len(rows) == 12
    page = (ROOT / "docs" / "performance.md").read_text()
    for row in rows:
        assert f"| {' | '.join(row)} |" in page
