"""mezzo-audit finds planted faults at their place, and passes sound programs."""

import json
import os
import re
import signal
import time
from pathlib import Path

import pytest
from audits import HABITS, PLANTED, region_of
from profiles import assert_profiles_layers
from test_precision import WIDE
from test_training import MLP, OTHER_EXAMPLES

pytestmark = pytest.mark.uses(PLANTED, HABITS)
BF16 = ["--types", "bf16"]
FP16 = ["--types=fp16"]


def only_fault_with_a_place(audit, precision):
    assert audit.returncode == 1, audit.stdout + audit.stderr
    assert audit.of(precision)["verdict"] == "unsafe"
    (fault,) = [each for each in audit.faults(precision) if each["region"]]
    assert f"{fault['region']}: {precision} fault: {fault['text']}" in audit.stdout
    assert "mezzo::fp32" in fault["cure"]
    return fault


def test_an_underflowing_gradient_is_found_at_its_layer(auditor):
    audit = auditor(PLANTED, "underflow")
    fault = only_fault_with_a_place(audit, "fp16")
    assert (fault["kind"], fault["name"]) == ("underflow", "addmm() in layer 'faint'")
    assert fault["region"].endswith(region_of(PLANTED, "underflow"))
    assert audit.op("fp16", "to() after layer 'faint'")["gradient"]["flushed"] == pytest.approx(1)
    assert audit.parameter("fp16", "faint.weight")["norm_ratio"] == 0
    assert audit.parameter("fp16", "head.weight")["cosine"] > 0.9999
    assert audit.of("bf16")["verdict"] == "safe", audit.stdout


def test_an_overflowing_activation_is_found_at_its_op(auditor):
    audit = auditor(PLANTED, "overflow", steps=30)
    fault = only_fault_with_a_place(audit, "fp16")
    assert (fault["kind"], fault["name"]) == ("overflow", "addmm() in layer 'loud'")
    assert fault["region"].endswith(region_of(PLANTED, "overflow"))
    first = audit.of("fp16")["first_non_finite"]
    assert (first["step"], first["name"], first["in_gradient"]) == (1, fault["name"], False)
    made = {op["name"]: op["values"]["overflowed"] for op in audit.of("fp16")["ops"]}
    assert 0.1 < made.pop(fault["name"]) < 0.9
    assert set(made.values()) == {0}
    assert "overflows at the lowest loss scale" in audit.stdout
    assert audit.of("bf16")["verdict"] == "safe", audit.stdout


def test_positions_rounded_in_bf16_are_found_at_the_product(auditor):
    audit = auditor(PLANTED, "positions", options=BF16)
    fault = only_fault_with_a_place(audit, "bf16")
    assert (fault["kind"], fault["name"]) == ("rounding", "matmul()")
    assert fault["region"].endswith(region_of(PLANTED, "positions"))
    assert "sin()" in fault["text"] and "whole numbers" in fault["text"]
    assert audit.op("bf16", "matmul()")["dtype"] == "bf16"
    assert audit.op("bf16", "matmul()")["values"]["error"] < 0.01
    assert audit.op("bf16", "sin()")["dtype"] == "fp32"
    assert audit.report["use"] == "fp32"


@pytest.mark.full
@pytest.mark.parametrize("fault", ["underflow", "overflow", "positions"])
def test_the_cure_that_it_names_passes(auditor, fault):
    audit = auditor(PLANTED, fault, "cured")
    assert audit.returncode == 0, audit.stdout + audit.stderr


@pytest.mark.uses(WIDE)
def test_it_reports_the_decisions_that_the_program_makes(auditor):
    audit = auditor(WIDE, "value_head", options=BF16, MEZZO_LOWER="auto")
    assert audit.returncode == 0, audit.stdout + audit.stderr
    (found,) = [each for each in audit.of("bf16")["findings"] if each["kind"] == "decision"]
    own = auditor.lab.run(WIDE, "bf16", "value_head", MEZZO_LOWER="auto").stderr
    reason = re.search(r"layer 'head' runs in fp32 from now on: (.*)", own)[1]
    assert found["text"] == f"From step 1 on, layer 'head' runs in fp32: {reason}."


