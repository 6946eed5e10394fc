"""Programs that 16 bits would harm match their originals unedited, and keep 16 bits elsewhere.

The cases are in programs/precision. To run one by hand: build/test/e2e/lab/build/bin/PROGRAM CASE.
Their shapes are the smallest that a CPU lowers, so they run only there.
"""

import math
import re
from dataclasses import dataclass

import pytest
from lab import PROGRAMS, TYPE_NAMES, Program

FOLDER = PROGRAMS / "precision"
HEADERS = [FOLDER / "parts.h", PROGRAMS / "idioms" / "cases.h"]
# With no `cases`, since the lab would run all of those in every type, and fp16 is slow on a CPU.
NARROW, WIDE, FIELDS = (
    Program.of(name, FOLDER / f"{name}.cpp", *HEADERS).converted()
    for name in ["narrow", "wide", "fields"]
)
DECISION = re.compile(
    r"^mezzo: (?P<op>\S+\(\) after )?(?:layer '(?P<layer>[^']*)')?.* runs in fp32 from now on: .+",
    re.MULTILINE,
)
EXACT_FIGURES = {"stray", "price", "buffer", "count", "typed", "moved", "stride"}


@dataclass(frozen=True)
class Case:
    program: Program
    name: str
    # The layer that must move to fp32. Without one, a rule may mend the case in silence.
    moves: str = ""
    precision: str = "bf16"
    tolerance: float = 0.1
    # Its loss falls by a tenth or more.
    learns: bool = True
    slow: bool = False

    def __repr__(self):
        return f"{self.program.original.name}-{self.name}-{self.precision}"


NARROW_CASES = [
    Case(NARROW, "scalar_heads_cat"),
    Case(NARROW, "conv2d_width1_weight_grad", learns=False),
    Case(NARROW, "value_head"),
    Case(NARROW, "offset_input"),
    Case(NARROW, "vq_distance", learns=False),
    Case(NARROW, "euler_state", slow=True),
    Case(NARROW, "gru_state", slow=True),
    Case(NARROW, "elu_plus_one", tolerance=0.01),
    Case(NARROW, "siren_module"),
    Case(NARROW, "alibi_mask", slow=True),
    Case(NARROW, "options_leak", learns=False),
    Case(NARROW, "stale_weight_raw_write", learns=False, tolerance=0.01),
    Case(NARROW, "fp16_skipped_schedule", precision="fp16"),
    Case(NARROW, "fp16_eval_nan", precision="fp16"),
]
WIDE_CASES = [
    Case(WIDE, "scalar_heads_cat"),
    Case(WIDE, "conv2d_width1_weight_grad"),
    Case(WIDE, "value_head", "head"),
    Case(WIDE, "offset_input", "first"),
    Case(WIDE, "vq_distance", "book"),
    Case(WIDE, "euler_state"),
    Case(WIDE, "gru_state"),
    Case(WIDE, "elu_plus_one", tolerance=0.01),
    Case(WIDE, "siren_module", "first"),
    Case(WIDE, "alibi_mask"),
    Case(WIDE, "options_leak", learns=False),
    Case(WIDE, "stale_weight_raw_write", learns=False, tolerance=0.01),
    Case(WIDE, "fp16_skipped_schedule", precision="fp16"),
    Case(WIDE, "fp16_eval_nan", "first", "fp16"),
    Case(FIELDS, "finite_differences", "field"),
    Case(FIELDS, "ppo_large_log_probabilities", "actor"),
    Case(FIELDS, "kelvin", "head"),
    Case(FIELDS, "pascal", "stencil"),
    Case(FIELDS, "pascal", "stencil", "fp16"),
    # It falls by a tenth at each step, and 16 bits alone end 400 times higher.
    Case(FIELDS, "late_regression", "fit", tolerance=2),
    Case(FIELDS, "sum_in_place"),
    Case(FIELDS, "time_steps", "clock"),
    Case(FIELDS, "aliases"),
    Case(FIELDS, "results_that_are_views"),
    Case(FIELDS, "out_arguments"),
    Case(FIELDS, "rrelu_in_place"),
    Case(FIELDS, "rrelu_in_place", precision="fp16"),
    Case(FIELDS, "sigmoid_in_place", learns=False, tolerance=0.01),
    Case(FIELDS, "hardtanh_atanh", learns=False, tolerance=0.02),
    Case(FIELDS, "einsum_of_one"),
    Case(FIELDS, "conv3d_strides"),
    Case(FIELDS, "zero_row", "a", "fp16"),
]
INFERRING_CASES = [
    Case(WIDE, "vq_codebook", learns=False, tolerance=0.02),
    Case(FIELDS, "finite_differences_inferred", learns=False, tolerance=0.02),
]
HARMLESS_CASES = [
    Case(FIELDS, "ppo_ordinary"),
    Case(FIELDS, "cnn_classifier"),
    Case(FIELDS, "transformer_classifier"),
    Case(FIELDS, "ppo_ordinary", precision="fp16", slow=True),
    Case(FIELDS, "transformer_classifier", precision="fp16", slow=True),
]
SKIPPING_CASES = [
    Case(NARROW, "mostly_skipped"),
    Case(NARROW, "mostly_skipped", precision="fp16"),
    Case(WIDE, "mostly_skipped"),
]
MATCHING_CASES = NARROW_CASES + WIDE_CASES + INFERRING_CASES + HARMLESS_CASES


