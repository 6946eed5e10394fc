"""Converts the idioms of real LibTorch code, and trains each case beside its original.

The cases are in programs/idioms. To run one by hand: build/test/e2e/lab/build/bin/PROGRAM CASE.
"""

import json
import math
import re
from dataclasses import replace

import pytest
from lab import CASTS, MISMATCH, PROGRAMS, TYPE_NAMES, Program, both_16_bit_types, every_device

from scripts.workspace import read_figures

CASE = re.compile(r"^namespace (\w+) \{$.*?^\}  // namespace \1$", re.MULTILINE | re.DOTALL)

# Each of these has a product that must stay in fp32, beside others that must not.
HAS_FP32_PRODUCT = {"opted_out", "custom_function", "geometry", "angles"}
# Here a product belongs to the code that needs fp32 or to the code around it. Either is right.
# TorchScript compiles part of a scripted module's backward, which then runs in fp32.
MAY_HAVE_FP32_PRODUCT = {"determinant", "scripted_module"}
# Only in these may the summary list something as left in fp32.
MAY_BE_REPORTED = {
    "opted_out",
    "custom_function",
    "untyped_pointer",
    "workers_in_forward",
    "bit_fields",
}
# These test what follows an overflow. Under fp16 the first have one that no loss scale mends,
# and the others have a few at that fixed scale.
OVERFLOWS = {"batch_norm_overflow", "own_statistics"}
OVERFLOWS_AT_FIXED_SCALE = {
    "averaged_gradients": 48000,
    "cleared_by_model": 32768,
    "skipped_step": 32768,
    "value_clip": 32768,
}
TWO_FORMS = "weights_casts", "target_network"
TOLERANCE = {"fp16": 0.1, "bf16": 0.05}


def lines_of_cases(text):
    def line_at(offset):
        return text.count("\n", 0, offset) + 1

    return {
        case[1]: range(line_at(case.start()), line_at(case.end()) + 1)
        for case in CASE.finditer(text)
    }


def idiom_program(name, *other_files):
    paths = [PROGRAMS / "idioms" / file for file in [f"{name}.cpp", "cases.h", *other_files]]
    return replace(Program.of(name, *paths), cases=tuple(lines_of_cases(paths[0].read_text())))


WEIGHTS = idiom_program("weights")
ORIGINALS = [
    idiom_program("entries"),
    idiom_program("escapes", "elsewhere.cpp", "elsewhere.h"),
    idiom_program("constants"),
    idiom_program("losses"),
    idiom_program("optimizers"),
    idiom_program("updates"),
    WEIGHTS,
    idiom_program("threads"),
    idiom_program("syntax"),
    idiom_program("macros"),
]
CONVERSIONS = [(original.converted(), ()) for original in ORIGINALS] + [
    (original.converted("casts", CASTS), pytest.mark.full) for original in ORIGINALS
]

every_program = pytest.mark.parametrize(
    "program", [pytest.param(each, marks=marks, id=each.name) for each, marks in CONVERSIONS]
)


def cases_in(programs):
    return pytest.mark.parametrize(
        "program, case",
        [
            pytest.param(program, case, marks=marks, id=f"{program.name}-{case}")
            for program, marks in programs
            for case in program.cases
        ],
    )


def original_run(lab, program, case, device):
    original = lab.run(program, device=device).case(case)
    if device != "cpu" and original.returncode != 0:
        pytest.skip(f"the original needs the CPU: {original.stderr[:200] or original.returncode}")
    return original


@every_device
@pytest.mark.uses(*ORIGINALS)
def test_most_originals_run_on_the_device(lab, device):
    runs = [lab.run(each, device=device).case(case) for each in ORIGINALS for case in each.cases]
    assert sum(run.returncode == 0 for run in runs) > 0.7 * len(runs)


@every_device
@cases_in((original, ()) for original in ORIGINALS)
def test_the_original_learns(lab, program, case, device):
    original = original_run(lab, program, case, device)
    assert original.final_figures()["loss"] < 0.8 * original.history()[0]


