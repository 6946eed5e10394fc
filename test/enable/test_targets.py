"""The ways in which CMake projects put programs together."""

import os
import re
import shutil

import pytest
from projects import (
    CONVERTED,
    FIND,
    LIBRARY,
    MAIN,
    ONE_PROGRAM,
    ORIGINAL,
    PROLOGUE,
    TRAIN,
    WITH_LIBRARY,
    Project,
    run,
    snippet,
)

SECOND_PROGRAM = """
add_executable(other other.cpp)
target_link_libraries(other PRIVATE model)
"""
TWO_PROGRAMS = {"main.cpp": MAIN, "other.cpp": MAIN, **LIBRARY}
# Compilers repeat this warning only if they read the header itself, and not its precompiled form.
ANNOUNCED = {"model/include/model/types.h": "#pragma once\n#include <net.h>\n#warning as text\n"}
ALLOW_IT = "add_compile_options(-Wno-error -Werror=invalid-pch)"


def library_of_type(kind):
    return {"model/CMakeLists.txt": LIBRARY["model/CMakeLists.txt"].replace("STATIC", kind)}


def libraries_of(program):
    return re.findall(r"NEEDED.*\[lib(\w+)", run("readelf", "-d", program))


def test_the_manuals_example(project):
    project.configure(snippet("cmake"), {"train.cpp": TRAIN}, find="")
    project.build()
    assert project.run() == CONVERTED


@pytest.mark.full
def test_it_goes_with_either_form_of_linking_and_moves_no_library(project):
    cmake = """
add_library(blas SHARED blas.cpp)
add_link_options(-Wl,--no-as-needed)
foreach(name plain keyword original)
  add_executable(${name} train.cpp)
endforeach()
mezzo_enable(plain keyword)
target_link_libraries(plain torch blas)
target_link_libraries(keyword PRIVATE torch blas)
target_link_libraries(original PRIVATE torch blas)
"""
    project.configure(cmake, {"train.cpp": TRAIN, "blas.cpp": "int gemm;\n"})
    project.build()
    assert project.run("original") == ORIGINAL
    assert libraries_of(project.binary / "original")[:2] == ["torch", "blas"]
    for name in ["plain", "keyword"]:
        assert project.run(name) == CONVERTED
        assert libraries_of(project.binary / name)[:3] == ["torch", "blas", "mezzo"]


def test_the_build_says_what_it_converted(project):
    project.configure(WITH_LIBRARY, {"main.cpp": MAIN, **LIBRARY})
    assert re.findall(r"^mezzo-tidy: (.*)", project.build(), re.MULTILINE) == [
        "made converted copies of main.cpp, model/include/model/fit.h, model/update.cpp",
        "no model call was left in fp32",
    ]


@pytest.mark.full
def test_two_enabled_programs_share_one_build_of_a_library(any_project):
    project = any_project
    project.configure(WITH_LIBRARY + SECOND_PROGRAM + "mezzo_enable(other)", TWO_PROGRAMS)
    assert project.rebuild() == ["main.cpp", "other.cpp", "plain.cpp", "update.cpp"]
    assert project.run() == project.run("other") == CONVERTED


def test_a_program_that_is_not_enabled_keeps_the_original_library(any_project):
    project = any_project
    project.configure(WITH_LIBRARY + SECOND_PROGRAM, TWO_PROGRAMS)
    assert project.rebuild() == ["main.cpp", "other.cpp", "plain.cpp", "update.cpp", "update.cpp"]
    assert (project.run(), project.run("other")) == (CONVERTED, ORIGINAL)
    assert "mezzo" not in libraries_of(project.binary / "other")

    project.edit("model/update.cpp", "step();", "step(); optimizer.step();")
    assert project.rebuild() == ["update.cpp", "update.cpp"]
    assert project.run() == [*CONVERTED, "mezzo::step"]
    assert project.run("other") == [*ORIGINAL, "step"]

    project.configure(WITH_LIBRARY + SECOND_PROGRAM + "mezzo_enable(other)", {})
    project.build()
    assert project.run("other") == [*CONVERTED, "mezzo::step"]


@pytest.mark.full
@pytest.mark.parametrize(
    ("kind", "link", "option"),
    [
        ("OBJECT", "model", "-DCMAKE_BUILD_TYPE=Debug"),
        ("STATIC", "$<LINK_LIBRARY:WHOLE_ARCHIVE,model>", "-DCMAKE_BUILD_TYPE=Release"),
        ("STATIC", "model", "-DCMAKE_INTERPROCEDURAL_OPTIMIZATION=ON"),
    ],
    ids=["objects", "whole-archive", "lto"],
)
def test_so_it_does_however_the_library_is_linked(project, kind, link, option):
    cmake = WITH_LIBRARY.replace("PRIVATE model", f"PRIVATE {link}") + SECOND_PROGRAM
    project.configure(cmake, TWO_PROGRAMS | library_of_type(kind), option)
    project.rebuild()
    assert (project.run(), project.run("other")) == (CONVERTED, ORIGINAL)


