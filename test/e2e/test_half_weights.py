"""Programs with 16-bit weights: those that halve their own, and those given Style=casts."""

from dataclasses import replace

import pytest
from lab import (
    CASTS,
    EXAMPLES,
    MISMATCH,
    PROGRAMS,
    TYPE_NAMES,
    Program,
    both_16_bit_types,
    every_device,
)

# With HALF_WEIGHTS, the layer that throws in each example, and the call that reaches it.
FIRST_MISMATCH = {
    "convnet": ("Conv2dImpl", "model->forward(batch.data"),
    "graph_gru": ("LinearImpl", "fromState(state)"),
    "image_gpt": ("LayerNormImpl", "norm(h)"),
    "lstm_batch": ("LSTM", 'lstm(batch.at("inputs"))'),
    "mlp_mse": ("LinearImpl", "model->forward(inputs"),
}


def halved(plain):
    return replace(plain, name=f"{plain.name}_halved", define="HALF_WEIGHTS")


def repaired(plain):
    """It crashes unconverted, so the program to match is the one without HALF_WEIGHTS."""
    return replace(plain.converted("repaired"), define="HALF_WEIGHTS")


DEMANDING = repaired(Program.of("half_weights", PROGRAMS / "half_weights.cpp"))
REPAIRED = [repaired(example) for example in EXAMPLES.values()]
WITH_CASTS = [example.converted("casts", CASTS) for example in EXAMPLES.values()]


def marks_of(program):
    """Each program must be converted and compiled, so the quick suite has only one example."""
    return () if program.name.startswith(("image_gpt", "half_weights")) else pytest.mark.full


def each_of(*programs):
    cases = [pytest.param(each, id=each.name, marks=marks_of(each)) for each in programs]
    return pytest.mark.parametrize("program", cases)


every_conversion = each_of(*REPAIRED, DEMANDING, *WITH_CASTS)


@pytest.mark.parametrize(
    "program, layer, call",
    [
        pytest.param(halved(EXAMPLES[name]), *expected, id=name, marks=marks_of(EXAMPLES[name]))
        for name, expected in FIRST_MISMATCH.items()
    ],
)
def test_the_call_that_throws_gets_a_warning(lab, program, layer, call):
    crash = lab.run(program)
    assert crash.returncode != 0 and crash.stdout == ""
    assert layer in crash.stderr

    lines = dict(program.files)["train.cpp"].decode().splitlines()
    [line] = [number for number, text in enumerate(lines, 1) if call in text]
    warnings = [each for each in lab.analysis(program).diagnostics.splitlines() if MISMATCH in each]
    assert any(f"train.cpp:{line}:" in warning for warning in warnings), warnings


@each_of(*EXAMPLES.values(), DEMANDING.original)
def test_with_fp32_weights_there_is_no_mismatch(lab, program):
    assert MISMATCH not in lab.analysis(program).diagnostics


@every_conversion
def test_fp32_is_the_plain_original(lab, program):
    converted = lab.run(program)
    assert converted.rows() and converted.stdout == lab.run(program.original).stdout
    assert converted.product_types() == {"Float"}


@every_device
@both_16_bit_types
@each_of(*REPAIRED, *WITH_CASTS)
def test_16_bit_weights_train_like_the_plain_original(lab, program, precision, device):
    original = lab.run(program.original, device=device)
    converted = lab.run(program, precision, device=device)
    assert converted.final() == pytest.approx(original.final(), rel=0.1)
    assert converted.product_types() == {TYPE_NAMES[precision]}


@each_of(*REPAIRED, DEMANDING)
def test_auto_takes_the_type_that_the_program_chose(lab, program):
    automatic = lab.run(program, "auto")
    assert automatic.rows() and automatic.stdout == lab.run(program, "fp16").stdout
    assert automatic.product_types() == {"Half"}
    assert "precision fp16" in automatic.messages()[0]


@each_of(*WITH_CASTS)
def test_the_examples_need_no_region_beside_their_casts(lab, program):
    text = lab.conversion(program).files["train.cpp"].decode()
    assert "mezzo::lower_weights" in text
    assert "mezzo::autocast" not in text


@every_conversion
def test_a_second_fix_changes_nothing(lab, program):
    lab.check_that_a_second_fix_changes_nothing(program)


@both_16_bit_types
@pytest.mark.uses(DEMANDING)
def test_penalties_clamps_averages_and_tiny_updates_reach_the_masters(lab, precision):
    expected = lab.run(DEMANDING.original).final_figures()
    assert expected["decayed"] > 0.01 and expected["largest"] == 0.375 and expected["odd"] == 1
    converted = lab.run(DEMANDING, precision)
    assert converted.final_figures() == pytest.approx(expected, rel=0.1, abs=0)
    assert converted.product_types() == {TYPE_NAMES[precision]}


@both_16_bit_types
@pytest.mark.parametrize(
    "writer, reader",
    [(DEMANDING, DEMANDING.original), (DEMANDING.original, DEMANDING), (DEMANDING, DEMANDING)],
    ids=repr,
)
def test_checkpoints_are_exact_and_interchangeable(lab, writer, reader, precision, tmp_path):
    file = str(tmp_path / "net.pt")
    written = lab.run(writer, precision, "save", file).rows()[-1]
    [read] = lab.run(reader, precision, "load", file).rows()
    assert read == {figure: written[figure] for figure in read}
