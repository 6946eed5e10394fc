"""The header cache is used wherever that is safe, and never changes a result."""

import os
import resource
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import STANDIN

# Unlike -H, it lists forced includes too.
LIST_HEADERS = [
    "-Xclang",
    "-header-include-file",
    "-Xclang",
    "/dev/stderr",
    "-Xclang",
    "-sys-header-deps",
]
TORCH = "#include <torch/torch.h>\n"
# What the program's facts say depends on each of these macros.
INNER = """#pragma once
#if __has_include(<optional_part.h>) || defined(LIBRARY_SWITCH)
#define TRAINS 0
#else
#define TRAINS 1
#endif
#define LIBRARY_VERSION 2
"""
BODY = """#include <net.h>
int main() {
  Net net;
  optim::SGD optimizer(net->parameters(), 0.1);
#if TRAINS && !defined(OLD_LIBRARY)
  net(Tensor()).sum().backward();
  optimizer.step();
#endif
}
"""


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


class Project:
    def __init__(self, tidy):
        self.tidy = tidy
        self.seen = Path("seen")
        self.seen.mkdir()
        shutil.copytree(STANDIN, "library")
        write("library/torch/inner.h", INNER)
        with open("library/torch/torch.h", "a") as umbrella:
            umbrella.write("#include <torch/inner.h>\n")
        write("train.cpp", TORCH + BODY)

    def run(self, *options, flags=(), source="train.cpp", **process):
        command = [*self.tidy, "--cache-dir=cache", *options, source, "--", "-std=c++17"]
        command += [*LIST_HEADERS, *flags, "-isystem", "early", "-isystem", "library"]
        return subprocess.run(command, capture_output=True, text=True, check=False, **process)

    def uses_cache(self, **how):
        """Also holds the result to that of a run with no cache."""
        cached = self.run("--dump-facts", **how)
        plain = self.run("--dump-facts", "--cache-size=0", **how)
        assert (cached.returncode, cached.stdout) == (plain.returncode, plain.stdout)
        assert "inner.h" in plain.stderr
        return "inner.h" not in cached.stderr

    def trains(self, **how):
        assert self.uses_cache(**how)
        return "mezzo::step" in self.run("--diff", **how).stdout

    def entries(self):
        """A link keeps each inode alive, so that no later file can have its number."""
        found = {file: file.stat().st_ino for file in Path("cache").glob("*") if not file.suffix}
        for file, inode in found.items():
            if not (self.seen / str(inode)).exists():
                os.link(file, self.seen / str(inode))
        return found


@pytest.fixture
def project(tidy):
    return Project(tidy)


@pytest.mark.parametrize(
    "opening",
    [
        "#include <climits>\n#include <stddef.h>\n" + TORCH,
        '#include "torch/torch.h"\n',
        '#include "guarded.h"\n',
        '#include "once.h"\n#include "guarded.h"\n',
        "#include <mezzo/mezzo.h>\n" + TORCH,
        "#define MY_OWN 1\n#if MY_OWN && !defined(_WIN32)\n" + TORCH + "#endif\n",
        '#pragma GCC diagnostic ignored "-Wshadow"\n' + TORCH,
        TORCH + "#define LIBRARY_SWITCH\n",
    ],
)
def test_sources_that_open_differently_share_an_entry(project, opening):
    write("guarded.h", f"#ifndef GUARDED_H\n#define GUARDED_H\n{TORCH}int helper();\n#endif\n")
    write("once.h", "#pragma once\n" + TORCH)
    assert project.trains()
    before = project.entries()
    write("src/other.cpp", opening + BODY)
    assert project.trains(source="src/other.cpp", flags=["-I.", "-Isrc"])
    assert project.entries() == before
    assert len(before) == 1


