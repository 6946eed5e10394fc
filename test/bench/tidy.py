"""Times mezzo-tidy beside clang-tidy with one check, on the example programs."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

from contest import Contender, Figures, ratio_cells, take_turns

from scripts.workspace import ROOT, print_table, run_quietly

EXAMPLES = ["image_gpt", "convnet", "graph_gru", "lstm_batch", "mlp_mse"]
# One of clang-tidy's cheapest, so that nearly all of its time is the parse.
PEER = ["clang-tidy", "--quiet", "--config={Checks: '-*,misc-unused-alias-decls'}"]


def write_project(folder: Path, count: int) -> list[Path]:
    """Each source is a program of its own, with its own folder on the include path."""
    include = Path(os.environ["CONDA_PREFIX"], "include")
    flags = ["-std=c++17", f"-isystem{include}/torch/csrc/api/include", f"-idirafter{include}"]
    sources, database = [], []
    for number, example in enumerate(islice(cycle(EXAMPLES), count)):
        source = folder / f"program{number}" / "train.cpp"
        source.parent.mkdir()
        shutil.copy(ROOT / "examples" / example / "train.cpp", source)
        command = ["clang++", *flags, f"-I{source.parent}", "-c", str(source)]
        database.append({"directory": str(folder), "file": str(source), "arguments": command})
        sources.append(source)
    (folder / "compile_commands.json").write_text(json.dumps(database))
    return sources


def seconds_of(commands: Sequence[Sequence[str | Path]], jobs: int = 1) -> Figures:
    start = time.perf_counter()
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(run_quietly, commands))
    return {"seconds": time.perf_counter() - start}


def row(label: str, peer: Contender, ours: Contender, target: str) -> list[str]:
    seconds = [f"{each.median('seconds'):.2f}" for each in (peer, ours)]
    return [label, *seconds, *ratio_cells(peer, ours, "seconds"), target]


def compare(mezzo_build: Path, rounds: int, files: int) -> None:
    jobs = os.cpu_count() or 1
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sources = write_project(folder, files)
        cache, edited = folder / "cache", sources[0]
        tidy = mezzo_build / "bin" / "mezzo-tidy"
        ours: list[str | Path] = [tidy, "--config={}", f"--cache-dir={cache}", "-p", folder]
        peers: list[list[str | Path]] = [[*PEER, "-p", folder, source] for source in sources]

        def from_cold() -> Figures:
            shutil.rmtree(cache, ignore_errors=True)
            return seconds_of([[*ours, f"-j{jobs}", *sources]])

        def after_an_edit() -> Figures:
            with edited.open("a") as source:
                source.write(f"int edit{edited.stat().st_size}() {{ return 0; }}\n")
            return seconds_of([[*ours, edited]])

        peer_on_all = Contender("clang-tidy", lambda: seconds_of(peers, jobs))
        cold = Contender("cold", from_cold)
        peer_on_one = Contender("clang-tidy", lambda: seconds_of(peers[:1]))
        warm = Contender("warm", after_an_edit)
        uncached = Contender("no cache", lambda: seconds_of([[*ours, "--cache-size=0", edited]]))
        take_turns([peer_on_all, cold, peer_on_one, warm, uncached], rounds)

    print()
    print_table(
        [
            ["", "clang-tidy, s", "mezzo-tidy, s", "ratio", "range", "target"],
            row("one file just edited, warm cache", peer_on_one, warm, "10x"),
            row("the same with no cache", peer_on_one, uncached, "-"),
            row(f"{files} files, cold, -j{jobs}", peer_on_all, cold, "5x" if files == 20 else "-"),
        ]
    )
