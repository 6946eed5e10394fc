"""The examples on two ranks, with the installed launcher and runtime."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from lab import PROGRAMS, Program, needs_gpu
from safetensors.numpy import load_file
from test_configs import CONVNET, ENGINE, config_of
from test_training import MLP, OTHER_EXAMPLES

# Two ranks may have to share one GPU, which is slow.
every_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=[needs_gpu, pytest.mark.full])]
)
CONVERTED = [
    program if program == CONVNET else pytest.param(program, marks=pytest.mark.full)
    for program in [MLP, *OTHER_EXAMPLES]
]
EPOCHS = Program.of("epochs", PROGRAMS / "epochs.cpp")
PARALLEL_EPOCHS = EPOCHS.converted("parallel", "--checks=mezzo-data-parallel")
PLAIN_EPOCHS = EPOCHS.converted()


def check_that_it_trains_like_its_original(lab, program, launcher, device="cpu"):
    original = lab.run(program.original, device=device)
    converted = lab.run(
        program, "auto", device=device, launcher=launcher, MEZZO_CONFIG=config_of(program)
    )
    assert converted.final() == pytest.approx(original.final(), rel=0.1)
    assert converted.product_types() == {"Half"}
    # Each seeds its generator with a constant.
    assert converted.stderr.count("identical batches") == 1
    assert len(converted.history()) == len(original.history()), "one rank's stdout"


@every_device
@pytest.mark.parametrize("program", CONVERTED, ids=repr)
def test_each_example_trains_on_two_ranks_under_its_own_config(lab, program, device):
    check_that_it_trains_like_its_original(lab, program, lab.on_ranks(2), device)


@pytest.mark.full
@pytest.mark.uses(PARALLEL_EPOCHS)
@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_ranks_print_what_one_process_with_their_batches_would(lab, ranks, tmp_path):
    original = lab.run(EPOCHS, "fp32", "24")
    converted = lab.run(
        PARALLEL_EPOCHS, "fp32", str(24 // ranks), folder=tmp_path, launcher=lab.on_ranks(ranks)
    )
    error = 1e-5 if ranks > 1 else 0
    assert converted.rows() == [pytest.approx(row, rel=error, abs=0) for row in original.rows()]
    assert sorted(file.name for file in (tmp_path / "run").iterdir()) == ["log", "model.pt"]
    lab.check_that_a_second_fix_changes_nothing(PARALLEL_EPOCHS)


@pytest.mark.full
@pytest.mark.uses(PLAIN_EPOCHS)
def test_a_save_and_then_a_rename_need_no_optional_check(lab, tmp_path):
    result = lab.run(PLAIN_EPOCHS, "fp32", "24", folder=tmp_path, launcher=lab.on_ranks(2))
    assert len(result.rows()) == 3
    assert sorted(file.name for file in (tmp_path / "run").iterdir()) == ["log", "model.pt"]


@pytest.mark.skipif(shutil.which("mpirun") is None, reason="no MPI")
@pytest.mark.uses(CONVNET)
def test_an_example_trains_under_mpirun(lab):
    # mpirun would mix the lines of the two ranks.
    first_rank_prints = '[ "${PMI_RANK:-$OMPI_COMM_WORLD_RANK}" = 0 ] || exec >/dev/null; exec "$0"'
    launcher = ("mpirun", "-n", "2", "sh", "-c", first_rank_prints)
    check_that_it_trains_like_its_original(lab, CONVNET, launcher)


@pytest.fixture(params=[3, *(pytest.param(stage, marks=pytest.mark.full) for stage in range(3))])
def engine_config(request, tmp_path):
    config = json.loads(Path(config_of(ENGINE)).read_text())
    config["zero_optimization"] = {
        "stage": request.param,
        "stage3_param_persistence_threshold": 0,
        "stage3_max_reuse_distance": 0,
    }
    path = tmp_path / "ds_config.json"
    path.write_text(json.dumps(config))
    return str(path)


@every_device
@pytest.mark.uses(ENGINE)
def test_the_engine_example_trains_on_two_ranks(lab, engine_config, device, tmp_path):
    result = lab.run(
        ENGINE, "bf16", engine_config, device=device, folder=tmp_path, launcher=lab.on_ranks(2)
    )
    assert result.final() < 0.1 * result.history()[0]
    assert "identical batches" not in result.stderr

    weights = load_file(tmp_path / "run" / "model.safetensors")
    assert weights["block.1.weight"].shape == (32, 16)
    assert {each.dtype.name for each in weights.values()} == {"float32"}
    with open(tmp_path / "run" / "logs" / "Train_Samples_lr.csv") as file:
        samples = [int(row["step"]) for row in csv.DictReader(file)]
    assert samples == [64 * update for update in range(1, 101)]


@pytest.mark.full
@pytest.mark.uses(ENGINE)
def test_the_engine_example_resumes_exactly_on_two_ranks(lab, engine_config, tmp_path):
    two = lab.on_ranks(2)
    whole = lab.run(ENGINE, "fp16", engine_config, launcher=two)
    first = lab.run(ENGINE, "fp16", engine_config, "40", folder=tmp_path, launcher=two)
    second = lab.run(ENGINE, "fp16", engine_config, folder=tmp_path, launcher=two)
    assert first.history() + second.history() == whole.history()
