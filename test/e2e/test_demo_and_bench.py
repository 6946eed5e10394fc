"""The demo and the benchmark run to their reports. Their timings are not judged."""

import os
import re
import subprocess
import sys
import textwrap

import checks
import contest
import projection
import pytest
import small
import stages
import traffic
import zoo
from peer import PyTorch

from scripts.workspace import ROOT, has_gpu

BENCH = "test/bench/bench.py"
TINY_RUN = ["--tiny", "--rounds", "1"]
RATIO = r" +[\d.]+x +-"
FUSIONS = ["general", "layout", "attention", "loss", "logits", "head", "norm", "bias", "embedding"]


def run_script(script, mezzo_build, *arguments, precision="bf16"):
    return subprocess.run(
        [sys.executable, ROOT / script, "--build-dir", mezzo_build, *arguments],
        env={**os.environ, "PYTHONPATH": str(ROOT), "MEZZO_PRECISION": precision},
        capture_output=True,
        text=True,
        check=False,
    )


def run_tiny_part(mezzo_build, part, *arguments, **options):
    result = run_script(BENCH, mezzo_build, *TINY_RUN, "--only", part, *arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def check_that_losses_agree(report, rows):
    losses = [float(re.search(f"^{row}  .* (\\S+)$", report, re.M)[1]) for row in rows]
    assert max(losses) - min(losses) < 0.02 * losses[0]


def test_the_demo_shows_the_diff_and_compares_both_runs(mezzo_build):
    result = run_script("scripts/demo.py", mezzo_build, ROOT / "README.md", "--steps", "3")
    assert result.returncode == 0, result.stderr
    assert "+    mezzo::clip_and_step(optimizer, model->parameters(), 1.0);" in result.stdout
    assert "converted: step 3/3" in result.stdout
    original, converted = map(float, re.search(r"last steps +(\S+) +(\S+)", result.stdout).groups())
    assert "precision bf16" in result.stdout
    assert abs(converted - original) < 0.02 * original


def test_the_demo_refuses_a_file_that_is_too_short(mezzo_build, tmp_path):
    (tmp_path / "short.txt").write_text("a few words")
    result = run_script("scripts/demo.py", mezzo_build, tmp_path / "short.txt")
    assert result.returncode == 2 and "too short" in result.stderr


def test_the_benchmark_trains_the_same_model_in_every_row(mezzo_build):
    report = run_tiny_part(mezzo_build, "precision")
    peers = ["LibTorch fp32", "hand-written AMP", "PyTorch AMP, fused AdamW", "torch.compile"]
    check_that_losses_agree(report, [*peers, "mezzo bf16"])
    for row in [
        *(f"speed of a step against {peer}{RATIO}" for peer in peers),
        f"speed of the update against PyTorch AMP, fused AdamW{RATIO}",
        f"peak memory against hand-written AMP{RATIO}",
        r"update, GB/s at the 40 bytes .* \d+% +-",
        r"step's matrix products, .* \d+% +-",
        r"first step of torch.compile +[\d.]+",
        r"first step of mezzo bf16 +[\d.]+",
        r"the engine adds [-+][\d.]+% to a step",
    ]:
        assert re.search(f"^{row}", report, re.M), row


def test_the_benchmark_runs_without_installing_its_python_peers(mezzo_build, tmp_path, monkeypatch):
    monkeypatch.setenv("MEZZO_ENV_DIR", str(tmp_path))
    report = run_tiny_part(mezzo_build, "precision", "--no-python", "2", "64", "1", "4")
    assert "shape: 2 64 1 4" in report and "torch.compile" not in report
    check_that_losses_agree(report, ["LibTorch fp32", "hand-written AMP", "mezzo bf16"])
    assert not any(tmp_path.iterdir())


def test_the_benchmark_trains_its_other_models_as_libtorch_does(mezzo_build):
    report = run_tiny_part(mezzo_build, "models")
    assert "no model call was left in fp32" in report
    for model in [r"resnet[ \d]+", r"lstm[ \d]+", r"mlp[ \d]+"]:
        sides = ["LibTorch fp32", "hand-written AMP", "mezzo bf16"]
        check_that_losses_agree(report, [f"{model}, {side}" for side in sides])
        assert re.search(f"^{model}{RATIO}{RATIO}", report, re.M)


def test_the_zoo_trains_each_model_as_libtorch_does_and_lists_its_kernels(mezzo_build):
    report = run_tiny_part(mezzo_build, "zoo", "--no-python")
    parts = re.split(r"^(\w+), at sizes[ \d]+$", report, flags=re.M)
    assert parts[1::2] == list(zoo.ZOO)
    for part in parts[2::2]:
        check_that_losses_agree(part, ["LibTorch fp32", "LibTorch bf16 autocast", "mezzo bf16"])
        assert re.search(f"^LibTorch bf16 autocast +[\\d.]+{RATIO}", part, re.M)
        assert int(re.search(r"^LibTorch fp32 .* (\d+) +\S+$", part, re.M)[1]) > 0
        assert ("launches" in part) == has_gpu()
        assert re.search(r"^the longest kernels of mezzo bf16 .*\n\S.* [\d.]+ +\d+$", part, re.M)


def test_the_zoos_models_are_the_same_in_pytorch(mezzo_build, monkeypatch):
    """Uncompiled, since torch.compile takes a minute for each."""
    monkeypatch.setenv("TORCH_COMPILE_DISABLE", "1")
    report = run_tiny_part(mezzo_build, "zoo", precision="fp32")
    losses = re.findall(r"^(?:LibTorch fp32|torch.compile|mezzo fp32)  .* (\S+)$", report, re.M)
    assert len(losses) == 3 * len(zoo.ZOO)
    for ours, libtorch, pytorch in zip(*[map(float, losses)] * 3, strict=True):
        assert ours == libtorch == pytest.approx(pytorch, rel=1e-3)


def test_the_counter_counts_each_kernel_once_and_only_what_it_touches(mezzo_build, tmp_path):
    workspace = contest.build(mezzo_build, *contest.COUNTED)
    script = """
        import ctypes, sys, torch
        counter = ctypes.CDLL(sys.argv[1])
        x, row, rows = torch.ones(10, 10), torch.ones(10), torch.tensor([1, 2])
        counter.setCounting(True)
        x.t().view(10, 10), torch.empty(5), x[0, 0].item()
        x * x, x + row.expand(10, 10), x.relu_(), x.bfloat16(), x.index_select(0, rows)
        torch.addmm(row, x, x.t())
        for name in "mezzo::kernel::fused", "mezzo::kernel::rescale", "another event":
            event = torch.autograd._record_function_with_args_enter(name, 7)
            torch.autograd._record_function_with_args_exit(event)
        print("loss 0", flush=True)
        counter.printCounts()
    """
    (tmp_path / "ops.py").write_text(textwrap.dedent(script))
    library = workspace.folder / "build" / "libcounter.so"
    output = PyTorch(str(tmp_path)).run_on_cpu(str(tmp_path / "ops.py"), library)
    counts = traffic.Traffic.read(output)
    assert {(each.kind, each.name.split()[0], each.size) for each in counts.movers} == {
        ("other", "mul", 400 + 400),
        ("other", "add", 400 + 40 + 400),
        ("other", "relu_", 400 + 400),
        ("other", "copy_", 400 + 200),
        ("other", "index_select", 80 + 16 + 80),
        ("product", "addmm", 40 + 400 + 400 + 400),
        ("copy", "copy_", 40 + 400),
        ("other", "mezzo::kernel::fused", 7),
        ("update", "mezzo::kernel::rescale", 7),
    }
    assert counts.launches == 7


def test_every_contenders_traffic_is_counted_and_the_peers_is_kept(mezzo_build):
    """Of these models, only the mixture of experts has graph breaks."""
    models = ["vit", "moe"]
    arguments = [f"--model={name}" for name in models]
    report = run_tiny_part(mezzo_build, "traffic", *arguments)
    for name, part in zip(models, report.split(", at sizes")[1:], strict=True):
        products = []
        for label in traffic.STOCK, traffic.MEZZO, traffic.COMPILED:
            row = re.search(f"^{label} +([\\d. ]+)$", part, re.M)[1]
            outside, copies, product, launches = map(float, row.split())
            assert outside > copies and launches > 0
            products.append(product)
        assert max(products) < 1.15 * min(products)
        assert "mezzo's largest movers" in part
        assert re.search(f"^{name}( +[\\d.]+x){{3}}$", report, re.M)
    again = run_tiny_part(mezzo_build, "traffic", *arguments)
    assert "Tracing" not in again and again.splitlines()[-3:] == report.splitlines()[-3:]


def test_the_benchmark_times_small_models_beside_their_originals(mezzo_build):
    report = run_tiny_part(mezzo_build, "small")
    assert "no model call was left in fp32" in report
    for model in small.MODELS:
        row = re.search(f"^{model} +[\\d.]+ +[\\d.]+ +[\\d.]+x .* (\\S+) +(\\S+)$", report, re.M)
        assert float(row[2]) == pytest.approx(float(row[1]), rel=1e-3)
        assert f"x {model}" in stages.judge_small(report)[1]


def test_the_benchmark_reports_the_cost_of_the_checks(mezzo_build):
    report = run_tiny_part(mezzo_build, "checks", "--steps", "4")
    for model in zoo.ZOO:
        row = f"^{model} +[\\d.]+x +[\\d.]+ +[\\d.]+ +[\\d.]+% +[-+][\\d.]+% +0$"
        assert re.search(row, report, re.M), model
    check_that_losses_agree(report, ["LibTorch fp32", "mezzo bf16"])
    note = stages.judge_checks(report.replace("Tiny models", ""))[1]
    assert note.count("0 moved") == len(zoo.ZOO) and note.endswith("x the speed")


def test_the_cost_of_checks_leaves_out_warming_up_and_counts_those_to_come():
    unchecked = checks.History([50] + [10] * 9, 1, 0, [])
    checked = checks.History([80] + [10] * 6 + [30, 10, 10], 1, 0, [])
    assert checks.share_of_checks(checked, unchecked) == pytest.approx((30 + 3 * 20) / 10_000)


def test_the_benchmark_turns_each_fusion_off(mezzo_build):
    report = run_tiny_part(mezzo_build, "fusions")
    settings = ["none", "always", *(f"always,-{name}" for name in FUSIONS)]
    rows = [f"MEZZO_FUSIONS={setting}" for setting in settings]
    check_that_losses_agree(report, [*rows, "MEZZO_MAX_LOGITS_MIB=0"])
    for row in ["all fusions", *FUSIONS, "logits never stored"]:
        assert re.search(f"^{row}{RATIO}{RATIO}$", report, re.M), row
    for name in FUSIONS:
        model = re.search(f"^{name}, in (.*?){RATIO}{RATIO}$", report, re.M)[1]
        check_that_losses_agree(report, [f"{model}, always", f"{model}, always,-{name}"])


def test_the_benchmark_grows_parameters_and_tensors_apart(mezzo_build):
    report = run_tiny_part(mezzo_build, "scaling")
    found = re.findall(r"(\d+) parameters in (\d+) tensors", report.replace(",", ""))
    parameters, tensors = ([int(count) for count in counts] for counts in zip(*found, strict=True))
    assert [count / parameters[0] for count in parameters] == pytest.approx([1, 10, 1], rel=0.05)
    assert [count / tensors[0] for count in tensors] == [1, 1, 10]
    for row in ["parameters", "tensors"]:
        assert re.search(f"^ten times the {row}{RATIO}{RATIO}{RATIO}$", report, re.M)


def test_the_benchmark_trains_as_deepspeed_and_fsdp2_do_at_every_stage(mezzo_build):
    report = run_tiny_part(mezzo_build, "zero")
    for stage in range(4):
        rows = {
            side: re.search(f"^stage {stage}, {side} (.*)", report, re.M)[1].split()
            for side in ["DeepSpeed", "FSDP2", "mezzo"]
        }
        for *_, gathers, reductions, _, _, loss in rows.values():
            # The peers' loss is in bf16, whose values near 10 are 1/16 apart.
            assert abs(float(loss) - float(rows["mezzo"][-1])) < 1 / 16
            assert int(reductions) > 0 and (stage == 0 or int(gathers) > 0)
        against = re.search(f"^stage {stage} +[\\d.]+x[ -]+(\\w+)", report, re.M)[1]
        assert float(rows[against][0]) == min(float(rows[peer][0]) for peer in list(rows)[:2])


def test_the_projection_counts_what_grows_with_the_blocks_and_what_does_not():
    shallow = {"gathers": 100 + 2 * 8, "reductions": 100 + 8, "others": 1, "waits": 2}
    deep = {"gathers": 100 + 2 * 16, "reductions": 100 + 16, "others": 1, "waits": 2}
    assert projection.extrapolate(shallow, deep) == projection.Counts(3 * 32 + 1, 2)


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