@every_device
@cases_in(CONVERSIONS)
def test_fp32_is_the_original(lab, program, case, device):
    original = original_run(lab, program.original, case, device)
    converted = lab.run(program, device=device).case(case)
    if device == "cpu":
        assert converted.rows() and converted.stdout == original.stdout
    else:
        # Atomic additions make even two runs of the original differ.
        assert converted.final_figures() == pytest.approx(original.final_figures(), rel=1e-3)
    assert converted.product_types() == {"Float"}


@pytest.mark.parametrize("program", [ORIGINALS[0].converted()], ids=repr)
def test_the_default_device_takes_the_programs_tensors_and_changes_nothing_else(lab, program):
    assert lab.run(program, "bf16", DEFAULT_DEVICE="cpu") == lab.run(program, "bf16")
    moved = lab.run(program, "bf16", program.cases[0], DEFAULT_DEVICE="meta")
    assert moved.returncode != 0 and "meta" in moved.stderr.lower()


# The cases are too small to be fused unasked.
EVERY_FUSION = {"MEZZO_FUSIONS": "always", "MEZZO_MAX_LOGITS_MIB": "0"}


@pytest.mark.parametrize(
    "variables",
    [pytest.param({}, id="auto"), pytest.param(EVERY_FUSION, id="fused", marks=pytest.mark.full)],
)
@every_device
@both_16_bit_types
@cases_in(CONVERSIONS)
def test_16_bits_train_like_the_original(lab, program, case, precision, device, variables):
    expected = original_run(lab, program.original, case, device).final_figures()
    converted = lab.run(program, precision, device=device, **variables).case(case)
    # There one network has casts and its copy a region, which rounds a product before its bias.
    rounding = 0.005 if variables and (program.name, case) == TWO_FORMS else 0
    assert converted.final_figures() == pytest.approx(expected, TOLERANCE[precision], rounding)

    types = converted.product_types() - ({"Float"} if case in MAY_HAVE_FP32_PRODUCT else set())
    assert types == {TYPE_NAMES[precision]} | ({"Float"} if case in HAS_FP32_PRODUCT else set())
    if case in OVERFLOWS and precision == "fp16":
        assert not all(map(math.isfinite, converted.history("grad"))), "nothing overflowed"
    else:
        assert len(converted.messages()) == 1, "the runtime should only name the precision"


@pytest.mark.parametrize(
    "program, case",
    [
        (each, case)
        for each, marks in CONVERSIONS
        if not marks
        for case in each.cases
        if case in OVERFLOWS_AT_FIXED_SCALE
    ],
    ids=str,
)
def test_an_overflow_at_a_fixed_scale_changes_nothing(lab, program, case, tmp_path):
    config = tmp_path / "fixed_scale.json"
    fp16 = {"enabled": True, "loss_scale": OVERFLOWS_AT_FIXED_SCALE[case]}
    config.write_text(json.dumps({"fp16": fp16}))
    result = lab.run(program, "fp16", case, MEZZO_CONFIG=str(config))
    rows = [read_figures(line) for line in result.stdout.splitlines()]
    assert not all(math.isfinite(row["grad"]) for row in rows), "nothing overflowed"
    assert all(row.get("bad_steps", 0) == 0 for row in rows)


@both_16_bit_types
@pytest.mark.uses(WEIGHTS.converted())
def test_evaluation_of_weights_can_stay_in_fp32(lab, precision):
    expected = lab.run(WEIGHTS).case("evaluation").final_figures()
    converted = lab.run(WEIGHTS.converted(), precision, "evaluation", MEZZO_EVAL_PRECISION="fp32")
    assert converted.final_figures() == pytest.approx(expected, rel=TOLERANCE[precision])
    assert converted.product_types() == {TYPE_NAMES[precision], "Float"}


@every_program
def test_nothing_else_is_left_in_fp32(lab, program):
    main_file, text = program.files[0]
    lines = lines_of_cases(text.decode())
    allowed = {(main_file, line) for case in MAY_BE_REPORTED for line in lines.get(case, [])}
    assert [
        each for each in lab.conversion(program).left_in_fp32() if each[:2] not in allowed
    ] == []


@every_program
def test_a_correct_program_has_no_mismatch(lab, program):
    assert MISMATCH not in lab.conversion(program).diagnostics


@every_program
def test_a_second_fix_changes_nothing(lab, program):
    lab.check_that_a_second_fix_changes_nothing(program)
