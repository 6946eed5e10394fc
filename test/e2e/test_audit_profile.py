"""mezzo-audit charges time and memory to the right layer and line."""

from dataclasses import replace
from pathlib import Path

import pytest
from audits import HABITS, by_hand, region_of
from profiles import PHASES, Trace, assert_adds_up, assert_profiles_layers, phases_of

PROFILED = replace(by_hand("profiled"), options="-g1")
OPTIMIZED = replace(PROFILED, name="audit_profiled_optimized", options="-O2 -g")
BF16 = ["--types=bf16", "--trace=trace.json"]
BATCH, WIDTH, HIDDEN = 512, 64, 256


def at(name):
    return region_of(PROFILED, name, mark="at")


def line_of(place):
    return place and Path(place).name


def owners_of(slices):
    return {(line_of(each["args"].get("line")), each["args"].get("layer")) for each in slices}


def row_at(profile, name):
    (row,) = [each for each in profile["places"] if line_of(each["place"]) == at(name)]
    return row


def trace_of(auditor, precision):
    return Trace(auditor.folder / "trace.json", precision)


@pytest.mark.uses(HABITS)
def test_without_debug_information_it_names_layers_and_functions(auditor):
    auditor.profiles = True
    audit = auditor(HABITS, "plain", options=BF16, steps=5)
    assert audit.returncode == 0, audit.stdout + audit.stderr
    assert audit.stdout.count("has no debug information") == 1 and "with -g" in audit.stdout
    assert "layer '2'" in audit.stdout
    for precision, run in [("fp32", audit.report["fp32"]), ("bf16", audit.of("bf16"))]:
        assert_profiles_layers(audit, precision, "0", "2")
        profile = audit.profile(precision)
        (loss,) = [each for each in profile["ops"] if each["op"] == "mse_loss"]
        assert loss["place"] == "loss_of()" and phases_of(loss) == {"forward", "backward"}
        losses = [(step["step"], step["loss"]) for step in profile["steps"]]
        assert losses == [(step, run["steps"][step - 1]["loss"]) for step in [3, 4, 5]]

        trace = trace_of(auditor, precision)
        assert max(trace.memory) == profile["bytes"]
        assert [each["parents"] for each in trace.named("gelu")] == 3 * [["forward", "0"]]
        assert [each["parents"] for each in trace.named("GeluBackward0")] == 3 * [["backward", "0"]]
        for phase in PHASES:
            # A trace's times are rounded to an eighth of a microsecond.
            timed = [each["dur"] for each in trace.named(phase) if each["step"]["args"]["timed"]]
            expected = 1e6 * profile["phases"][phase]["seconds"]
            assert sum(timed) / 2 == pytest.approx(expected, abs=len(timed))


@pytest.mark.full
@pytest.mark.parametrize("program", [PROFILED, OPTIMIZED], ids=repr)
def test_an_op_and_its_backward_have_the_ops_own_line(auditor, program):
    audit = auditor(program, "plain", options=["--trace=trace.json"], steps=5)
    for precision in ["fp32", "bf16", "fp16"]:
        assert_profiles_layers(audit, precision, "up", "down")
        profile = audit.profile(precision)
        assert not profile["notes"]
        ops = {(row["op"], line_of(row["place"]), row["layer"]): row for row in profile["ops"]}
        for op, line, layer in [
            ("addmm", "up", "up"),
            ("sin", "sin", "up"),
            ("tanh", "tanh", "up"),
            ("addmm", "down", "down"),
            ("mse_loss", "loss", "down"),
        ]:
            assert phases_of(ops[op, at(line), layer]) == {"forward", "backward"}
        assert phases_of(ops["clone", at("batch"), None]) == {"other"}
        assert phases_of(row_at(profile, "step")) == {"update"}
        assert phases_of(row_at(profile, "backward")) == {"backward"}

        trace = trace_of(auditor, precision)
        assert owners_of(trace.named("SinBackward0")) == {(at("sin"), "up")}
        assert owners_of(trace.named("TanhBackward0")) == {(at("tanh"), "up")}
        assert owners_of(trace.named("torch::autograd::AccumulateGrad")) == {
            (at("up"), "up"),
            (at("down"), "down"),
        }


@pytest.mark.full
@pytest.mark.uses(PROFILED)
def test_deferred_work_is_charged_to_the_ops_that_deferred_it(auditor):
    audit = auditor(PROFILED, "plain", options=BF16, steps=4)
    kernels = trace_of(auditor, "bf16").named("fused kernel")
    # The second product needs the values, so the kernel runs inside it.
    shares = [
        {line_of(owner["line"]) for owner in [each["args"], *each["args"].get("shared_with", [])]}
        for each in kernels
        if each["parents"][:3] == ["forward", "down", "addmm"]
    ]
    assert shares and all(lines >= {at("sin"), at("tanh")} for lines in shares)
    assert any({"sin", "tanh"} <= set(each["name"].replace(",", "").split()) for each in kernels)
    timed = [each for each in kernels if each["step"]["args"]["timed"]]
    owed = sum(
        each["dur"] / len(owners)
        for each in timed
        for owners in [[each["args"], *each["args"].get("shared_with", [])]]
        if any(owner.get("op") == "sin" for owner in owners)
    )
    assert 1e6 * row_at(audit.profile("bf16"), "sin")["seconds"] > owed > 0


