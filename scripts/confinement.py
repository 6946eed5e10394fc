"""Keeps some names of the runtime to the few files that are there for them."""

import re
from dataclasses import dataclass
from pathlib import Path

from scripts.project_files import cxx_files

RUNTIME = "runtime/src/"


@dataclass(frozen=True)
class Rule:
    pattern: str
    # Beginnings of paths in runtime/src/.
    places: tuple[str, ...]
    advice: str


RULES = [
    Rule(
        r"\b(default|current)_context\(|static auto\* instance\b",
        # LibTorch's allocator frees through a plain function.
        ("api/", "env/cpu_allocator.cpp"),
        "Take a Context as an argument, and keep state in it.",
    ),
    Rule(
        r"\b(entry|active)_context\b",
        (
            "api/context.cpp",
            "autocast/dispatch.cpp",
            "autocast/fusion/consumers.cpp",
            "autocast/idle_ops.cpp",
            "autocast/precision/harm_check.cpp",
            "autocast/precision/kernel_guard.cpp",
            "autocast/unscaled_backward.cpp",
            "autocast/fusion/graph/deferral.cpp",
            # A request for a lazy tensor's pointer launches a kernel.
            "autocast/fusion/graph/launch.cpp",
            "env/entry.",
        ),
        "It is only for a function that LibTorch calls. Take a Context as an argument.",
    ),
    Rule(
        r"\bimpl::|\bunsafeGet\w+|\b(at|c10|torch)::detail::|\b(next_edges?|sequence_nr)\b"
        r"|\bautograd::(?!(grad|backward|Function|AutogradContext|variable_list)\b)",
        # The plugins are libraries of their own.
        ("torch_compat/", "transport/"),
        "Wrap LibTorch's internals in torch_compat/.",
    ),
    Rule(
        r"\bShardedStorage\b",
        ("zero/placement.cpp", "zero/sharded_storage."),
        "Add a method to ParamStorage, and do not ask which kind a parameter has.",
    ),
]


def violations(root: Path, chosen: list[Path]) -> list[str]:
    found = []
    for file in cxx_files(chosen):
        name = file.relative_to(root).as_posix()
        if not name.startswith(RUNTIME):
            continue
        rules = [rule for rule in RULES if not name.removeprefix(RUNTIME).startswith(rule.places)]
        for number, line in enumerate(file.read_text().splitlines(), 1):
            code = line.partition("//")[0]
            found += [
                f"{name}:{number}: '{match[0]}' does not belong here. {rule.advice}"
                for rule in rules
                if (match := re.search(rule.pattern, code))
            ]
    return found