def after_building(library, command):
    return f"""
add_custom_command(TARGET {library} POST_BUILD COMMAND {command} $<TARGET_FILE:{library}> VERBATIM)
"""


@pytest.mark.full
def test_so_it_does_if_the_library_is_stripped(project):
    # These have the name of a member with edits, and must stay as they are.
    namesakes = {"model/more/update.cpp": "int more;\n", "vendor/update.cpp": "int vendor;\n"}
    model = LIBRARY["model/CMakeLists.txt"].replace("update.cpp", "more/update.cpp update.cpp")
    model += after_building("model", "${CMAKE_STRIP} --strip-unneeded")
    cmake = f"""{WITH_LIBRARY}{SECOND_PROGRAM}
add_library(vendor STATIC vendor/update.cpp)
target_link_libraries(train PRIVATE vendor)
target_link_options(train PRIVATE LINKER:--require-defined=more,--require-defined=vendor)
"""
    files = TWO_PROGRAMS | namesakes | {"model/CMakeLists.txt": model}
    project.configure(cmake, files, "-DCMAKE_BUILD_TYPE=Debug")
    project.build()
    assert (project.run(), project.run("other")) == (CONVERTED, ORIGINAL)


@pytest.mark.full
@pytest.mark.parametrize("change", ["--weaken", "--add-symbol=added=0"])
def test_a_library_whose_symbols_are_changed_stops_the_build(project, change):
    model = LIBRARY["model/CMakeLists.txt"] + after_building("model", "${CMAKE_OBJCOPY} " + change)
    project.configure(WITH_LIBRARY + SECOND_PROGRAM, TWO_PROGRAMS | {"model/CMakeLists.txt": model})
    assert "update.cpp.o was changed after it was compiled" in project.build(fails=True)
    project.configure(WITH_LIBRARY + SECOND_PROGRAM + "mezzo_enable(other)", {})
    project.build()
    assert project.run() == CONVERTED


@pytest.mark.full
def test_a_shared_library_is_converted_only_if_all_its_users_are(project):
    project.configure(WITH_LIBRARY + SECOND_PROGRAM, TWO_PROGRAMS | library_of_type("SHARED"))
    output = project.build(fails=True)
    assert "model/update.cpp needs edits, but model has to be built without them" in output
    assert "Add mezzo_enable(other)" in output
    project.configure(WITH_LIBRARY + SECOND_PROGRAM + "mezzo_enable(other)", {})
    project.build()
    assert project.run() == project.run("other") == CONVERTED


@pytest.mark.full
def test_the_runtime_is_linked_though_only_a_distant_library_calls_it(project):
    cmake = """
add_library(inner STATIC inner.cpp)
target_link_libraries(inner PRIVATE torch)
add_library(user::inner ALIAS inner)
add_library(outer INTERFACE)
target_link_libraries(outer INTERFACE $<$<BOOL:1>:user::inner>)
add_executable(train main.cpp)
target_link_options(train PRIVATE -Wl,--as-needed)
target_link_libraries(train outer)
mezzo_enable(train)
install(TARGETS inner EXPORT user)
install(EXPORT user DESTINATION lib)
"""
    main = "void fit();\nint main() { fit(); }\n"
    project.configure(cmake, {"main.cpp": main, "inner.cpp": TRAIN.replace("int main", "void fit")})
    project.build()
    assert project.run() == CONVERTED


@pytest.mark.full
def test_a_program_that_links_nothing_gets_libtorch_too(project):
    project.configure("add_executable(train train.cpp)\nmezzo_enable(train)", {"train.cpp": TRAIN})
    project.build()
    assert project.run() == CONVERTED


@pytest.mark.full
def test_mezzo_may_be_found_in_the_programs_own_directory(project):
    files = {"app/CMakeLists.txt": FIND + WITH_LIBRARY.replace("add_subdirectory(model)", "")}
    cmake = "add_subdirectory(model)\nadd_subdirectory(app)"
    project.configure(
        cmake, {"app/main.cpp": MAIN, **files, **LIBRARY}, find="find_package(Torch REQUIRED)\n"
    )
    project.build()
    assert project.run("app/train") == CONVERTED


@pytest.mark.full
def test_unrelated_programs_do_not_wait_for_each_other(project):
    cmake = ONE_PROGRAM + ONE_PROGRAM.replace("train", "broken")
    project.configure(cmake, {"train.cpp": TRAIN, "broken.cpp": "int main() { oops; }\n"})
    project.build("--target", "train")
    assert project.run() == CONVERTED