@pytest.mark.full
@pytest.mark.uses(PROFILED)
def test_the_peak_has_exactly_the_tensors_that_are_alive(auditor):
    profile = auditor(PROFILED, "spike", options=BF16, steps=4).profile("fp32")
    up, down = 4 * (WIDTH + 1) * HIDDEN, 4 * (HIDDEN + 1) * WIDTH
    assert {line_of(row["place"]): row["bytes"] for row in profile["places"] if row["bytes"]} == {
        at("make up"): up,
        at("make down"): down,
        at("step"): 2 * (up + down),
        at("data"): 4 * 4 * BATCH * WIDTH,
        at("batch"): 4 * BATCH * WIDTH,
        at("kept"): 1000,
        at("spike"): 50_000_000,
    }
    layers = {row["layer"]: row["phases"] for row in profile["layers"]}
    assert (layers["up"]["other"]["bytes"], layers["up"]["update"]["bytes"]) == (up, 2 * up)
    assert layers["down"]["other"]["bytes"] == down


@pytest.mark.full
@pytest.mark.uses(PROFILED)
def test_it_names_a_step_whose_peak_is_unusual(auditor):
    audit = auditor(PROFILED, "one_spike", options=BF16, steps=5)
    for precision in ["fp32", "bf16"]:
        assert f"The memory of {precision} is that of step 4," in audit.stdout
        assert row_at(audit.profile(precision), "spike")["bytes"] == 50_000_000


@pytest.mark.full
@pytest.mark.uses(PROFILED)
def test_the_terminal_sums_the_lines_that_it_leaves_out(auditor):
    audit = auditor(PROFILED, "plain", options=BF16, steps=4)
    tables = audit.stdout[audit.stdout.index("whole step") :].split("\n\n")
    rows = tables[2].splitlines()
    places = {row["place"] for each in ["fp32", "bf16"] for row in audit.profile(each)["places"]}
    assert len(rows) == 5 and rows[-1].startswith(f"({len(places) - 4} more)")
    units = {"B": 1, "KiB": 2**10, "MiB": 2**20}
    shown = sum(float(row.split()[-2]) * units[row.split()[-1]] for row in rows)
    assert shown == pytest.approx(audit.profile("bf16")["bytes"], rel=0.01)


@pytest.mark.full
@pytest.mark.uses(PROFILED)
def test_activations_belong_to_the_ops_that_made_them(auditor):
    audit = auditor(PROFILED, "plain", options=BF16, steps=4, MEZZO_FUSIONS="none")
    # The sine has saved its input, which is still alive at the peak.
    fp32, bf16 = (row_at(audit.profile(each), "up")["phases"] for each in ["fp32", "bf16"])
    assert fp32["forward"]["bytes"] == 4 * BATCH * HIDDEN
    assert 0 < bf16["forward"]["bytes"] < fp32["forward"]["bytes"]


@pytest.mark.full
@pytest.mark.uses(PROFILED)
@pytest.mark.parametrize("case", ["thread", "custom", "recomputed"])
def test_other_ways_to_run_a_model_keep_their_lines(auditor, case):
    audit = auditor(PROFILED, case, options=BF16, steps=4)
    for precision in ["fp32", "bf16"]:
        assert_profiles_layers(audit, precision, "up", "down")
        trace, profile = trace_of(auditor, precision), audit.profile(precision)
        assert phases_of(row_at(profile, "sin")) == {"forward", "backward"}
        assert owners_of(trace.named("SinBackward0")) == {(at("sin"), "up")}
        sines = [each["parents"][0] for each in trace.named("sin")]
        assert sines == 2 * (["forward", "backward"] if case == "recomputed" else ["forward"])
        if case == "custom":
            nodes = [each for each in trace.slices if "Triple" in each["name"]]
            assert owners_of(nodes) == {(at("custom"), "down")}


@pytest.mark.full
@pytest.mark.uses(PROFILED)
def test_inference_is_profiled_from_its_second_call(auditor):
    profile = auditor(PROFILED, "infers", options=BF16).profile("bf16")
    assert_adds_up(profile)
    assert phases_of(profile) == {"forward", "other"}
    assert {row["layer"] for row in profile["ops"] if row["op"] == "addmm"} == {"up", "down"}

    audit = auditor(PROFILED, "infers_once", options=BF16)
    assert "bf16 has no profile, which needs at least two steps" in audit.stdout
    assert audit.profile("bf16")["seconds"] is None


@pytest.mark.full
@pytest.mark.uses(PROFILED)
def test_without_addr2line_it_says_so_and_keeps_the_layers(auditor):
    audit = auditor(PROFILED, "plain", options=BF16, steps=3, PATH=str(auditor.folder))
    assert audit.returncode == 0
    assert "cannot run 'addr2line'" in audit.stdout and "Install binutils" in audit.stdout
    assert_profiles_layers(audit, "bf16", "up", "down")
