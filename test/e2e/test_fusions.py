"""With every fusion on, a converted GPT's loss follows its original's for 200 steps.

To see the gaps:

    ./dev run python -m pytest test/e2e/test_fusions.py --mezzo-build=build -qs
"""

import pytest
from lab import TYPE_NAMES, Program, both_16_bit_types, every_device

from scripts.workspace import ROOT

BENCH = ROOT / "test" / "bench"
GPT = Program.of("gpt_curve", BENCH / "gpt_curve.cpp", BENCH / "gpt.h").converted()
# Layers, width, batch, length and vocabulary. No vector's width divides a vocabulary.
SMALL = ["2", "128", "8", "24", "211"]
# For fp16, which most CPUs emulate.
TINY = ["1", "64", "4", "8", "37"]
# Of the loss, in nats.
LARGEST_GAP = {"bf16": 0.015, "fp16": 0.003}


@every_device
@both_16_bit_types
@pytest.mark.parametrize("optimizer", ["sgd", pytest.param("adamw", marks=pytest.mark.full)])
@pytest.mark.parametrize(
    "logits_mib",
    [pytest.param("1024", id="stored"), pytest.param("0", id="recomputed", marks=pytest.mark.full)],
)
@pytest.mark.uses(GPT)
def test_the_loss_curve_is_that_of_fp32(lab, logits_mib, optimizer, precision, device):
    arguments = [optimizer, *(TINY if (device, precision) == ("cpu", "fp16") else SMALL)]
    original = lab.run(GPT.original, "fp32", *arguments, device=device)
    fusions = {"MEZZO_FUSIONS": "always", "MEZZO_MAX_LOGITS_MIB": logits_mib}
    fused = lab.run(GPT, precision, *arguments, device=device, **fusions)

    gaps = [abs(a - b) for a, b in zip(original.history(), fused.history(), strict=True)]
    first, final = fused.history()[0], fused.final()
    print(
        f"\n{device} {precision} {optimizer} MEZZO_MAX_LOGITS_MIB={logits_mib}: the loss falls "
        f"from {first:.2f} to {final:.2f}; largest gap {max(gaps):.5f}, final gap {gaps[-1]:.5f}"
    )
    assert len(gaps) == 200 and all(gap < LARGEST_GAP[precision] for gap in gaps)
    assert final < 0.5 * first
    unfused = lab.run(GPT, precision, *arguments, device=device, MEZZO_FUSIONS="none")
    assert unfused.history() != fused.history()
    assert fused.product_types() == {TYPE_NAMES[precision]}