@pytest.mark.full
@pytest.mark.parametrize("header", ["<model/types.h>", "<model/fit.h>"], ids=["as-it-is", "edited"])
def test_precompiled_headers_are_used(each_project, header):
    project = each_project
    cmake = f"""{ALLOW_IT}{WITH_LIBRARY}{SECOND_PROGRAM}
target_precompile_headers(train PRIVATE <net.h> {header})
target_precompile_headers(other REUSE_FROM train)
"""
    project.configure(cmake, TWO_PROGRAMS | ANNOUNCED)
    project.rebuild()
    assert (project.run(), project.run("other")) == (CONVERTED, ORIGINAL)

    project.edit("main.cpp")
    assert "as text" not in project.build()
    assert project.compiled() == ["main.cpp"]
    project.edit("model/update.cpp", "step(); }", "step(); }  // NOLINT")
    project.rebuild()
    assert project.run() == ORIGINAL


@pytest.mark.full
def test_a_header_may_be_precompiled_by_a_target_that_is_not_enabled(any_project):
    project = any_project
    cmake = f"""{ALLOW_IT}{WITH_LIBRARY}{SECOND_PROGRAM}
target_precompile_headers(other PRIVATE model/include/model/fit.h)
target_precompile_headers(train REUSE_FROM other)
"""
    project.configure(cmake, TWO_PROGRAMS | ANNOUNCED)
    project.build()
    assert (project.run(), project.run("other")) == (CONVERTED, ORIGINAL)
    project.edit("main.cpp")
    assert "as text" in project.build()


@pytest.mark.full
def test_unity_builds_follow_the_sources_configuration(any_project):
    project = any_project
    files = {"main.cpp": MAIN, ".clang-tidy": "Checks: '*'", **LIBRARY}
    project.configure(WITH_LIBRARY, files, "-DCMAKE_UNITY_BUILD=ON")
    project.build()
    assert project.run() == CONVERTED
    assert "+++ b/model/update.cpp\n" in project.build("--target", "mezzo-diff")
    project.edit("model/plain.cpp")
    assert project.rebuild() == ["unity_0_cxx.cxx"]
    project.write({".clang-tidy": "Checks: '-*'"})
    project.rebuild()
    assert project.run() == ORIGINAL


GENERATING = {
    "model/CMakeLists.txt": """
add_executable(generator generator.cpp)
add_custom_command(OUTPUT update.cpp DEPENDS generator update.in
  COMMAND generator < ${CMAKE_CURRENT_SOURCE_DIR}/update.in > update.cpp)
add_custom_command(OUTPUT made/version.h
  COMMAND ${CMAKE_COMMAND} -E make_directory made COMMAND ${CMAKE_COMMAND} -E touch made/version.h)
add_custom_target(version DEPENDS made/version.h)
add_library(model STATIC update.cpp plain.cpp)
add_dependencies(model version)
target_include_directories(model PUBLIC include ${CMAKE_CURRENT_BINARY_DIR}/made)
target_link_libraries(model PUBLIC torch)
""",
    "model/generator.cpp": """\
#include <stdio.h>
int main() {
  for (int next; (next = getchar()) != EOF;) putchar(next);
}
""",
    "model/update.in": "#include <version.h>\n" + LIBRARY["model/update.cpp"],
    **{name: text for name, text in LIBRARY.items() if name.endswith((".h", "plain.cpp"))},
}


@pytest.mark.full
def test_generated_sources_are_made_first_and_converted(each_project):
    project = each_project
    generate_main = """
add_custom_command(OUTPUT main.cpp DEPENDS main.in VERBATIM
  COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/main.in main.cpp)
"""
    project.configure(generate_main + WITH_LIBRARY, {"main.in": MAIN, **GENERATING})
    project.rebuild()
    assert project.run() == CONVERTED
    project.edit("model/update.in", "step();", "step(); optimizer.step();")
    assert project.rebuild() == ["update.cpp"]
    assert project.run() == [*CONVERTED, "mezzo::step"]


@pytest.mark.full
def test_generated_sources_from_before_mezzo_was_found_are_explained(project):
    find = "find_package(Torch REQUIRED)\nadd_subdirectory(model)\nfind_package(mezzo REQUIRED)\n"
    cmake = WITH_LIBRARY.replace("add_subdirectory(model)", "")
    project.configure(cmake, {"main.cpp": MAIN, **GENERATING}, find=find)
    assert "Move find_package(mezzo) above the add_subdirectory" in project.build(fails=True)


