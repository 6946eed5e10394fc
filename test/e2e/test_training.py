"""Converts programs with the installed mezzo, and trains each beside its original.

The programs are Debug builds and the runtime a Release build.
"""

import functools
import os
import statistics
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from scripts.workspace import ROOT, Workspace, has_gpu, read_figures

PROGRAMS = Path(__file__).parent / "programs"
EXAMPLES = ["convnet", "graph_gru", "image_gpt", "lstm_batch", "mlp_mse"]
SOURCES = {name: [ROOT / "examples" / name / "train.cpp"] for name in EXAMPLES} | {
    "underflow": [PROGRAMS / "underflow.cpp"],
    "trainer": sorted((PROGRAMS / "trainer").iterdir()),
}
TYPE_NAMES = {"fp32": "Float", "fp16": "Half", "bf16": "BFloat16"}

# RecordFunction's layout depends on NDEBUG, and must be LibTorch's.
PROBE = f"""
add_library(probe OBJECT "{PROGRAMS / "product_probe.cpp"}")
target_link_libraries(probe PRIVATE torch)
target_compile_definitions(probe PRIVATE NDEBUG)
"""

needs_gpu = pytest.mark.skipif(not has_gpu(), reason="no NVIDIA GPU")
every_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
every_program = pytest.mark.parametrize("name", SOURCES)


def convert_all(workspace):
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(workspace.convert, SOURCES))


@pytest.fixture(scope="module")
def workspace(mezzo_build):
    workspace = Workspace(mezzo_build / "test" / "e2e" / "training", mezzo_build)
    workspace.add_cmake(PROBE)
    for name, files in SOURCES.items():
        workspace.add(f"{name}_original", files)
        workspace.add(name, files, "mezzo::runtime probe")
    workspace.add("unscaled", SOURCES["underflow"], "mezzo::runtime")
    workspace.configure("-DCMAKE_BUILD_TYPE=Debug", "-DCMAKE_CXX_FLAGS_DEBUG=-O0")
    convert_all(workspace)
    workspace.convert("unscaled", "--fix", "--checks=-mezzo-scale-backward")
    workspace.build()
    return workspace


@functools.cache
def run(program, device, precision="fp32", *arguments):
    environment = {**os.environ, "MEZZO_PRECISION": precision}
    if device == "cpu":
        environment["CUDA_VISIBLE_DEVICES"] = ""
    return subprocess.run(
        [program, *arguments], env=environment, capture_output=True, text=True, check=False
    )


def history(result, figure="loss"):
    assert result.returncode == 0, result.stderr
    return [read_figures(line)[figure] for line in result.stdout.splitlines()]


def final(result, figure="loss"):
    return statistics.mean(history(result, figure)[-20:])


def product_types(result):
    return {line.split()[2] for line in result.stderr.splitlines() if line.startswith("product ")}


@every_device
@every_program
def test_fp32_is_the_original(workspace, name, device):
    original = run(workspace.program(f"{name}_original"), device)
    converted = run(workspace.program(name), device)
    assert product_types(converted) == {"Float"}
    if device == "cpu":
        assert history(original) and converted.stdout == original.stdout
    else:
        # Atomic additions make even two runs of the original differ.
        assert final(converted) == pytest.approx(final(original), rel=0.02)


@every_device
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@every_program
def test_16_bits_train_like_the_original(workspace, name, precision, device):
    original = run(workspace.program(f"{name}_original"), device)
    converted = run(workspace.program(name), device, precision)
    assert final(original) < 0.9 * history(original)[0], "the original must learn"
    assert final(converted) == pytest.approx(final(original), rel=0.1)
    assert product_types(converted) == {TYPE_NAMES[precision]}
    messages = [line for line in converted.stderr.splitlines() if line.startswith("mezzo:")]
    assert len(messages) == 1 and precision in messages[0]


@every_device
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_gradient_norms_are_true(workspace, precision, device):
    original = run(workspace.program("trainer_original"), device)
    converted = run(workspace.program("trainer"), device, precision)
    assert final(converted, "norm") == pytest.approx(final(original, "norm"), rel=0.05)


@every_device
def test_without_the_loss_scale_the_gradients_underflow(workspace, device):
    unscaled = run(workspace.program("unscaled"), device, "fp16")
    assert final(unscaled) > 2 * final(run(workspace.program("underflow"), device, "fp16"))
    assert "with no loss scale" in unscaled.stderr


@every_device
def test_persistent_overflow_names_the_parameter(workspace, device):
    result = run(workspace.program("mlp_mse"), device, "fp16", "huge")
    assert result.returncode != 0
    assert "the gradient of '0.weight' overflows at the lowest loss scale" in result.stderr
    assert "MEZZO_PRECISION=bf16" in result.stderr
    assert run(workspace.program("mlp_mse"), device, "bf16", "huge").returncode == 0


def test_a_bad_precision_is_refused_before_training(workspace):
    result = run(workspace.program("mlp_mse"), "cpu", "half")
    assert result.returncode != 0 and result.stdout == ""
    assert "auto, fp32, fp16 and bf16" in result.stderr


def test_a_second_fix_changes_nothing(workspace):
    files = [workspace.folder / name / file.name for name in SOURCES for file in SOURCES[name]]
    before = [file.read_bytes() for file in files]
    for result in convert_all(workspace):
        assert "nothing more was converted" in result.stderr
    assert [file.read_bytes() for file in files] == before
