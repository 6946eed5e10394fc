"""Converts whole programs, and trains each beside its original."""

from dataclasses import replace

import pytest
from lab import EXAMPLES, PROGRAMS, TYPE_NAMES, Program, both_16_bit_types, every_device

from scripts.workspace import run_quietly

UNDERFLOW = Program.of("underflow", PROGRAMS / "underflow.cpp").converted()
UNSCALED = UNDERFLOW.original.converted("unscaled", "--checks=-mezzo-scale-backward")
TRAINER = Program.of("trainer", *sorted((PROGRAMS / "trainer").iterdir())).converted()
MLP = replace(EXAMPLES["mlp_mse"].converted(), shares_database=True)
OTHER_EXAMPLES = [each.converted() for each in EXAMPLES.values() if each != MLP.original]

every_program = pytest.mark.parametrize(
    "program", [MLP, *OTHER_EXAMPLES, UNDERFLOW, TRAINER], ids=repr
)


@every_device
@every_program
def test_fp32_is_the_original(lab, program, device):
    original = lab.run(program.original, device=device)
    converted = lab.run(program, device=device)
    assert converted.product_types() == {"Float"}
    if device == "cpu":
        assert original.history() and converted.stdout == original.stdout
    else:
        # Atomic additions make even two runs of the original differ.
        assert converted.final() == pytest.approx(original.final(), rel=0.02)


@every_device
@both_16_bit_types
@every_program
def test_16_bits_train_like_the_original(lab, program, precision, device):
    original = lab.run(program.original, device=device)
    converted = lab.run(program, precision, device=device)
    assert original.final() < 0.9 * original.history()[0], "the original must learn"
    assert converted.final() == pytest.approx(original.final(), rel=0.1)
    assert converted.product_types() == {TYPE_NAMES[precision]}
    messages = converted.messages()
    assert len(messages) == 1 and precision in messages[0]


@every_device
@both_16_bit_types
@pytest.mark.uses(TRAINER)
def test_gradient_norms_are_true(lab, precision, device):
    original = lab.run(TRAINER.original, device=device)
    converted = lab.run(TRAINER, precision, device=device)
    assert converted.final("norm") == pytest.approx(original.final("norm"), rel=0.05)


@every_device
@pytest.mark.uses(UNSCALED, UNDERFLOW)
def test_without_the_loss_scale_the_gradients_underflow(lab, device):
    unscaled = lab.run(UNSCALED, "fp16", device=device)
    assert unscaled.final() > 2 * lab.run(UNDERFLOW, "fp16", device=device).final()
    assert "with no loss scale" in unscaled.stderr


@every_device
@pytest.mark.uses(MLP)
def test_persistent_overflow_names_the_parameter(lab, device):
    result = lab.run(MLP, "fp16", "huge", device=device)
    assert result.returncode != 0
    assert "the gradient of '0.weight' overflows at the lowest loss scale" in result.stderr
    assert "MEZZO_PRECISION=bf16" in result.stderr
    assert lab.run(MLP, "bf16", "huge", device=device).returncode == 0


@pytest.mark.uses(MLP)
def test_a_bad_precision_is_refused_before_training(lab):
    result = lab.run(MLP, "half")
    assert result.returncode != 0 and result.stdout == ""
    assert "auto, fp32, fp16 and bf16" in result.stderr


@pytest.mark.parametrize(
    "place", [{"RANK": "1", "WORLD_SIZE": "2"}, {"RANK": "a", "WORLD_SIZE": "0"}]
)
@pytest.mark.uses(UNDERFLOW)
def test_a_program_that_never_asks_for_ranks_ignores_a_launchers_variables(lab, place):
    assert lab.run(UNDERFLOW, "bf16", **place).rows() == lab.run(UNDERFLOW, "bf16").rows()


@pytest.mark.uses(MLP)
def test_the_standard_library_comes_before_the_part_of_it_that_pips_torch_exports(lab):
    loaded = run_quietly(["ldd", lab.path_of(MLP)])
    assert loaded.index("libstdc++") < loaded.index("libtorch")


@every_program
def test_a_second_fix_changes_nothing(lab, program):
    lab.check_that_a_second_fix_changes_nothing(program)
