"""Compilers, debuggers and the program itself see the original files and lines."""

import re

import pytest
from projects import CONVERTED, LIBRARY, MAIN, ONE_PROGRAM, TRAIN, WITH_LIBRARY, run, tool

# HERE marks a line that prints its own place. The edits add lines, and take some away.
PLACES = """\
#include <stdio.h>
#define HERE printf("%s:%d\\n", __FILE__, __LINE__);
#include <net.h>
#include "shared.h"
int main() {
  HERE
  Net net;
  optim::SGD optimizer(net->parameters(), 0.1);  // The model is attached after this.
  HERE
  net(Tensor())
      .sum()
      .backward(
      ); HERE
  const char* text = R"(
#include "shared.h"
#endif
)"; HERE
  optimizer.step(); HERE
  shared();
  other();
  return text[1] != '#' || text[11] != 's' || text[21] != '#' || text[28] != 0;
}
"""
SHARED = """\
inline void learn(Net& net, optim::SGD& optimizer) {
  net(Tensor()).sum().backward();
  optimizer.step();
}
#ifdef WITH_OTHER
void other() {
  Net net;
  optim::SGD optimizer(net->parameters(), 0.1);
  learn(net, optimizer);
}
#else
void other();
void shared() { HERE }
#endif
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["lf", "crlf-and-bom"])
def test_every_line_keeps_its_number(any_project, newline):
    project = any_project
    other = '#include <net.h>\n#define WITH_OTHER\n#include "shared.h"\n'
    files = {"train.cpp": PLACES, "shared.h": SHARED, "other.cpp": other}
    mark = "" if newline == "\n" else "\ufeff"
    project.configure(
        ONE_PROGRAM + "target_sources(train PRIVATE other.cpp)",
        {name: mark + text.replace("\n", newline) for name, text in files.items()},
    )
    project.build()
    expected = [
        f"{project.source / name}:{number}"
        for name, text in files.items()
        for number, line in enumerate(text.splitlines(), 1)
        if "HERE" in line and "#define" not in line
    ]
    printed = project.run()
    assert [line for line in printed if "/" in line] == expected
    assert [line for line in printed if "/" not in line] == CONVERTED * 2


@pytest.mark.full
def test_a_source_keeps_its_own_line_directives(project):
    source = TRAIN.replace("int main", '#line 100 "grammar.y"\nint main')
    source = source.replace("step();", 'step();\n  printf("%s:%d\\n", __FILE__, __LINE__);')
    project.configure(ONE_PROGRAM, {"train.cpp": "#include <stdio.h>\n" + source})
    project.build()
    assert project.run() == [*CONVERTED, "grammar.y:105"]


@pytest.mark.full
def test_a_debugger_stops_at_the_original_lines(any_project):
    project = any_project
    project.configure(WITH_LIBRARY, {"main.cpp": MAIN, **LIBRARY}, "-DCMAKE_BUILD_TYPE=Debug")
    project.build()
    commands = ["break main.cpp:6", "break mezzo::backward", "run", "backtrace", "continue"]
    options = [word for command in [*commands, "info source"] for word in ["-ex", command]]
    output = run(tool("gdb"), "-nx", "-batch", *options, project.binary / "train")
    source = re.escape(str(project.source))
    assert re.search(rf"#1 .* in fit .* at {source}/model/include/model/fit.h:4\n", output)
    assert re.search(rf"#2 .* in main .* at {source}/main.cpp:5\n", output)
    assert "\n6\t  update(optimizer);\n" in output
    assert "mezzo-converted" not in output


@pytest.mark.full
def test_errors_are_the_compilers_own_at_the_original_lines(each_project):
    project = each_project
    cmake = WITH_LIBRARY + "target_precompile_headers(train PRIVATE <model/fit.h>)"
    project.configure(cmake, {"main.cpp": MAIN, **LIBRARY})
    project.build()

    # A warning is seen only in the converted text, below the lines that were added.
    project.edit("main.cpp", "  update(", "  int unused;\n  update(")
    assert f"{project.source}/main.cpp:6:7: error: unused variable" in project.build(fails=True)
    project.edit("main.cpp", "  int unused;\n", "")

    project.edit("model/include/model/fit.h", "inline", "int broken = missing;\ninline")
    output = project.build(fails=True)
    assert f"{project.source}/model/include/model/fit.h:4:14: error:" in output
    assert output.count("error:") == 2
    assert "mezzo-tidy: error: main.cpp does not compile" in output

    project.edit("model/include/model/fit.h", "int broken = missing;\n", "")
    assert "update.cpp" not in project.rebuild()
    assert project.run() == CONVERTED


@pytest.mark.full
def test_a_source_that_only_gcc_accepts_stops_the_build(project):
    project.configure(ONE_PROGRAM, {"train.cpp": TRAIN + "#ifdef __clang__\n#error no\n#endif\n"})
    output = project.build(fails=True)
    assert "train.cpp:9:2: error: no" in output
    assert "Clang, with which mezzo reads sources, rejects train.cpp" in output


def test_headers_are_found_as_from_the_original(project):
    source = """\
#define NAMED "../model/include/model/fit.h"
#include NAMED
#ifndef __clang__
#include "for gcc.h"
#endif
#if !__has_include("for gcc.h")
#error It is beside the original.
#endif
#include "linked.h"
"""
    files = {"store/train.cpp": source + MAIN, "app/for gcc.h": "", **LIBRARY}
    project.write(files)
    (project.source / "app/main.cpp").symlink_to("../store/train.cpp")
    (project.source / "app/linked.h").symlink_to("../model/include/model/fit.h")
    project.configure(WITH_LIBRARY.replace("main.cpp", "app/main.cpp"), {})
    project.build()
    assert project.run() == CONVERTED


@pytest.mark.full
def test_a_wrapper_still_finds_the_next_header_of_its_name(project):
    wrapper = "#pragma once\n#pragma GCC system_header\n#include_next <net.h>\n"
    cmake = ONE_PROGRAM + "target_include_directories(train PRIVATE compat)"
    project.configure(cmake, {"train.cpp": TRAIN, "compat/net.h": wrapper})
    project.build()
    assert project.run() == CONVERTED


@pytest.mark.full
def test_a_forced_include_is_converted(project):
    force = "target_compile_options(train PRIVATE -include model/fit.h)"
    project.configure(WITH_LIBRARY + force, {"main.cpp": MAIN.split("\n", 1)[1], **LIBRARY})
    project.build()
    assert project.run() == CONVERTED


@pytest.mark.full
def test_an_original_that_slips_past_its_copy_stops_the_build(project):
    plain = "#ifndef __clang__\n#include <model/fit.h>\n#endif\n"
    project.configure(WITH_LIBRARY, {"main.cpp": MAIN, **LIBRARY, "model/plain.cpp": plain})
    for _ in range(2):
        assert "fit.h itself, and not its converted copy" in project.build(fails=True)


@pytest.mark.full
def test_what_stays_in_fp32_can_be_made_an_error(project):
    project.configure(ONE_PROGRAM, {"train.cpp": TRAIN, ".clang-tidy": "WarningsAsErrors: mezzo-*"})
    project.build()
    assert project.run() == CONVERTED
    project.edit("train.cpp", "optimizer.step();", "STEP")
    project.edit("train.cpp", "int main", "#define STEP optimizer.step();\nint main")
    assert "error: this optimizer step stays as it is" in project.build(fails=True)
