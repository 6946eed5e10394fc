"""mezzo-audit's page, as a real browser shows it."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from audits import PLANTED, region_of

from scripts.environments import program_in, variables_inside

pytestmark = [pytest.mark.full, pytest.mark.uses(PLANTED)]
BROWSER = Path(__file__).with_name("browser-environment.yml")


def browse(auditor, *arguments, width=1280):
    auditor(PLANTED, *arguments, options=["--html", "page.html"], steps=30)
    command = [program_in(BROWSER, "python"), Path(__file__).with_name("browse.py")]
    variables = {**variables_inside(BROWSER), "HOME": str(auditor.temporary)}
    page = auditor.folder / "page.html"
    return json.loads(subprocess.check_output([*command, page, str(width)], env=variables))


@pytest.mark.parametrize("width", [1280, 500])
def test_it_shows_the_fault_and_draws_every_chart(auditor, width):
    page = browse(auditor, "underflow", width=width)
    assert region_of(PLANTED, "underflow") in page["text"]
    assert "flows into addmm() in layer 'faint' is too small for fp16" in page["text"]
    assert [chart["caption"] for chart in page["charts"]] == [
        "Loss",
        "Relative error of the whole gradient",
        "Loss scale",
        "Activations in the bf16 run",
        "Gradients in the bf16 run",
        "Activations in the fp16 run",
        "Gradients in the fp16 run, with the loss scale",
    ]
    assert len(page["charts"][0]["lengths"]) >= 4
    for chart in page["charts"]:
        assert chart["fits"] and min(chart["lengths"]) > 100, chart
    assert "Time and memory" in page["text"] and "By layer" in page["text"]
    assert re.search(r"layer 'faint'(\s+[\d.]+ ms){3}(\s+[\d.]+ (Ki|Mi)?B){3}", page["text"])
    assert page["links"] == 0
    assert not page["scrollsSideways"]


def test_names_from_the_program_stay_text(auditor):
    argument = "</code><script>document.body.remove()</script><img src=x>"
    page = browse(auditor, "innocent", argument)
    assert argument in page["text"]
    assert "addmm() in layer '<b>head</b>&\"'?[2J\ufffd'" in page["text"]
    assert "head" not in page["bold"]
    assert not {"script", "img"} & set(page["tags"])
