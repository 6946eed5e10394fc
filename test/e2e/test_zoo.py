"""With every fusion on, each model of the zoo follows its original's loss for 200 steps.

To see the gaps:

    ./dev run python -m pytest test/e2e/test_zoo.py --mezzo-build=build --clang -qs
"""

from typing import NamedTuple

import pytest
from contest import sources_of
from lab import Program, every_device
from zoo import ZOO

CURVE = Program.of("zoo_curve", *sources_of("zoo_curve")).converted()
pytestmark = [pytest.mark.full, pytest.mark.uses(CURVE)]


class Case(NamedTuple):
    # As in workloads.h. No vector's width divides a vocabulary.
    sizes: str
    # The learning rate, and the largest gap in the loss, in nats. Higher rates make training
    # chaotic, so that any rounding parts the curves.
    sgd: tuple[float, float]
    adamw: tuple[float, float]


CASES = {
    "gpt": Case("2 64 8 16 37", (0.008, 0.01), (2e-4, 0.03)),
    "llama": Case("2 64 8 16 37", (0.005, 0.01), (1e-4, 0.08)),
    "gpt_small": Case("1 64 1 128 37", (0.004, 0.01), (1e-4, 0.05)),
    "policy": Case("64 48", (0.1, 0.01), (1e-3, 0.01)),
    "gpt_by_hand": Case("2 64 8 16 37", (0.008, 0.01), (2e-4, 0.03)),
    # Rounding flips its ReLUs, and its last batch norms have few values.
    "resnet50": Case("1 4 8 64", (0.0005, 0.25), (1e-4, 0.1)),
    "denoiser": Case("2 64 6 8", (0.03, 0.02), (1e-4, 0.02)),
    "vit": Case("2 64 8 32", (0.0002, 0.03), (1e-4, 0.03)),
    # Rounding sends some tokens to other experts.
    "moe": Case("1 64 8 16 37", (0.008, 0.03), (1e-4, 0.06)),
}


def test_every_model_has_a_case():
    assert list(CASES) == list(ZOO)


@every_device
@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize("name", CASES)
def test_the_loss_curve_is_that_of_fp32(lab, name, optimizer, device):
    case = CASES[name]
    rate, largest_gap = getattr(case, optimizer)
    arguments = [optimizer, str(rate), ZOO[name].tiny.model, *case.sizes.split()]
    original = lab.run(CURVE.original, "fp32", *arguments, device=device)
    variables = {"MEZZO_FUSIONS": "always", "MEZZO_LOWER": "all"}
    fused = lab.run(CURVE, "bf16", *arguments, device=device, **variables)

    gaps = [abs(a - b) for a, b in zip(original.history(), fused.history(), strict=True)]
    first, final = fused.history()[0], fused.final()
    print(
        f"\n{device} {name} {optimizer}: the loss falls from {first:.2f} to {final:.2f}; "
        f"largest gap {max(gaps):.5f}, final gap {gaps[-1]:.5f}"
    )
    assert len(gaps) == 200 and all(gap < largest_gap for gap in gaps)
    assert final < 0.9 * first
    assert fused.product_types() == {"BFloat16"}
