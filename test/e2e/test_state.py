"""A config, a rank count or a resume leaves the meaning of programs/state.cpp alone."""

import json

import numpy as np
import pytest
from lab import PROGRAMS, Program

ORIGINAL = Program.of("state", PROGRAMS / "state.cpp")
STATE = ORIGINAL.converted("parallel", "--checks=mezzo-data-parallel")
pytestmark = [pytest.mark.full, pytest.mark.uses(STATE)]
LAYOUTS = [
    (2, {"stage": 2}),
    (2, {"stage": 3, "stage3_param_persistence_threshold": 0}),
    (1, {"stage": 2, "offload_optimizer": {"device": "cpu"}}),
]
each_layout = pytest.mark.parametrize(("ranks", "zero"), LAYOUTS, ids=str)


@pytest.fixture
def run(lab, tmp_path):
    def run_converted(*arguments, ranks=1, config=None, options=(), **variables):
        if config:
            (tmp_path / "config.json").write_text(json.dumps(config))
            variables["MEZZO_CONFIG"] = "config.json"
        launcher = (*lab.on_ranks(ranks), *options) if ranks > 1 else ()
        return lab.run(STATE, "bf16", *arguments, folder=tmp_path, launcher=launcher, **variables)

    return run_converted


@each_layout
def test_a_lora_merge_adds_the_trained_change(run, ranks, zero):
    merged = run("lora_merge", ranks=ranks, config={"zero_optimization": zero})
    assert merged.final("error") < 0.01


@each_layout
def test_a_momentum_encoder_follows(lab, run, ranks, zero):
    converted = run("momentum_encoder", ranks=ranks, config={"zero_optimization": zero})
    original = lab.run(ORIGINAL, "fp32", "momentum_encoder")
    assert converted.final() == pytest.approx(original.final(), rel=0.05)


@each_layout
def test_a_pointer_gives_the_whole_fp32_weights(lab, run, ranks, zero, tmp_path):
    converted = run("export_by_pointer", ranks=ranks, config={"zero_optimization": zero})
    assert converted.returncode == 0, converted.stderr
    (tmp_path / "original").mkdir()
    lab.run(ORIGINAL, "fp32", "export_by_pointer", folder=tmp_path / "original")
    actual = np.fromfile(tmp_path / "weights.bin", np.float32)
    assert actual == pytest.approx(
        np.fromfile(tmp_path / "original" / "weights.bin", np.float32), abs=1e-3
    )
    assert (actual.view(np.uint32) & 0xFFFF).all(), "they are not rounded"


# Codebooks that drift apart double the loss. The ranks' mean in place of their total count lets the
# codes leave their first values too slowly, which adds a fifth on four ranks.
@pytest.mark.parametrize("ranks", [2, 4])
def test_ranks_learn_one_codebook(lab, run, ranks):
    original = lab.run(ORIGINAL, "fp32", "ema_codebook", "64")
    converted = run("ema_codebook", str(64 // ranks), ranks=ranks)
    assert converted.final() == pytest.approx(original.final(), rel=0.1)


def test_each_rank_draws_its_own_noise(run):
    lines = run("noise", ranks=2, options=("--all-stdout",)).stdout.splitlines()
    sums = [line.split()[-1] for line in lines]
    assert len(set(sums)) == len(sums) == 80


def test_a_resumed_run_is_the_unbroken_one(run, tmp_path):
    schedule = {"warmup_num_steps": 10, "warmup_max_lr": 0.1, "total_num_steps": 40}
    config = {"scheduler": {"type": "WarmupDecayLR", "params": schedule}}
    whole = run("resume", "40", config=config).history()
    (tmp_path / "net.pt").unlink()
    first = run("resume", "25", config=config).history()
    assert first + run("resume", "40", "again", config=config).history() == whole


@pytest.mark.parametrize(("fits_bf16", "most"), [("0", 1.1), ("1", 0.6)])
def test_frozen_weights_take_no_more_memory(lab, run, fits_bf16, most):
    original = lab.run(ORIGINAL, "fp32", "frozen", fits_bf16).final_figures()
    converted = run("frozen", fits_bf16, MEZZO_LOWER="auto").final_figures()
    assert converted["loss"] == pytest.approx(original["loss"], rel=0.01)
    assert converted["held"] < most * original["held"]
    assert converted["peak"] < 1.1 * original["peak"]