@pytest.mark.full
def test_a_model_with_nothing_worth_lowering_is_safe(auditor):
    bf16 = auditor(HABITS, "plain", options=BF16, MEZZO_LOWER="auto").of("bf16")
    assert (bf16["verdict"], [each["kind"] for each in bf16["findings"]]) == (
        "safe",
        ["not-lowered"],
    )


@pytest.mark.full
def test_a_run_that_ends_worse_is_not_safe(auditor):
    """Its first thirty steps are like fp32's."""
    audit = auditor(HABITS, "late_harm", steps=None, options=BF16)
    (fault,) = audit.faults("bf16")
    assert fault["text"].startswith("After 400 steps the loss is"), audit.stdout
    assert auditor(HABITS, "late_harm", steps=30, options=BF16).returncode == 0
    assert (
        auditor(HABITS, "late_harm", steps=None, options=BF16, MEZZO_LOWER="auto").returncode == 0
    )


@pytest.mark.full
@pytest.mark.parametrize(("habit", "status"), [("infers", 0), ("infers_offset", 1)])
def test_a_program_that_only_infers_is_judged_by_its_results(auditor, habit, status):
    audit = auditor(HABITS, habit, options=BF16)
    assert audit.returncode == status, audit.stdout + audit.stderr
    assert audit.report["infers"] and len(audit.of("bf16")["steps"]) == 5
    assert [each["kind"] for each in audit.faults("bf16")] == ["result"] * status
    mended = auditor(HABITS, habit, options=[*BF16, "--infer"], MEZZO_LOWER="auto")
    assert mended.returncode == 0, mended.stdout + mended.stderr
    assert [each["kind"] for each in mended.of("bf16")["findings"]] == ["decision"] * status


@pytest.mark.full
def test_masks_and_cancellation_are_no_faults(auditor):
    audit = auditor(PLANTED, "innocent")
    assert audit.returncode == 0, audit.stdout + audit.stderr
    assert audit.parameter("bf16", "embed.bias")["is_noise"]
    assert not audit.parameter("bf16", "embed.weight")["is_noise"]
    assert audit.op("bf16", "mean() after layer 'norm'")["values"]["added_error"] > 0.5


@pytest.mark.full
def test_names_cannot_command_the_terminal(auditor):
    audit = auditor(PLANTED, "innocent", "\x1b[2J", options=BF16, steps=3)
    assert "?[2J" in audit.stderr
    assert "\x1b" not in audit.stdout + audit.stderr


@pytest.mark.full
@pytest.mark.parametrize("program", [MLP, *OTHER_EXAMPLES], ids=repr)
@pytest.mark.parametrize("steps", [6, 30])
def test_the_examples_pass(auditor, program, steps):
    audit = auditor(program, steps=steps, options=BF16 if steps == 6 else [])
    assert audit.returncode == 0, audit.stdout + audit.stderr
    lines = auditor.lab.conversion(program).files["train.cpp"].decode().splitlines()
    for tested in audit.report["types"].values():
        assert len(tested["steps"]) == steps
        assert 0 < tested["gradient_error"] < 0.2
        regions = {op["region"] for op in tested["ops"] if op["dtype"] != "fp32"}
        assert regions
        for region in regions:
            assert "mezzo::autocast" in lines[int(region.rpartition(":")[2]) - 1]


@pytest.mark.uses(MLP)
def test_its_runs_have_the_losses_of_the_program_itself(auditor):
    audit = auditor(MLP, options=BF16)
    for precision, tested in [("fp32", audit.report["fp32"]), ("bf16", audit.of("bf16"))]:
        own = auditor.lab.run(MLP, precision).history()[:8]
        assert [step["loss"] for step in tested["steps"]] == pytest.approx(own, rel=1e-7)


@pytest.mark.full
@pytest.mark.uses(MLP)
def test_gradients_that_overflow_at_every_scale_are_a_fault(auditor):
    audit = auditor(MLP, "large inputs", steps=30, options=FP16)
    assert only_fault_with_a_place(audit, "fp16")["kind"] == "overflow"
    assert audit.of("fp16")["first_non_finite"]["in_gradient"]


