# ruff: noqa: F821 (lit provides `config` and `lit_config`)
"""Substitutions for the tool's tests.

%tidy      mezzo-tidy with no .clang-tidy. For the real LibTorch, end its sources with `-- %flags`.
%convert   Converts a copy of the test. WARN lines must match every warning, FIX lines the result,
           and a second run must change nothing.
%declines  The same for a program that must be left exactly as it is.
%split     Unpacks the test's files into a folder and enters it. %unchanged checks that they are
           still as they were, and %database lists some in build/compile_commands.json.
%standin   Flags for a tiny stand-in for LibTorch, with its own net.h. They also go with
           %plain_tidy, which reads .clang-tidy, and %hosted, the plugin in clang-tidy.
%restore   Puts the unpacked files back as they were. %same_as compares them with another folder.
"""

import os
import shutil

import lit.formats

parameters = lit_config.params
config.name = "mezzo"
config.test_format = lit.formats.ShTest(execute_external=False)
config.suffixes = [".cpp", ".test"]
config.excludes = ["Inputs"]
config.test_exec_root = parameters["output"]
config.environment["MEZZO_CACHE_DIR"] = f"{parameters['output']}/header-cache"
config.environment["PATH"] = os.pathsep.join(
    [parameters["tools"], parameters["llvm"], os.environ["PATH"]]
)

fix_copy = (
    "%inputs && cp %s %t.cpp && %tidy --fix %t.cpp -- %flags > %t.out 2> %t.summary"
    " && grep -E '(warning|note|error):' %t.out | %warnings"
)
config.substitutions += [
    (
        "%convert",
        f"{fix_copy} && grep -v '^ *//' %t.cpp | FileCheck %s --check-prefix=FIX"
        " && cp %t.cpp %t.once && %tidy --fix %t.cpp -- %flags > %t.again && cmp %t.cpp %t.once",
    ),
    ("%declines", f"{fix_copy} && cmp %s %t.cpp"),
    ("%warnings", "FileCheck %s --check-prefix=WARN --implicit-check-not=warning:"),
    ("%tidy", f"{parameters['tidy']} --config={{}}"),
    ("%plain_tidy", parameters["tidy"]),
    ("%hosted", "clang-tidy -load=%plugin --config={} '--checks=-*,mezzo-*'"),
    ("%plugin", parameters["plugin"]),
    ("%other_plugin", parameters["other_plugin"]),
    ("%standin", f"-std=c++17 -isystem {os.path.dirname(__file__)}/Inputs/standin/include"),
    ("%restore", "cp -r %t.before/. %t"),
    ("%torch_include", parameters["flags"].split()[-1]),
    ("%flags", f"{parameters['flags']} -I%t.inputs"),
    ("%database", f"python3 {os.path.dirname(__file__)}/Inputs/database.py {shutil.which('g++')}"),
    ("%split", "%inputs && rm -rf %t %t.before && split-file %s %t && cp -r %t %t.before && cd %t"),
    # A copy, since a conversion may edit the headers that a test includes.
    ("%inputs", f"rm -rf %t.inputs && cp -r {os.path.dirname(__file__)}/Inputs %t.inputs"),
    ("%unchanged", "%same_as %t.before"),
    ("%same_as", f"{shutil.which('diff')} -r -x build %t"),
]
