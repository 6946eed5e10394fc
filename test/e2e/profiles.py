"""Reads the profiles and the traces of mezzo-audit."""

import json
from collections import defaultdict

import pytest

PHASES = ["forward", "backward", "update", "other"]


def assert_adds_up(profile):
    timed = [step["seconds"] for step in profile["steps"] if step["timed"]]
    assert profile["seconds"] == pytest.approx(sum(timed) / len(timed))
    for measure in ["seconds", "bytes"]:
        assert sum(profile["phases"][phase][measure] for phase in PHASES) == pytest.approx(
            profile[measure], rel=1e-9
        )
        for table in ["layers", "places", "ops"]:
            for phase in PHASES:
                parts = [row["phases"][phase][measure] for row in profile[table]]
                assert min(parts) >= 0
                assert sum(parts) == pytest.approx(profile["phases"][phase][measure], rel=1e-9)


def phases_of(row):
    return {phase for phase in PHASES if row["phases"][phase]["seconds"] > 0}


def assert_profiles_layers(audit, precision, *layers):
    profile = audit.profile(precision)
    assert profile["steps"], profile["notes"]
    assert_adds_up(profile)
    phases = {row["layer"]: phases_of(row) for row in profile["layers"]}
    assert set(phases) == {None, *layers}
    assert all(phases[layer] >= {"forward", "backward"} for layer in layers)
    assert phases[None] >= {"update", "other"}


class Trace:
    """One run's part of a trace. Reading it fails unless the slices of each thread nest."""

    def __init__(self, file, precision):
        events = json.loads(file.read_text())["traceEvents"]
        assert {event["ph"] for event in events} == {"M", "X", "C"}
        (pid,) = [
            event["pid"]
            for event in events
            if (event["name"], event["args"].get("name")) == ("process_name", precision)
        ]
        events = [event for event in events if event["pid"] == pid]
        self.memory = [event["args"]["bytes"] for event in events if event["ph"] == "C"]
        self.slices = [event for event in events if event["ph"] == "X"]
        stacks = defaultdict(list)
        for each in sorted(self.slices, key=lambda each: (each["ts"], -each["dur"])):
            each["end"] = each["ts"] + each["dur"]
            stack = stacks[each["tid"]]
            while stack and stack[-1]["end"] <= each["ts"]:
                stack.pop()
            assert not stack or each["end"] <= stack[-1]["end"], (stack[-1], each)
            each["parents"] = [parent["name"] for parent in stack if parent["cat"] != "step"]
            each["step"] = stack[0] if stack and stack[0]["cat"] == "step" else None
            stack.append(each)

    def named(self, name):
        found = [each for each in self.slices if each["name"].partition(": ")[0] == name]
        assert found, name
        return found
