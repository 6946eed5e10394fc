"""With the real LibTorch and runtime, a build's conversion trains."""

import json
import os
import shutil

import pytest
from projects import Project, compiler_path, nvcc, run, snippet, tool

pytestmark = pytest.mark.full

FILES = {
    "model/model.h": """\
#pragma once
#include <torch/torch.h>
struct Model : torch::nn::Module {
  torch::nn::Linear layer = register_module("layer", torch::nn::Linear(8, 1));
  torch::Tensor forward(const torch::Tensor& x) { return layer(x); }
};
inline torch::Tensor loss_of(Model& model, const torch::Tensor& x) {
  return torch::mse_loss(model.forward(x), x.sum(1, true));
}
double update(Model& model, torch::optim::Optimizer& optimizer);
""",
    "model/update.cpp": """\
#include "model.h"
double update(Model& model, torch::optim::Optimizer& optimizer) {
  optimizer.zero_grad();
  auto loss = loss_of(model, torch::randn({32, 8}));
  loss.backward();
  optimizer.step();
  return loss.item<double>();
}
""",
    "train.cpp": """\
#include "model/model.h"
int main() {
  torch::manual_seed(0);
  Model model;
  torch::optim::SGD optimizer(model.parameters(), 0.05);
  for (int step = 0; step < 60; ++step) std::printf("%.9g\\n", update(model, optimizer));
}
""",
}
CMAKE = """
add_library(model STATIC model/update.cpp)
target_link_libraries(model PUBLIC torch)
target_precompile_headers(model PRIVATE <torch/torch.h>)
foreach(name train original)
  add_executable(${name} train.cpp)
  target_link_libraries(${name} PRIVATE model)
  target_precompile_headers(${name} REUSE_FROM model)
endforeach()
mezzo_enable(train)
"""


def losses_of(program, precision):
    variables = {"MEZZO_PRECISION": precision, "MEZZO_LOWER": "all"}
    printed = run(program, env=os.environ | variables).splitlines()
    return [float(line) for line in printed if not line.startswith("mezzo")]


def assert_trains_in_16_bits(program):
    exact = losses_of(program, "fp32")
    for precision in ["bf16", "fp16"]:
        losses = losses_of(program, precision)
        assert losses[0] != exact[0]
        assert losses[0] == pytest.approx(exact[0], rel=0.02)
        assert losses[-1] < losses[0] / 1000


def test_with_cmake(tmp_path, mezzo_build):
    options = ["-GNinja", f"-DCMAKE_CXX_COMPILER={compiler_path('gcc')}"]
    project = Project(tmp_path, [*options, f"-Dmezzo_DIR={mezzo_build}", "-Wno-dev"])
    project.configure(CMAKE, FILES)
    project.rebuild()
    original = losses_of(project.binary / "original", "bf16")
    assert losses_of(project.binary / "train", "fp32") == original
    assert_trains_in_16_bits(project.binary / "train")


def profile_of(project, mezzo_build, **variables):
    """The place of each op in bf16, and the profile's notes."""
    audit = [mezzo_build / "bin" / "mezzo-audit", "--steps=4", "--types=bf16", "--json=audit.json"]
    variables = os.environ | {"MEZZO_LOWER": "all", **variables}
    run(*audit, project.binary / "train", cwd=project.source, env=variables)
    profile = json.loads((project.source / "audit.json").read_text())["types"]["bf16"]["profile"]
    return {(each["op"], each["place"]) for each in profile["ops"]}, " ".join(profile["notes"])


