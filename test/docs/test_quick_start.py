import re

from manual import README, blocks, sections
from reader import follow

from scripts.workspace import ROOT


def test_the_quick_start_trains_and_makes_the_first_screens_diff(mezzo_build, tmp_path):
    parts = sections(README.read_text())
    diff = blocks(parts[""])[0]
    _installing, quick_start, convert_and_run = blocks(parts["Quick start"])

    for output in follow([quick_start, convert_and_run], mezzo_build, tmp_path):
        assert "mezzo: precision" in output
        alone, on_two = re.findall(r"^epoch 10 loss (\S+) correct (\d+)%", output, re.MULTILINE)[:2]
        assert int(alone[1]) >= 95 and int(on_two[1]) >= 90
        assert on_two[0] != alone[0] and "identical batches" not in output

    original = (ROOT / "examples" / "tutorial" / "train.cpp").read_text()
    converted = (tmp_path / "quick-start" / "train.cpp").read_text()
    # Unlike the example, the README's loop has no device.
    original, converted = (text.replace(".to(device)", "") for text in (original, converted))
    for line in diff.text.splitlines():
        if line[0] in "+-":
            text = line[1:].strip()
            assert (text in original, text in converted) == (line[0] == "-", line[0] == "+")