@pytest.mark.full
@pytest.mark.parametrize(
    "habit",
    [
        "plain",
        "two_optimizers",
        "closure",
        "checked_backward",
        "grad",
        "casts",
        "recomputed",
        "adversarial",
    ],
)
def test_every_way_to_train_is_compared(auditor, habit):
    audit = auditor(HABITS, habit)
    assert audit.returncode == 0, audit.stdout + audit.stderr
    # Each loss starts near the targets' variance. A closure's is that of its first evaluation.
    losses = 2 if habit == "two_optimizers" else 1
    assert audit.report["fp32"]["steps"][0]["loss"] == pytest.approx(losses, rel=0.35)
    assert audit.report["noise"]["steps"][0]["gradient_error"] == 0
    assert 0 < audit.report["noise"]["steps"][-1]["gradient_error"] < 1e-3
    for precision, most in [("bf16", 0.05), ("fp16", 0.01)]:
        errors = [each["error"] for each in audit.of(precision)["parameters"]]
        assert len(errors) == (8 if habit == "two_optimizers" else 4)
        assert all(1e-6 < error < most for error in errors), errors
        assert audit.op(precision, "addmm() in layer '0'")["gradient"]["error"] > 0


@pytest.mark.full
@pytest.mark.parametrize("config", [None, {"scheduler": {"type": "WarmupLR"}}])
def test_fp32_skips_the_steps_that_fp16_skips(auditor, config):
    (auditor.folder / "config.json").write_text(json.dumps(config))
    variables = {"MEZZO_CONFIG": "config.json"} if config else {}
    fp16 = auditor(HABITS, "skips", steps=16, options=FP16, **variables).of("fp16")
    skipped = [step["skipped"] for step in fp16["steps"]]
    assert fp16["skipped_steps"] == sum(skipped) == 3
    assert max(step["gradient_error"] or 0 for step in fp16["steps"]) < 0.01


@pytest.mark.full
def test_steps_that_were_lost_count_against_the_end(auditor):
    (fault,) = auditor(HABITS, "skips", steps=16, options=FP16).faults("fp16")
    assert fault["text"].startswith("After 16 steps the loss is")
    # Its last two losses are too few to be sure.
    assert auditor(HABITS, "skips", steps=8, options=FP16).of("fp16")["verdict"] == "unclear"


@pytest.mark.full
def test_the_search_for_a_scale_loses_no_step(auditor):
    fp16 = auditor(HABITS, "large_gradients", options=FP16).of("fp16")
    assert (fp16["verdict"], fp16["skipped_steps"]) == ("safe", 0)
    assert fp16["steps"][-1]["loss_scale"] <= 65536 / 4


@pytest.mark.full
@pytest.mark.parametrize(
    ("habit", "steps", "verdict", "kind"),
    [
        ("lost_loss", 8, "unsafe", "loss"),
        ("lost_gradients", 30, "unsafe", "loss"),
        ("small_turned_gradients", 8, "unclear", "gradient"),
        ("turned_gradients", 12, "unsafe", "loss"),
    ],
)
def test_harm_with_no_visible_cause_does_not_pass(auditor, habit, steps, verdict, kind):
    fp16 = auditor(HABITS, habit, steps=steps, options=FP16).of("fp16")
    assert (fp16["verdict"], fp16["findings"][0]["kind"]) == (verdict, kind), fp16["findings"]


@pytest.mark.full
def test_too_few_applied_steps_decide_nothing(auditor):
    audit = auditor(HABITS, "skips", steps=3, options=FP16)
    assert audit.returncode == 2 and "Raise --steps" in audit.stdout


@pytest.mark.full
def test_a_program_that_ends_early_is_judged_on_its_steps(auditor):
    audit = auditor(HABITS, "short", options=BF16)
    assert audit.returncode == 0
    assert "4 steps on" in audit.stdout and "the program makes no more" in audit.stdout


