"""mezzo-check, mezzo-diff and mezzo-fix, and mezzo-tidy as a project's clang-tidy."""

from projects import CONVERTED, LIBRARY, MAIN, ORIGINAL, TRAIN, WITH_LIBRARY


def test_check_fails_until_fix_has_made_what_diff_shows(any_project):
    project = any_project
    other = "add_executable(other other.cpp)\ntarget_link_libraries(other torch)"
    project.configure(WITH_LIBRARY + other, {"main.cpp": MAIN, "other.cpp": TRAIN, **LIBRARY})
    before = project.files()
    assert "--fix would convert" in project.build("--target", "mezzo-check", fails=True)
    patch = project.build("--target", "mezzo-diff")
    assert "+++ b/model/update.cpp\n" in patch
    assert "+  mezzo::attach(net);\n" in patch
    assert project.files() == before

    project.build("--target", "mezzo-fix")
    changed = {path.name for path, state in project.files().items() if state != before[path]}
    assert changed == {"main.cpp", "fit.h", "update.cpp"}
    project.build("--target", "mezzo-check")
    project.build()
    assert (project.run(), project.run("other")) == (CONVERTED, ORIGINAL)


def test_fix_does_not_convert_half_of_a_program_that_is_not_enabled(project):
    other = "add_executable(other other.cpp)\ntarget_link_libraries(other model)"
    project.configure(WITH_LIBRARY + other, {"main.cpp": MAIN, "other.cpp": MAIN, **LIBRARY})
    before = project.files()
    assert "the program in other.cpp runs it too" in project.build("--target", "mezzo-fix")
    assert project.files() == before


def test_as_clang_tidy_it_warns_in_the_build_and_changes_nothing(any_project, tidy):
    project = any_project
    cmake = """
foreach(name train enabled)
  add_executable(${name} train.cpp)
  target_link_libraries(${name} torch)
  target_precompile_headers(${name} PRIVATE <net.h>)
endforeach()
mezzo_enable(enabled)
"""
    project.configure(cmake, {"train.cpp": TRAIN}, f"-DCMAKE_CXX_CLANG_TIDY={tidy}")
    before = project.files()
    output = project.build("--target", "train")
    assert f"{project.source}/train.cpp:5:3: warning:" in output
    assert "[mezzo-autocast-forward]" in output
    project.build()
    assert (project.run(), project.run("enabled")) == (ORIGINAL, CONVERTED)
    assert project.files() == before
