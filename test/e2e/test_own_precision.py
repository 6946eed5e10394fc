"""A program whose own autocast and loss scaler give way to mezzo's."""

import pytest
from lab import PROGRAMS, TYPE_NAMES, Program, both_16_bit_types

ORIGINAL = Program.of(
    "own_precision", PROGRAMS / "own_precision.cpp", PROGRAMS / "idioms" / "cases.h"
)
CONVERTED = ORIGINAL.converted()

pytestmark = pytest.mark.uses(CONVERTED)


def test_fp32_is_the_original_without_its_workaround(lab):
    plain = lab.run(ORIGINAL, "fp32", "plain")
    assert lab.run(ORIGINAL).rows() != plain.rows()
    assert lab.run(CONVERTED).rows() == plain.rows()


@both_16_bit_types
def test_16_bits_train_like_fp32(lab, precision):
    converted = lab.run(CONVERTED, precision)
    expected = lab.run(ORIGINAL, "fp32", "plain").final_figures()
    assert converted.final_figures() == pytest.approx(expected, rel=0.02)
    assert converted.product_types() == {TYPE_NAMES[precision], "Float"}
    assert len(converted.messages()) == 1, "the runtime should only name the precision"


def test_a_second_fix_changes_nothing(lab):
    lab.check_that_a_second_fix_changes_nothing(CONVERTED)
