import re

from manual import DOCS, blocks
from reader import follow


def test_the_tutorial_runs_as_it_is_written(mezzo_build, tmp_path):
    outputs = follow(blocks((DOCS / "tutorial.md").read_text()), mezzo_build, tmp_path)

    results = re.findall(r"^epoch 10 loss (\S+) correct (\d+)%", "".join(outputs), re.MULTILINE)
    assert all(int(correct) >= 95 for _, correct in results)
    # The last two runs have the config, which means the same on one rank and on two.
    alone, sharded = (float(loss) for loss, _ in results[-2:])
    assert abs(sharded - alone) < 0.05 * alone
    assert (tmp_path / "tutorial" / "audit.html").stat().st_size > 0