def each_of(cases):
    def marks_of(case):
        return [pytest.mark.uses(case.program), *([pytest.mark.full] if case.slow else [])]

    return pytest.mark.parametrize(
        "case", [pytest.param(case, marks=marks_of(case), id=repr(case)) for case in cases]
    )


def original_run(lab, case):
    return lab.run(case.program.original, "fp32", case.name)


def converted_run(lab, case, lower="auto", **variables):
    return lab.run(case.program, case.precision, case.name, MEZZO_LOWER=lower, **variables)


def last_figures(run):
    steps = min(10, max(1, len(run.rows()) // 4))
    return {figure: run.final(figure, steps) for figure in run.rows()[-1]}


def expected_figures(lab, case):
    return {
        figure: value if figure in EXACT_FIGURES else pytest.approx(value, case.tolerance, 1e-10)
        for figure, value in last_figures(original_run(lab, case)).items()
    }


def decisions(run):
    return [match[0] for match in DECISION.finditer(run.stderr)]


def moved_layers(run):
    found = DECISION.finditer(run.stderr)
    return {match["layer"].split(".")[0] for match in found if match["layer"] and not match["op"]}


def test_every_case_is_tested():
    for program in NARROW, WIDE, FIELDS:
        written = re.findall(r"^namespace (\w+) \{$", program.files[0][1].decode(), re.MULTILINE)
        tested = [case for case in MATCHING_CASES + SKIPPING_CASES if case.program == program]
        assert set(written) == {case.name for case in tested}


@each_of(case for case in MATCHING_CASES if case.learns)
def test_the_original_learns(lab, case):
    original = original_run(lab, case)
    first = original.history()[0]
    assert last_figures(original)["loss"] < first - 0.1 * abs(first)


@each_of(MATCHING_CASES)
def test_it_matches_the_original(lab, case):
    converted = converted_run(lab, case)
    assert last_figures(converted) == expected_figures(lab, case), converted.stderr
    assert all(map(math.isfinite, converted.history()))
    assert "skipped" not in converted.stderr


@each_of(WIDE_CASES)
def test_only_what_does_harm_moves_to_fp32(lab, case):
    converted = converted_run(lab, case)
    assert TYPE_NAMES[case.precision] in converted.product_types(), converted.stderr
    assert "body" not in moved_layers(converted), converted.stderr
    if case.moves:
        assert moved_layers(converted) == {case.moves}, converted.stderr


@each_of(INFERRING_CASES)
def test_a_program_that_only_infers_moves_one_product(lab, case):
    """Its model is not attached, so the layer may have no name."""
    converted = converted_run(lab, case)
    assert len(decisions(converted)) == 1, converted.stderr
    assert TYPE_NAMES[case.precision] in converted.product_types()


@each_of(HARMLESS_CASES)
def test_nothing_moves_in_a_model_that_takes_no_harm(lab, case):
    converted = converted_run(lab, case)
    assert TYPE_NAMES[case.precision] in converted.product_types(), converted.stderr
    assert decisions(converted) == []


@each_of(SKIPPING_CASES)
def test_a_run_that_skips_most_steps_stops(lab, case):
    assert math.isnan(original_run(lab, case).history()[-1])
    converted = converted_run(lab, case)
    assert converted.returncode != 0 and "skipped" in converted.stderr, converted.stderr


@pytest.mark.full
@each_of(case for case in WIDE_CASES + INFERRING_CASES if case.moves or case in INFERRING_CASES)
def test_a_second_run_decides_the_same(lab, case):
    # The lab keeps a run for each set of variables.
    assert converted_run(lab, case, RUN="second") == converted_run(lab, case)


@pytest.mark.full
@each_of([*(c for c in WIDE_CASES if c.moves and c.precision == "bf16"), *INFERRING_CASES])
def test_it_goes_wrong_without_the_checks(lab, case):
    unchecked = converted_run(lab, case, "all")
    assert decisions(unchecked) == []
    assert last_figures(unchecked) != expected_figures(lab, case)
