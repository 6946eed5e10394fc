"""How near the converted GPT comes to the limits of the device, which limits.cpp measures."""

from collections.abc import Sequence

from contest import Contender, show_table, spread_cells

VOCABULARY = 50304
POSITIONS = 1024

# Bytes a parameter, all in fp32. AdamW reads the weight, the gradient and two moments, and writes
# all but the gradient.
READ, WRITE, REWRITE, ADAMW = 4, 4, 8, 28
LEAST_BYTES = READ + ADAMW


def bytes_moved(precision: str) -> int:
    """Backward's last pass unscales, or with no scale only looks for overflow. One pass reads for
    the norm, and the update also stores the clipped gradient."""
    return (REWRITE if precision == "fp16" else READ) + READ + ADAMW + WRITE


def parameter_count(shape: Sequence[int]) -> int:
    layers, width = shape[:2]
    return layers * (12 * width**2 + 13 * width) + (VOCABULARY + POSITIONS + 2) * width


def product_operations(shape: Sequence[int]) -> int:
    """Two for each multiply-add, in forward and twice more in backward. Attention counts for its
    causal half, and nothing that is computed again counts twice."""
    layers, width, batch, length = shape
    for_a_token = layers * (12 * width**2 + length * width) + VOCABULARY * width
    return 6 * batch * length * for_a_token


def show(
    ours: Contender, device: Contender, shape: Sequence[int], precision: str, has_target: bool
) -> None:
    def cells(amount: int, time: str, limit: str) -> list[str]:
        rates = [1e3 * amount / figures[time] for figures in ours.rounds]
        shares = [rate / figures[limit] for rate, figures in zip(rates, device.rounds, strict=True)]
        ours_and_limit = [1e3 * amount / ours.median(time), device.median(limit)]
        return [*(f"{rate / 1e9:.1f}" for rate in ours_and_limit), *spread_cells(shares, ".0%")]

    def update_cells(size: int) -> list[str]:
        return cells(size * parameter_count(shape), "update_ms", "bytes_per_second")

    moved = bytes_moved(precision)
    products = cells(product_operations(shape), "step_ms", "flops")
    show_table(
        [
            ["against the device's limit", "mezzo", "limit", "share", "range", "target"],
            [
                f"update, GB/s at the {moved} bytes a parameter that it moves",
                *update_cells(moved),
                "85%" if has_target else "-",
            ],
            [f"the same at the {LEAST_BYTES} that any must", *update_cells(LEAST_BYTES), "-"],
            ["step's matrix products, GFLOP/s", *products, "-"],
        ]
    )