@pytest.mark.full
def test_a_program_with_its_own_random_seed_decides_nothing(auditor):
    audit = auditor(HABITS, "own_seed", options=BF16)
    assert audit.returncode == 2 and "fixed seed" in audit.stdout


def files_in(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {path.name: path.read_bytes() for path in found if path.name != "report.json"}


@pytest.mark.parametrize("wrapper", [[], ["env", "-u", "LD_PRELOAD"]])
def test_checkpoints_stay_as_they_were(auditor, wrapper):
    (auditor.folder / "model.pt").write_text("weeks of training")
    audit = auditor(*wrapper, HABITS, "saves", options=BF16)
    assert audit.returncode == 0, audit.stderr
    assert re.match(r"mezzo-audit runs '.* saves' up to 5 times, for 8 steps each", audit.stderr)
    assert files_in(auditor.folder) == {"model.pt": b"weeks of training"}


@pytest.mark.full
@pytest.mark.parametrize("before", ["", "rm -r oldest; mv best.pt plain.pt; echo > model.pt; "])
def test_a_program_that_rotates_its_checkpoints_loses_none(auditor, before):
    (auditor.folder / "oldest").mkdir()
    for name in ["model", "previous", "best", "stream", "plain", "oldest/weights"]:
        (auditor.folder / f"{name}.pt").write_text(name)
    (auditor.folder / "latest").symlink_to("stream.pt")
    files = files_in(auditor.folder)
    script = f"{before}{auditor.lab.path_of(HABITS)} rotates"
    audit = auditor("sh", "-ec", script, options=BF16, steps=4)
    assert audit.returncode == 0, audit.stdout + audit.stderr
    assert files_in(auditor.folder) == files


@pytest.mark.full
def test_logs_and_new_files_are_read_back_and_not_kept(auditor):
    (auditor.folder / "log.txt").write_text("old\n")
    before = sorted(auditor.folder.iterdir())
    audit = auditor(HABITS, "logs", options=BF16, steps=4)
    assert audit.returncode == 0, audit.stdout + audit.stderr
    (auditor.folder / "report.json").unlink()
    assert sorted(auditor.folder.iterdir()) == before
    assert (auditor.folder / "log.txt").read_text() == "old\n"


@pytest.mark.full
def test_the_memory_is_that_of_training_and_not_of_loading(auditor):
    plain, loading = (auditor(HABITS, habit, options=BF16, steps=3) for habit in ["plain", "loads"])
    for figures in (lambda audit: audit.report["fp32"], lambda audit: audit.of("bf16")):
        assert figures(loading)["peak_bytes"] == pytest.approx(
            figures(plain)["peak_bytes"], abs=2**25
        )


@pytest.mark.full
def test_a_failed_audit_leaves_no_earlier_verdict(auditor):
    (auditor.folder / "page.html").write_text("all is well")
    audit = auditor(HABITS, "crash", options=["--html=page.html", "--trace=trace.json"])
    trace = json.loads((auditor.folder / "trace.json").read_text())
    assert not trace["traceEvents"] and "the planted crash" in trace["otherData"]["error"]
    assert audit.report["verdict"] == "unclear" and "the planted crash" in audit.report["error"]
    assert "the planted crash" in (auditor.folder / "page.html").read_text()


def engine_config(stage):
    return {
        "gradient_accumulation_steps": 2,
        "optimizer": {"type": "SGD", "params": {"lr": 0.001}},
        "zero_optimization": {"stage": stage, "stage3_param_persistence_threshold": 0},
        "csv_monitor": {"enabled": True, "output_path": "logs"},
    }


@pytest.mark.full
@pytest.mark.parametrize(("ranks", "stage"), [(1, 0), (2, 0), (2, 3)])
def test_an_engine_is_audited_and_leaves_no_file(auditor, ranks, stage):
    (auditor.folder / "ds_config.json").write_text(json.dumps(engine_config(stage)))
    before = files_in(auditor.folder)
    launcher = auditor.lab.on_ranks(ranks) if ranks > 1 else ()
    audit = auditor(*launcher, HABITS, "engine", steps=12)
    assert audit.returncode == 0, audit.stdout + audit.stderr
    assert files_in(auditor.folder) == before
    assert audit.of("fp16")["skipped_steps"] == 0
    assert 0 < audit.of("fp16")["gradient_error"] < 0.01
    region = audit.op("bf16", "addmm() in layer '2'")["region"]
    assert region.endswith(region_of(HABITS, "engine"))
    for precision in ["fp32", "bf16", "fp16"]:
        assert_profiles_layers(audit, precision, "0", "2")


@pytest.mark.full
def test_a_script_does_not_go_on_after_the_last_step(auditor):
    # A pipe, since no file that a run writes is kept.
    os.mkfifo(auditor.folder / "news")
    with open(auditor.folder / "news", "r+b", buffering=0) as news:
        script = f"echo began > news; {auditor.lab.path_of(HABITS)} plain; echo published > news"
        assert auditor("sh", "-c", script, options=BF16).returncode == 0
        assert set(news.read(1000).split()) == {b"began"}


@pytest.mark.full
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ([HABITS, "crash"], r"in fp32, the program .* signal 6 .* 2 steps(.|\n)*the planted crash"),
        ([HABITS, "no_step"], "never stepped. It exited with status 0"),
        (["--timeout=2", HABITS, "hang"], "never stepped. It made no step for 2 s"),
        ([HABITS, "no_region"], "no op ran in bf16"),
        ([HABITS, "nan"], "not finite even in fp32"),
        (["true"], "was not converted: no process loaded"),
        (["./missing"], "cannot run './missing': No such file"),
        (
            ["env", "MEZZO_PRECISION=bf16", HABITS, "plain"],
            "ran in bf16 when it was asked for fp32",
        ),
        (["--html", "no/page.html", HABITS, "plain"], "cannot write 'no/page.html'"),
        (["--json", HABITS, "plain"], "will not write a report over the program"),
        (["--steps", "2", HABITS], "--steps: needs a whole number of at least 3, not '2'"),
        (["--types", "fp8", HABITS], "--types takes"),
        (["--html", "--", HABITS], "--html: needs a file's name"),
        (["--trace", "no/trace.json", HABITS, "plain"], "cannot write 'no/trace.json'"),
        (["--trace=a", "--json=a", HABITS], "--trace needs a file of its own"),
        (["--trace=a", "--no-profile", HABITS], "which --no-profile leaves out"),
        (["--html=", "env", HABITS], "--html=: needs a value"),
        ([], "the program to run is missing"),
    ],
)
def test_what_cannot_be_audited_says_why(auditor, command, message):
    process = auditor.start(*command)
    stdout, stderr = process.communicate(timeout=600)
    assert (process.returncode, stdout) == (2, "")
    assert re.search(message, stderr), stderr