@pytest.mark.parametrize(("compiler", "flags"), [("g++", "-g1"), ("clang++", "-O2 -g")])
def test_a_profile_has_the_lines_of_the_original_files(tmp_path, mezzo_build, compiler, flags):
    options = [f"-DCMAKE_CXX_COMPILER={shutil.which(compiler)}", f"-DCMAKE_CXX_FLAGS={flags}"]
    project = Project(tmp_path, ["-GNinja", *options, f"-Dmezzo_DIR={mezzo_build}", "-Wno-dev"])
    project.configure(CMAKE.replace("train original", "train"), FILES)
    project.build()
    expected = {
        ("addmm", "model/model.h:5"),
        ("mse_loss", "model/model.h:8"),
        ("randn", "model/update.cpp:4"),
        (None, "model/update.cpp:5"),
        (None, "model/update.cpp:6"),
        ("item", "model/update.cpp:7"),
    }
    ops, notes = profile_of(project, mezzo_build)
    assert ops >= expected and not notes

    # GNU's addr2line may fail to read what Clang has inlined, and the audit must then say so.
    (tmp_path / "addr2line").symlink_to(shutil.which("addr2line"))
    ops, notes = profile_of(project, mezzo_build, PATH=str(tmp_path))
    assert (ops >= expected and not notes) or (compiler == "clang++" and "llvm-addr2line" in notes)


def test_with_the_manuals_makefile(tmp_path, mezzo_build, monkeypatch):
    project = Project(tmp_path)
    project.write({"Makefile": snippet("make").replace("-O2", "-O0"), **FILES})
    monkeypatch.setenv("PKG_CONFIG_PATH", str(mezzo_build / "lib" / "pkgconfig"))
    monkeypatch.setenv("PATH", f"{mezzo_build}/bin:{os.environ['PATH']}:{tool('make').parent}")
    run(tool("make"), "-j2", f"CXX={compiler_path('gcc')}", cwd=project.source)
    assert_trains_in_16_bits(project.source / "train")


# Model's layer feeds a custom function that reads raw memory, and the update is in the same file.
CUDA_UPDATE = """\
#include "model.h"
using torch::Tensor;
__global__ void double_all(const float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }
static Tensor doubled(Tensor given) {
  given = given.contiguous();
  Tensor result = torch::empty_like(given);
  const float* from = given.data_ptr<float>();
  float* to = result.data_ptr<float>();
  if (given.is_cuda()) {
    double_all<<<1, given.numel()>>>(from, to);
  } else {
    for (int64_t i = 0; i < given.numel(); ++i) to[i] = 2 * from[i];
  }
  return result;
}
struct Double : torch::autograd::Function<Double> {
  static Tensor forward(torch::autograd::AutogradContext*, const Tensor& x) { return doubled(x); }
  static std::vector<Tensor> backward(torch::autograd::AutogradContext*, std::vector<Tensor> g) {
    return {doubled(g[0])};
  }
};
struct Outer : torch::nn::Module {
  Tensor forward(Model& model, const Tensor& x) {
    const Tensor h = model.forward(x);
    return Double::apply(model.forward(x)) + doubled(h.detach()) - 2 * h.detach() - h;
  }
};
double update(Model& model, torch::optim::Optimizer& optimizer) {
  optimizer.zero_grad();
  const Tensor x = torch::randn({32, 8});
  auto loss = torch::mse_loss(Outer().forward(model, x), x.sum(1, true));
  loss.backward();
  optimizer.step();
  return loss.item<double>();
}
"""
CUDA_CMAKE = """
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
set(CMAKE_CUDA_ARCHITECTURES 80)
enable_language(CUDA)
add_library(model STATIC model/update.cu)
target_link_libraries(model PUBLIC torch)
foreach(name train original)
  add_executable(${name} train.cpp)
  target_link_libraries(${name} PRIVATE model)
endforeach()
mezzo_enable(train)
"""


def test_with_a_custom_function_and_the_update_in_a_cuda_source(tmp_path, mezzo_build):
    compilers = [f"-DCMAKE_{each}_COMPILER={compiler_path('gcc')}" for each in ["CXX", "CUDA_HOST"]]
    options = ["-GNinja", *compilers, f"-DCMAKE_CUDA_COMPILER={nvcc()}"]
    project = Project(tmp_path, [*options, f"-Dmezzo_DIR={mezzo_build}", "-Wno-dev"])
    project.configure(CUDA_CMAKE, {**FILES, "model/update.cu": CUDA_UPDATE})
    assert "no model call was left in fp32" in project.build()
    original = losses_of(project.binary / "original", "bf16")
    assert losses_of(project.binary / "train", "fp32") == original
    assert_trains_in_16_bits(project.binary / "train")
