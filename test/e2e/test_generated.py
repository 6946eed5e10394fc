"""Holds mezzo to its promises on programs that nobody wrote with it in mind.

To test any one seed, and to read its program:

    ./dev run python -m pytest test/e2e/test_generated.py --mezzo-build=build --seed 123
    ./dev run python test/e2e/generator.py 123 FOLDER
"""

import generator
import pytest
from generator import Recipe
from lab import MISMATCH, TYPE_NAMES, Program, both_16_bit_types

QUICK_SEEDS = [1]
ALL_SEEDS = range(30)


def generated(seed):
    files = tuple((name, text.encode()) for name, text in Recipe.draw(seed).files().items())
    return Program(f"seed_{seed}", files).converted()


def pytest_generate_tests(metafunc):
    if "program" not in metafunc.fixturenames:
        return
    chosen = metafunc.config.getoption("--seed")
    programs = [
        pytest.param(
            generated(seed),
            id=f"seed_{seed}",
            marks=() if chosen or seed in QUICK_SEEDS else pytest.mark.full,
        )
        for seed in chosen or ALL_SEEDS
    ]
    metafunc.parametrize("program", programs)


def test_the_seeds_use_every_ingredient():
    recipes = [Recipe.draw(seed) for seed in ALL_SEEDS]
    parts = {part for recipe in recipes for part in recipe.parts}
    assert parts == {*generator.BLOCKS, *generator.HAZARDS}
    for field, choices in [
        ("result", generator.RESULTS),
        ("holder", generator.HOLDERS),
        ("loss", generator.LOSSES),
        ("optimizer", generator.OPTIMIZERS),
        ("loop", generator.LOOPS),
        ("layout", generator.LAYOUTS),
        ("input", generator.INPUTS),
        ("place", generator.PLACES),
    ]:
        assert {getattr(recipe, field) for recipe in recipes} == set(choices)


def test_fp32_is_the_original(lab, program):
    original = lab.run(program.original)
    assert original.final_figures() and lab.run(program).stdout == original.stdout


@both_16_bit_types
def test_16_bits_run_and_stay_finite(lab, program, precision):
    converted = lab.run(program, precision)
    assert len(converted.rows()) == generator.STEPS
    assert converted.final_figures(generator.STEPS)
    assert TYPE_NAMES[precision] in converted.product_types()


def test_a_correct_program_has_no_mismatch(lab, program):
    assert MISMATCH not in lab.conversion(program).diagnostics


def test_a_second_fix_changes_nothing(lab, program):
    lab.check_that_a_second_fix_changes_nothing(program)