@pytest.mark.full
def test_sources_may_come_from_expressions_and_interfaces(project):
    cmake = """
enable_language(C)
add_library(model INTERFACE)
target_sources(model INTERFACE ${CMAKE_SOURCE_DIR}/model/update.cpp)
target_include_directories(model INTERFACE model/include)
add_executable(train $<$<BOOL:1>:main.cpp> $<$<BOOL:0>:missing.cpp> legacy.c)
target_link_libraries(train model torch)
mezzo_enable(train)
"""
    project.configure(cmake, {"main.cpp": MAIN, "legacy.c": "int class;\n", **LIBRARY})
    project.build()
    assert project.run() == CONVERTED
    project.edit("main.cpp", "fit(net);", "fit(net); optimizer.step();  // NOLINT")
    assert project.rebuild() == ["main.cpp", "update.cpp"]
    assert project.run() == [*ORIGINAL, "step"]


@pytest.mark.full
def test_a_source_in_another_language_may_not_read_a_header_with_edits(each_project):
    project = each_project
    cmake = f"enable_language(C){WITH_LIBRARY}target_sources(train PRIVATE kernel.c)"
    fit = "model/include/model/fit.h"
    files = {
        **LIBRARY,
        "main.cpp": MAIN,
        "kernel.c": "#include <model/fit.h>\nint kernel;\n",
        fit: f"#ifdef __cplusplus\n{LIBRARY[fit]}#endif\n",
        ".clang-tidy": "Checks: '-*'",
    }
    project.configure(cmake, files)
    project.rebuild()
    assert project.run() == ORIGINAL

    # Nothing that the C source reads is touched.
    project.write({".clang-tidy": "Checks: '*'"})
    for _ in range(2):
        output = project.build(fails=True)
        assert re.search(r"fit.h needs edits, but \S*kernel.c.o .* mezzo-fix", output)

    project.write({"model/include/model/fitting.h": LIBRARY[fit], fit: "#pragma once\n"})
    project.edit("main.cpp", "fit.h", "fitting.h")
    project.rebuild()
    assert project.run() == CONVERTED


@pytest.mark.full
def test_a_cxx20_project_is_scanned_for_modules_as_usual(project):
    cmake = "cmake_policy(VERSION 3.25...3.28)\nset(CMAKE_CXX_STANDARD 20)" + ONE_PROGRAM
    project.configure(cmake, {"train.cpp": TRAIN})
    project.rebuild()
    assert project.run() == CONVERTED


@pytest.mark.full
@pytest.mark.parametrize(
    "setting",
    [
        "set(CMAKE_CXX_COMPILER_LAUNCHER {})",
        'set(CMAKE_CXX_COMPILER_LAUNCHER "")\nset_property(GLOBAL PROPERTY RULE_LAUNCH_COMPILE {})',
    ],
    ids=["launcher", "rule"],
)
def test_ccache_keeps_the_converted_objects(project, setting, tmp_path, monkeypatch):
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    monkeypatch.delenv("CCACHE_DISABLE", raising=False)
    project.configure(setting.format(shutil.which("ccache")) + ONE_PROGRAM, {"train.cpp": TRAIN})
    project.build()
    project.build("--clean-first")
    assert project.run() == CONVERTED
    assert re.search(r"_cache_hit\t1", run("ccache", "--print-stats"))


@pytest.mark.full
@pytest.mark.parametrize(
    ("call", "option", "message"),
    [
        ("mezzo_enable()", "OFF", "needs the name of a program"),
        ("mezzo_enable(trian)", "OFF", "there is no target 'trian'"),
        ("mezzo_enable(torch)", "OFF", "'torch' is imported"),
        ("mezzo_enable(model)", "OFF", "Name the programs that link it"),
        ("mezzo_enable(model)", "ON", "this mezzo was built without it"),
    ],
)
def test_a_wrong_call_is_explained(project, call, option, message):
    cmake = f"add_subdirectory(model)\n{call}"
    assert message in project.configure(cmake, LIBRARY, f"-DWITHOUT_TIDY={option}", fails=True)


@pytest.mark.full
def test_condas_clang_is_named_when_it_would_mix_in_another_libtorch(standin, tmp_path):
    project = Project(tmp_path)
    project.write({"CMakeLists.txt": PROLOGUE + FIND + ONE_PROGRAM, "train.cpp": TRAIN})

    def warns(folder, compiler, *options):
        command = ["cmake", "-GNinja", "-S", project.source, "-B", tmp_path / folder, *options]
        # These are the compilers of the environment that has the real LibTorch.
        command += [f"-DCMAKE_CXX_COMPILER={shutil.which(compiler)}"]
        return "conda's Clang" in run(*command, f"-DCMAKE_PREFIX_PATH={standin}")

    assert warns("mixed", "clang++")
    assert not warns("gcc", "g++")
    assert not warns("plain", "clang++", "-DCMAKE_NO_SYSTEM_FROM_IMPORTED=ON")
    assert not warns(
        "own", "clang++", f"-DTorch_DIR={os.environ['CONDA_PREFIX']}/share/cmake/Torch"
    )
