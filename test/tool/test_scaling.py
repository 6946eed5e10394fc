"""Time and memory grow linearly with a project, up to 500 files and 20,000 lines.

Time is the tool's own CPU time, which other load hardly moves. The bounds lie halfway, by ratio,
between linear and quadratic growth.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

GROWTH = 10
BOUND = GROWTH**1.5

LOOP = "  net(x).sum().backward();\n  optimizer.step();\n"
PARAMETERS = "(Net net, optim::SGD& optimizer, Tensor x)"


def main_calling(names):
    calls = "".join(f"  {name}(net, optimizer, Tensor());\n" for name in names)
    setup = "  Net net;\n  optim::SGD optimizer(net->parameters(), 0.1);\n"
    return f"int main() {{\n{setup}{calls}}}\n"


def one_program(count):
    """Each source calls the next, through a header of its own."""
    files = {"main.cpp": '#include "part0.h"\n' + main_calling(["part0"])}
    for i in range(count):
        has_next = i + 1 < count
        include = f'#include "part{i + 1}.h"\n' * has_next
        call = f"  part{i + 1}(net, optimizer, x);\n" * has_next
        files[f"part{i}.h"] = f"#include <net.h>\nvoid part{i}{PARAMETERS};\n"
        files[f"part{i}.cpp"] = (
            f'#include "part{i}.h"\n{include}void part{i}{PARAMETERS} {{\n{LOOP}{call}}}\n'
        )
    return files


def many_programs(count):
    """They share their training code, and each defines the same function."""
    files = {"fit.h": f"#include <net.h>\ninline void fit{PARAMETERS} {{\n{LOOP}}}\n"}
    files["fit.h"] += f"void own{PARAMETERS};\n"
    for i in range(count // 2):
        files[f"p{i}/main.cpp"] = '#include "../fit.h"\n' + main_calling(["fit", "own"])
        files[f"p{i}/own.cpp"] = f'#include "../fit.h"\nvoid own{PARAMETERS} {{\n{LOOP}}}\n'
    return files


def many_functions(lines):
    names = [f"part{i}" for i in range(lines // 5)]
    functions = "".join(f"void {name}{PARAMETERS} {{\n{LOOP}}}\n" for name in names)
    return {"main.cpp": f"#include <net.h>\n{functions}{main_calling(names)}"}


def one_function(lines):
    function = f"void train{PARAMETERS} {{\n{LOOP * (lines // 2)}}}\n"
    return {"main.cpp": f"#include <net.h>\n{function}{main_calling(['train'])}"}


def one_expression(terms):
    loss = " + ".join(["net(x).sum()"] * terms)
    function = f"void train{PARAMETERS} {{\n  ({loss}).backward();\n  optimizer.step();\n}}\n"
    return {"main.cpp": f"#include <net.h>\n{function}{main_calling(['train'])}"}


def cost_of(tidy, flags, folder, files, is_whole):
    """CPU seconds and peak kilobytes to convert the files, or to export from one source."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    sources = [name for name in files if name.endswith(".cpp")]
    entries = [
        {"directory": str(folder), "file": name, "arguments": ["c++", *flags, "-c", name]}
        for name in sources
    ]
    (folder / "compile_commands.json").write_text(json.dumps(entries))

    arguments = ["--fix", *sources] if is_whole else ["--export-fixes=fixes.yaml", sources[0]]
    with open(folder / "log", "w") as log:
        process = subprocess.Popen([*tidy, *arguments], cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    output = (folder / "log").read_text()
    assert status == 0, output[-2000:]
    steps = sum(text.count("optimizer.step()") for text in files.values())
    assert f"  {steps} optimizer step" in output
    assert output.count("Processing file") <= len(sources)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss


@pytest.mark.parametrize(
    ("shape", "size", "is_whole"),
    [
        (one_program, 500, True),
        (one_program, 500, False),
        (many_programs, 500, True),
        (many_programs, 500, False),
        (many_functions, 20_000, True),
        (one_function, 20_000, True),
        (one_expression, 1000, True),
    ],
)
def test_growth_is_linear(tidy, flags, shape, size, is_whole):
    small = cost_of(tidy, flags, Path("small").resolve(), shape(size // GROWTH), is_whole)
    large = cost_of(tidy, flags, Path("large").resolve(), shape(size), is_whole)
    time, memory = large[0] / small[0], large[1] / small[1]
    print(
        f"\n{shape.__name__} of {size}: {large[0]:.1f} s and {large[1] // 1024} MB, "
        f"{time:.1f} and {memory:.1f} times those of a tenth of it"
    )
    assert time < BOUND
    assert memory < GROWTH
