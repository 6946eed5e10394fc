"""Converted programs under MEZZO_CONFIG, and the example that is written against the engine."""

import csv
import json
import math
from dataclasses import replace

import pytest
from lab import EXAMPLES, Program, both_16_bit_types, every_device
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_training import MLP, OTHER_EXAMPLES

from scripts.workspace import ROOT

ENGINE = replace(Program.of("engine", ROOT / "examples" / "engine" / "train.cpp"), by_hand=True)
CONVNET = EXAMPLES["convnet"].converted()


def config_of(program):
    return str(ROOT / "examples" / (program.original or program).name / "ds_config.json")


@every_device
@pytest.mark.parametrize("program", [MLP, *OTHER_EXAMPLES], ids=repr)
def test_each_example_trains_under_its_own_config(lab, program, device, tmp_path):
    config = config_of(program)
    if program == CONVNET:
        one_rank = tmp_path / "one_rank.json"
        with open(config) as two_ranks:
            one_rank.write_text(two_ranks.read().replace("128", "64"))
        config = str(one_rank)
    original = lab.run(program.original, device=device)
    converted = lab.run(program, "auto", device=device, MEZZO_CONFIG=config)
    assert converted.product_types() == {"Half"}
    assert converted.final() == pytest.approx(original.final(), rel=0.1)


@pytest.mark.uses(CONVNET)
def test_a_config_for_two_ranks_says_so_before_training(lab):
    result = lab.run(CONVNET, "auto", MEZZO_CONFIG=config_of(CONVNET))
    assert result.returncode != 0 and result.stdout == ""
    assert "ds_config.json:2" in result.stderr and "2 ranks" in result.stderr


@every_device
@pytest.mark.uses(MLP)
def test_persistent_overflow_under_a_config_names_the_parameter(lab, device):
    result = lab.run(MLP, "auto", "huge", device=device, MEZZO_CONFIG=config_of(MLP))
    assert result.returncode != 0
    assert "the gradient of '0.weight' is not finite, and the last 20 steps" in result.stderr
    assert "bf16" in result.stderr


@pytest.mark.uses(MLP)
def test_the_variable_overrides_the_precision_and_the_rest_of_the_file_still_acts(lab, tmp_path):
    config = tmp_path / "ds.json"
    config.write_text(json.dumps({"fp16": {"enabled": True}, "gradient_accumulation_steps": 4}))
    original = lab.run(MLP.original).history()
    converted = lab.run(MLP, "fp32", MEZZO_CONFIG=str(config))
    assert converted.product_types() == {"Float"}
    assert converted.final() > 1.2 * lab.run(MLP.original).final(), "a quarter of the updates"
    assert converted.history()[0] == original[0]


@every_device
@both_16_bit_types
@pytest.mark.uses(ENGINE)
def test_the_engine_example_trains_like_fp32(lab, precision, device):
    exact = lab.run(ENGINE, "fp32", config_of(ENGINE), device=device)
    lowered = lab.run(ENGINE, precision, config_of(ENGINE), device=device)
    assert exact.final() < 0.1 * exact.history()[0]
    assert lowered.final() == pytest.approx(exact.final(), rel=0.2)
    assert len(lowered.product_types() - {"Float"}) == 1


@pytest.mark.uses(ENGINE)
def test_a_new_process_resumes_exactly_and_python_reads_what_it_wrote(lab, tmp_path):
    whole = lab.run(ENGINE, "fp16", config_of(ENGINE))
    first = lab.run(ENGINE, "fp16", config_of(ENGINE), "40", folder=tmp_path)
    second = lab.run(ENGINE, "fp16", config_of(ENGINE), folder=tmp_path)
    assert first.history() + second.history() == whole.history()

    weights = load_file(tmp_path / "run" / "model.safetensors")
    assert weights["block.1.weight"].shape == (32, 16)
    assert {each.dtype.name for each in weights.values()} == {"float32"}
    assert weights["block.0.weight"].mean() == pytest.approx(1, abs=0.3)

    logs = tmp_path / "run" / "logs"
    with open(logs / "Train_Samples_lr.csv") as file:
        rates = {int(row["step"]): float(row["lr"]) for row in csv.DictReader(file)}
    assert list(rates) == [32 * update for update in range(1, 101)]
    assert max(rates.values()) <= 1e-2 and rates[3200] < 1e-4
    events = EventAccumulator(str(logs)).Reload()
    assert {each.step: each.value for each in events.Scalars("Train/Samples/lr")} == pytest.approx(
        rates
    )
    losses = [each.value for each in events.Scalars("Train/Samples/train_loss")]
    assert losses[0] == pytest.approx(sum(whole.history()[:2]) / 2)
    assert math.log2(events.Scalars("Train/Samples/loss_scale")[-1].value).is_integer()