@pytest.mark.uses(MLP.original)
def test_an_unconverted_program_is_not_even_run(auditor):
    audit = auditor("env", MLP.original)
    assert audit.returncode == 2
    assert "was not converted" in audit.stderr and "running" not in audit.stderr


@pytest.mark.full
def test_a_crash_in_one_type_is_that_types_fault(auditor):
    audit = auditor(HABITS, "bf16_crash")
    assert audit.returncode == 1
    assert "the planted crash" in audit.faults("bf16")[0]["text"]
    assert audit.of("fp16")["verdict"] == "safe"


def test_an_interrupt_leaves_no_process_and_no_folder(auditor):
    process = auditor.start(HABITS, "hang")
    pid = ""
    while process.poll() is None and not pid:
        time.sleep(0.05)
        pid = "".join(file.read_text() for file in auditor.temporary.glob("*/overlay/**/pid"))
    process.terminate()
    process.communicate()
    assert process.returncode == -signal.SIGTERM
    assert not Path("/proc", pid).exists()
    assert not list(auditor.temporary.glob("mezzo-audit-*"))


def test_json_on_stdout_is_all_that_is_there(auditor):
    process = auditor.start("--json", "-", "--steps=3", *BF16, HABITS, "plain")
    stdout, stderr = process.communicate(timeout=600)
    assert json.loads(stdout)["advice"] in stderr
