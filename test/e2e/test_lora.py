"""examples/lora, with the commands of docs/fine-tuning.md. It downloads the model."""

import re
import subprocess
from dataclasses import replace

import pytest
from lab import Program

from scripts.environments import program_in
from scripts.workspace import ROOT

EXAMPLE = ROOT / "examples" / "lora"
SOURCES = Program.of("lora", EXAMPLE / "train.cpp", EXAMPLE / "llama.h")
LORA = replace(SOURCES, by_hand=True).converted("parallel", "--checks=mezzo-data-parallel")


def run_script(name, folder):
    python = program_in(ROOT / "test" / "e2e" / "transformers-environment.yml", "python")
    result = subprocess.run(
        [python, EXAMPLE / name, folder], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.full
@pytest.mark.uses(LORA)
def test_a_fine_tune_on_two_ranks_has_the_same_logits_in_transformers(lab, tmp_path):
    run_script("prepare.py", tmp_path)
    run = lab.run(
        LORA,
        "auto",
        str(tmp_path),
        "15",
        launcher=lab.on_ranks(2),
        MEZZO_CONFIG=str(EXAMPLE / "ds_config.json"),
        MEZZO_LOWER="auto",
        MEZZO_EVAL_PRECISION="fp32",
    )
    losses = run.history()
    assert len(losses) == 15, "each rank has two of the four conversations"
    assert losses[-1] < losses[0] / 4
    report = run_script("compare.py", tmp_path)
    assert float(re.search(r"logits: (\S+)", report)[1]) < 2e-3
    assert "answer: It is painted green and white." in report
