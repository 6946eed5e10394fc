"""docs/errors.md quotes the messages that the mistakes in errors.cpp really give."""

import os
import re
import subprocess

import pytest
from manual import DOCS, code_spans, quotation

ROWS = re.findall(r"^\| (`.*?`) \|", (DOCS / "errors.md").read_text(), re.MULTILINE)
QUOTED = [message for row in ROWS for message in code_spans(row)]


@pytest.fixture(scope="module")
def messages(mezzo_build):
    """What each attempt printed, by its kind and name, less the line that gives the precision."""
    result = subprocess.run(
        [mezzo_build / "bin" / "mezzo_docs_errors"],
        env={
            **os.environ,
            "CUDA_VISIBLE_DEVICES": "",
            "OMP_NUM_THREADS": "1",
            "MEZZO_LOWER": "all",
        },
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    printed = re.sub(r"^mezzo: precision .*\n", "", result.stderr, flags=re.MULTILINE)
    attempts = {"mistake": {}, "cure": {}}
    for attempt in re.split(r"^== ", printed, flags=re.MULTILINE)[1:]:
        name, kind, text = re.fullmatch(r"(\w+) (\w+)\n(.*)", attempt, re.DOTALL).groups()
        attempts[kind][name] = text
    assert attempts["mistake"] and attempts["mistake"].keys() == attempts["cure"].keys()
    return attempts


@pytest.mark.parametrize("message", QUOTED)
def test_some_mistake_gives_the_quoted_message(message, messages):
    assert any(map(quotation(message).search, messages["mistake"].values()))


def test_the_page_has_every_mistake(messages):
    missing = {
        name: text
        for name, text in messages["mistake"].items()
        if not any(quotation(message).search(text) for message in QUOTED)
    }
    assert not missing


def test_every_cure_runs_with_no_error_or_warning(messages):
    assert not {name: text for name, text in messages["cure"].items() if text}