def test_a_forced_include_and_a_conversion_share_it_too(project):
    assert project.trains()
    before = project.entries()
    write("train.cpp", BODY)
    assert project.trains(flags=["-include", "torch/torch.h"])
    write("train.cpp", TORCH + BODY)
    assert "inner.h" not in project.run("--fix").stderr
    assert "mezzo::step" in Path("train.cpp").read_text()
    assert project.entries() == before


def test_another_library_keeps_the_headers_that_it_follows(project):
    write("library/needy.h", "#pragma once\nptrdiff_t distance();\n")
    write("train.cpp", "#include <stddef.h>\n#include <needy.h>\n" + TORCH + BODY)
    assert project.trains()


def test_libtorch_need_not_be_a_system_library(project):
    shutil.copytree("library/torch", "libtorch/include/torch/csrc/api/include/torch")
    assert project.trains(flags=["-Ilibtorch/include/torch/csrc/api/include"])


@pytest.mark.parametrize(
    "opening",
    [
        "#define LIBRARY_SWITCH\n",
        "#ifndef LIBRARY_VERSION\n#define OLD_LIBRARY\n#endif\n",
        "#if 0\n#elif 0 || \\\n  LIBRARY_VERSION < 2\n#define OLD_LIBRARY\n#endif\n",
        "#define VERSION LIBRARY_VERSION\n#if VERSION < 2\n#define OLD_LIBRARY\n#endif\n",
        "torch::Tensor too_early;\n",
        "#pragma pack(1)  // Once, against a warning.\n",
        "#include <c10/extra.h>\n#ifdef EXTRA\n#define LIBRARY_SWITCH\n#endif\n",
        "#include <unguarded.h>\n",
    ],
)
def test_what_would_notice_or_change_the_headers_is_parsed_plainly(project, opening):
    write("library/c10/extra.h", "#pragma once\n#define EXTRA\n")
    write("library/unguarded.h", "#ifdef SEEN\n#define OLD_LIBRARY\n#endif\n#define SEEN\n")
    assert project.trains()
    write("train.cpp", opening + TORCH + BODY)
    assert not project.uses_cache()


def test_a_projects_header_that_the_library_looks_for_is_found(project):
    assert project.trains(flags=["-Iown"])
    write("own/optional_part.h", "")
    assert not project.uses_cache(flags=["-Iown"])
    write("own/torch/inner.h", "#define TRAINS 0\n")
    assert not project.trains(flags=["-Iown"])


def test_a_flag_has_an_entry_of_its_own_if_the_library_can_see_it(project):
    assert project.trains()
    assert not project.trains(flags=["-DOLD_LIBRARY"])
    assert len(project.entries()) == 1
    assert not project.trains(flags=["-DLIBRARY_SWITCH"])
    assert not project.trains(flags=["-DLIBRARY_SWITCH", "-DOTHER(x)=x"])
    assert len(project.entries()) == 2
    assert project.trains(flags=["-std=c++20"])
    assert len(project.entries()) == 3


def test_macros_that_other_flags_imply_count(project):
    write("train.cpp", TORCH + "#ifdef __OPTIMIZE__\n#define OLD_LIBRARY\n#endif\n" + BODY)
    assert not project.trains(flags=["-O2"])
    assert project.trains()
    assert project.trains(flags=["-Wall", "-Werror"])
    assert len(project.entries()) == 2


def test_the_headers_have_the_last_word_on_a_flags_macro(project):
    write("library/torch/inner.h", INNER + "#undef OLD_LIBRARY\n")
    assert project.trains(flags=["-DOLD_LIBRARY", "-UTRAINS"])


def test_the_counter_goes_on_from_the_headers(project):
    write("library/torch/inner.h", INNER + "const int first = __COUNTER__;\n")
    write("train.cpp", TORCH + "#if __COUNTER__ != 1\n#define OLD_LIBRARY\n#endif\n" + BODY)
    assert project.trains()


def test_folders_that_hide_nothing_keep_it_in_use(project):
    write("library/torch/inner.h", INNER + '#include "config.h"\n')
    write("library/torch/config.h", "")
    write("own/config.h", "#error\n")
    assert project.trains(flags=["-Iown", "-Ilibrary"])


