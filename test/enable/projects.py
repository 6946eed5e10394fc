"""A user's project in a temporary folder, and the programs that the tests put into it."""

import re
import shutil
import subprocess
from pathlib import Path

from scripts.environments import program_in
from scripts.workspace import ROOT

GENERATORS = {"ninja": "Ninja", "make": "Unix Makefiles", "multi": "Ninja Multi-Config"}

# What the stand-in prints for one training step.
ORIGINAL = ["forward", "backward", "step"]
CONVERTED = ["mezzo::autocast", "forward", "mezzo::backward", "mezzo::step"]

PROLOGUE = """\
cmake_minimum_required(VERSION 3.25)
project(user LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 17)
add_compile_options(-Wall -Wextra -Wpedantic -Werror)
"""
FIND = "find_package(Torch REQUIRED)\nfind_package(mezzo REQUIRED)\n"

TRAIN = """\
#include <net.h>
int main() {
  Net net;
  optim::SGD optimizer(net->parameters(), 0.1);
  net(Tensor()).sum().backward();
  optimizer.step();
}
"""
ONE_PROGRAM = """
add_executable(train train.cpp)
target_link_libraries(train PRIVATE torch)
mezzo_enable(train)
"""

# A step that is spread over a program, a header and a library.
MAIN = """\
#include "model/fit.h"
int main() {
  Net net;
  optim::SGD optimizer(net->parameters(), 0.1);
  fit(net);
  update(optimizer);
}
"""
LIBRARY = {
    "model/CMakeLists.txt": """
add_library(model STATIC update.cpp plain.cpp)
target_include_directories(model PUBLIC include)
target_link_libraries(model PUBLIC torch)
""",
    "model/include/model/types.h": "#pragma once\n#include <net.h>\n",
    "model/include/model/fit.h": """\
#pragma once
#include "types.h"
#include <model/update.h>
inline void fit(Net& net) { net(Tensor()).sum().backward(); }
""",
    "model/include/model/update.h": """\
#pragma once
#include "../model/types.h"
void update(optim::Optimizer& optimizer);
""",
    "model/update.cpp": """\
#include "model/update.h"
void update(optim::Optimizer& optimizer) { optimizer.step(); }
""",
    "model/plain.cpp": "int plain() { return 1; }\n",
}
WITH_LIBRARY = """
add_subdirectory(model)
add_executable(train main.cpp)
target_link_libraries(train PRIVATE model)
mezzo_enable(train)
"""

LOGGER = """\
#!/bin/sh
for word; do
  [ "$before" = -c ] && basename "$word" >> "$0.log"
  before=$word
done
exec "$@"
"""


def tool(name):
    return program_in(ROOT / "test" / "tools-environment.yml", name)


def nvcc():
    return program_in(Path(__file__).with_name("cuda-environment.yml"), "nvcc")


def snippet(language):
    """The manual's example in that language."""
    page = (ROOT / "docs" / "build-systems.md").read_text()
    return page.split(f"```{language}\n")[1].split("```")[0]


def compiler_path(name):
    return shutil.which("g++") if name == "gcc" else tool("clang++")


def run(*command, fails=False, **options):
    """Returns all that the command printed."""
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False, **options
    )
    output = result.stdout.decode(errors="replace")
    assert (result.returncode != 0) == fails, output
    return output


def install_standin(tidy, tmp_path_factory, *more_options):
    """A prefix with mezzo's tool and CMake files, and a LibTorch and runtime that only print."""
    build, prefix = tmp_path_factory.mktemp("standin"), tmp_path_factory.mktemp("prefix")
    configure = ["cmake", "-S", Path(__file__).parent / "standin", "-B", build, "-GNinja"]
    options = [f"-DTIDY={tidy}", f"-DMODULES={ROOT / 'cmake'}", f"-DCMAKE_INSTALL_PREFIX={prefix}"]
    run(*configure, *options, *more_options)
    run("ninja", "-C", build, "install")
    return prefix


class Project:
    def __init__(self, folder, options=()):
        self.source = folder / "my project"
        self.binary = folder / "my build"
        self.launcher = folder / "launcher"
        self.launcher.write_text(LOGGER)
        self.launcher.chmod(0o755)
        self._options = [*options, f"-DCMAKE_CXX_COMPILER_LAUNCHER={self.launcher}"]

    def write(self, files):
        for name, text in files.items():
            (self.source / name).parent.mkdir(parents=True, exist_ok=True)
            (self.source / name).write_bytes(text.encode())

    def edit(self, name, old="", new="// An edit.\n"):
        text = (self.source / name).read_text()
        assert old in text
        self.write({name: text.replace(old, new, 1)})

    def files(self):
        found = (path for path in self.source.rglob("*") if path.is_file())
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in found}

    def configure(self, cmake, files, *options, find=FIND, fails=False):
        self.write({"CMakeLists.txt": PROLOGUE + find + cmake, **files})
        command = ["cmake", "-S", self.source, "-B", self.binary, *self._options, *options]
        output = run(*command, fails=fails)
        assert fails or not re.search("CMake Warning.*(Mezzo|CMakeLists)", output), output
        return " ".join(output.split())

    def build(self, *arguments, fails=False):
        Path(f"{self.launcher}.log").write_text("")
        return run("cmake", "--build", self.binary, "-j2", *arguments, fails=fails)

    def compiled(self):
        """The sources that the last build gave to the compiler, through the project's launcher."""
        return sorted(Path(f"{self.launcher}.log").read_text().split())

    def rebuild(self):
        """Returns what was compiled. A second build must then have nothing to do."""
        self.build()
        compiled = self.compiled()
        output = self.build()
        assert not any(word in output for word in ["Converting", "Building", "Linking"]), output
        return compiled

    def run(self, program="train"):
        return run(self.binary / program).splitlines()