def test_a_macro_that_only_another_one_reveals_is_seen(project):
    write("library/torch/inner.h", "#ifndef NEEDED\n#error\n#endif\n#define TRAINS NEEDED\n")
    assert project.trains(flags=["-DNEEDED=VALUE", "-DVALUE=1"])
    assert not project.trains(flags=["-DNEEDED=VALUE", "-DVALUE=0"])


def test_an_edit_that_keeps_a_headers_size_and_date_rebuilds_it(project):
    assert project.trains()
    inner = Path("library/torch/inner.h")
    before = inner.stat()
    inner.write_text(INNER.replace("TRAINS 1", "TRAINS 0"))
    os.utime(inner, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not project.trains()


@pytest.mark.parametrize("name", ["optional_part.h", "torch/inner.h"])
def test_a_new_header_on_the_search_path_rebuilds_it(project, name):
    assert project.trains()
    write(f"early/{name}", "#define TRAINS 0\n")
    assert not project.trains()


def flipped(data, at):
    """Not a fixed value, which the byte may have already."""
    return data[:at] + bytes([data[at] ^ 0xFF]) + data[at + 1 :]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: flipped(data, 5000),
        lambda data: flipped(data, -20),
    ],
    ids=["empty", "cut short", "in the headers", "in the trailer"],
)
def test_a_damaged_entry_is_rebuilt(project, damage):
    assert project.trains()
    [entry] = before = project.entries()
    entry.write_bytes(damage(entry.read_bytes()))
    assert project.trains()
    assert project.entries()[entry] != before[entry]


def test_errors_read_as_they_do_with_no_cache(project):
    write("train.cpp", TORCH + "torch::Tensor broken = torch::Tensor().sum(1, 2, 3, 4);\n")
    cached, plain = project.run(), project.run("--cache-size=0")
    assert (cached.returncode, cached.stdout) == (1, plain.stdout)
    assert cached.stdout.count("error:") == 1


def test_it_stays_within_its_size_and_keeps_what_is_in_use(project):
    write("cache/notes.txt", "not mezzo's")
    assert project.trains()
    used = project.entries()
    for number in range(8):
        project.run("--cache-size=1", flags=[f"-D_VARIANT={number}"])
        project.run("--cache-size=1")
    assert 1 < len(project.entries()) < 9
    assert sum(entry.stat().st_size for entry in project.entries()) <= 1 << 20
    assert used.items() <= project.entries().items()
    assert Path("cache/notes.txt").exists()


def test_runs_may_share_it_at_once(project):
    expected = project.run("--diff", "--cache-size=0").stdout
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: project.run("--diff"), range(8)))
    assert [result.stdout for result in results] == [expected] * 8
    assert not any("inner.h" in result.stderr for result in results)
    assert len(project.entries()) == 1


def test_threads_may_build_and_share_several_entries(project):
    sources = [f"train{number}.cpp" for number in range(9)]
    for number, source in enumerate(sources):
        write(f"library/other{number % 3}.h", "#pragma once\n")
        write(source, f"#include <other{number % 3}.h>\n{TORCH}{BODY}")
    expected = project.run("--diff", "--cache-size=0", *sources).stdout
    assert expected.count("mezzo::step") == 10
    assert project.run("--diff", "-j4", *sources).stdout == expected
    assert len(project.entries()) == 4


def test_a_folder_that_cannot_be_made_costs_only_time(project):
    write("cache", "a file")
    assert not project.uses_cache()
    assert "going on with no cache" in project.run().stderr


def test_a_full_disk_leaves_no_part_of_an_entry(project):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    assert project.trains(preexec_fn=limit)
    assert "cannot keep the compiled headers" in project.run(preexec_fn=limit).stderr
    assert all(file.stat().st_size == 0 for file in Path("cache").iterdir())
