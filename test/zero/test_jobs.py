"""Whole jobs: errors between ranks, kills, stalls, other rank counts and a memory cap.

CMakeLists.txt passes the programs' paths in variables.
"""

import contextlib
import csv
import itertools
import json
import os
import re
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from hosts import two_hosts

from scripts.workspace import read_figures

STAGES = [0, 1, 2, 3]
BF16 = {"bf16": {"enabled": True}}
ACCUMULATION = {"gradient_accumulation_steps": 2}
DISAGREE = "the ranks disagree"


def cases(quick, every):
    rest = [case for case in every if case not in quick]
    return [*quick, *(pytest.param(*case, marks=pytest.mark.full) for case in rest)]


def config(stage, **keys):
    zero = {
        "stage": stage,
        "stage3_param_persistence_threshold": 0,
        "stage3_max_reuse_distance": 0,
        "stage3_prefetch_bucket_size": 0,
        "reduce_bucket_size": 5e5,
        "allgather_bucket_size": 5e5,
    }
    return {"zero_optimization": zero, **keys}


@dataclass(frozen=True)
class Ended:
    returncode: int
    stdout: str
    stderr: str
    at: float

    def rows(self):
        assert self.returncode == 0, self.stderr
        return [read_figures(line) for line in self.stdout.splitlines()]

    def blames(self, rank):
        """The label of a rank's own lines comes before the message, and does not count."""
        return re.search(rf"mezzo(-run)?: .*\branks? {rank}\b", self.stderr) is not None


@dataclass(frozen=True)
class Jobs:
    """They run one after another in a folder."""

    folder: Path

    def launch(self, command, settings, **variables):
        (self.folder / "ds.json").write_text(json.dumps(settings))
        inherited = {key: value for key, value in os.environ.items() if "MEZZO_" not in key}
        own = {"MEZZO_CONFIG": "ds.json", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
        # Files, since a pipe would make this wait for any process that is left behind.
        stdout, stderr = self.folder / "stdout", self.folder / "stderr"
        with stdout.open("w") as out, stderr.open("w") as err:
            job = subprocess.Popen(
                [str(word) for word in command],
                cwd=self.folder,
                env={**inherited, **own, **variables},
                stdout=out,
                stderr=err,
            )
        with contextlib.suppress(subprocess.TimeoutExpired):
            job.wait(timeout=120)
        ended = Ended(job.returncode, stdout.read_text(), stderr.read_text(), time.time())
        left = self._processes()
        for pid in left:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        assert ended.returncode is not None, f"the job hung\n{ended.stderr}"
        assert not left, f"processes were left behind\n{ended.stderr}"
        return ended

    def run(self, ranks, settings, *scenario, **variables):
        command = [os.environ["MEZZO_RUN"], "-n", ranks, os.environ["MEZZO_SCENARIOS"], *scenario]
        return self.launch(command, settings, **variables)

    def resume(self, ranks, stage, end):
        """Checks that the job ends where one process would, and returns where it began."""
        [row] = self.run(ranks, config(stage, **ACCUMULATION), "resume", end).rows()
        assert row["error"] < 1e-5
        return row["first"]

    def errors(self):
        """What each rank caught."""
        return {int(file.suffix[1:]): file.read_text() for file in self.folder.glob("error.*")}

    def _processes(self):
        """Only the job's own have this folder as their working one."""
        found = []
        for link in Path("/proc").glob("[0-9]*/cwd"):
            with contextlib.suppress(OSError):
                if link.readlink() == self.folder:
                    found.append(int(link.parent.name))
        return found


@pytest.fixture
def jobs(tmp_path):
    return Jobs(tmp_path.resolve())


def test_a_checkpoint_passes_through_every_stage_and_rank_count(jobs):
    # An odd number of micro-batches leaves an accumulation unfinished.
    legs = [(3, 3, 3), (2, 1, 7), (1, 0, 10), (4, 2, 14)]
    firsts = [jobs.resume(ranks, stage, end) for ranks, stage, end in legs]
    assert firsts == [0, 3, 7, 10]


@pytest.mark.parametrize("stage", [3, *(pytest.param(n, marks=pytest.mark.full) for n in range(3))])
def test_two_hosts_train_and_save_as_one_process_would(jobs, stage):
    settings = config(stage, **ACCUMULATION)
    with two_hosts(jobs.folder) as hosts:
        command = hosts.mpirun(2, os.environ["MEZZO_SCENARIOS"], "resume", "6")
        rows = jobs.launch(command, settings).rows()
        assert hosts.bytes_sent() > 10_000
    assert [row["error"] for row in rows] == pytest.approx([0] * 4, abs=1e-5)
    assert jobs.resume(1, 0, 8) == 6


@pytest.mark.full
@pytest.mark.parametrize("stop", [4, 5])
@pytest.mark.parametrize("saved_stage", STAGES)
@pytest.mark.parametrize("resumed_stage", STAGES)
def test_a_checkpoint_resumes_at_another_rank_count(jobs, saved_stage, resumed_stage, stop):
    # The cases share out the pairs of rank counts.
    pairs = list(itertools.permutations([1, 2, 3, 4], 2))
    saved_ranks, resumed_ranks = pairs[(4 * saved_stage + resumed_stage + 5 * stop) % len(pairs)]
    assert jobs.resume(saved_ranks, saved_stage, stop) == 0
    assert jobs.resume(resumed_ranks, resumed_stage, 10) == stop


CALLS = ["write", "backward", "clip", "step", "set_rate", "load"]
CALLS += ["save_checkpoint", "load_checkpoint"]


@pytest.mark.parametrize(
    ("call", "stage"),
    cases(
        [("write", 3), ("backward", 2), ("set_rate", 0), ("save_checkpoint", 1)],
        # Below stage 3 each rank has all of so small a weight, and a write to it is merged.
        [case for case in itertools.product(CALLS, STAGES) if case[0] != "write"],
    ),
)
def test_a_call_that_only_one_rank_makes_is_an_error_on_all(jobs, call, stage):
    ended = jobs.run(2, config(stage, **BF16), "disagree", call)
    assert ended.returncode != 0
    caught = {rank: DISAGREE in text for rank, text in jobs.errors().items()}
    assert caught == {0: True, 1: True}, ended.stderr


@pytest.mark.parametrize(("rank", "stage"), cases([(1, 3)], itertools.product([0, 1], STAGES)))
def test_a_rank_that_runs_out_of_data_is_an_error(jobs, rank, stage):
    ended = jobs.run(2, config(stage), "end_early", rank)
    assert ended.returncode != 0
    assert DISAGREE in ended.stderr


@pytest.mark.parametrize(("stage", "ranks"), cases([(3, 2)], [(stage, 3) for stage in STAGES]))
def test_the_first_rank_may_save_after_the_others_have_returned(jobs, stage, ranks):
    assert jobs.run(ranks, config(stage, **BF16), "save_last").rows() == [{"error": 0}]


@pytest.mark.parametrize(("rank", "stage"), cases([(1, 3)], itertools.product([0, 2], STAGES)))
def test_a_killed_rank_ends_the_job_within_ten_seconds(jobs, rank, stage):
    ended = jobs.run(3, config(stage, **ACCUMULATION), "fail", rank, "kill")
    assert ended.returncode != 0
    assert ended.at - (jobs.folder / "failed").stat().st_mtime < 10
    assert ended.blames(rank), ended.stderr
    assert jobs.resume(1, 0, 8) == 4


@pytest.mark.parametrize(
    ("how", "rank", "stage"),
    cases([("sleep", 1, 2)], [("sleep", 0, 0), ("sleep", 1, 3), ("stop", 0, 1), ("stop", 1, 3)]),
)
def test_a_stalled_rank_ends_the_job_after_the_time_out(jobs, how, rank, stage):
    # It also bounds the wait for the other rank's start, and for its save on a busy disk.
    ended = jobs.run(2, config(stage, **ACCUMULATION), "fail", rank, how, MEZZO_TIMEOUT="12")
    assert ended.returncode != 0
    assert (jobs.folder / "failed").exists(), ended.stderr
    assert ended.blames(rank), ended.stderr
    assert jobs.resume(1, 0, 8) == 4


@pytest.mark.parametrize(
    ("rank", "fraction", "stage"),
    cases([(1, 0.5, 3)], itertools.product([0, 1], [0, 0.2, 0.8, 0.99], [1, 3])),
)
def test_a_kill_during_a_save_leaves_a_whole_checkpoint(jobs, rank, fraction, stage):
    ended = jobs.run(2, config(stage, **ACCUMULATION), "die_saving", rank, fraction)
    assert ended.returncode != 0 and not jobs.errors(), ended.stderr
    # A save has taken effect a few calls before rank 0's last.
    assert jobs.resume(3, 2, 10) in ([4, 6] if fraction > 0.9 and rank == 0 else [4])


@pytest.mark.full
@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("series", range(10))
def test_a_hundred_kills_during_saves_lose_nothing(jobs, ranks, series):
    saved = 0
    for kill in range(10):
        settings = config((series + kill) % 4, **ACCUMULATION)
        ended = jobs.run(ranks, settings, "die_at_random", 10 * series + kill)
        assert ended.returncode != 0 and not jobs.errors(), ended.stderr
        found = read_figures(ended.stdout)
        assert found["first"] in (saved, saved + 1) and found["error"] < 1e-4
        saved = int((jobs.folder / "saved").read_text().split()[-1])
    end = saved + 4
    assert jobs.resume(2, 3, end) in (saved, saved + 1)
    # The next save has cleared away what the kills left.
    assert not (jobs.folder / "run" / ".mezzo-saving").exists()
    assert len(list((jobs.folder / "run").iterdir())) <= 4


@pytest.mark.parametrize(
    ("stage", "precision", "ranks"),
    cases([(3, "bf16", 2)], itertools.product([1, 2, 3], ["fp32", "bf16"], [1, 2])),
)
def test_pointers_from_before_sharding_follow_the_weights(jobs, stage, precision, ranks):
    settings = config(stage, bf16={"enabled": precision == "bf16"})
    if ranks == 1:
        settings["zero_optimization"]["offload_optimizer"] = {"device": "cpu"}
    rows = jobs.run(ranks, settings, "keep_pointers").rows()
    error = pytest.approx(0, abs=2e-2 if precision == "bf16" else 1e-5)
    assert rows == [{"lag": 0, "error": error}] * 2


@pytest.mark.parametrize(("how", "ranks"), cases([("exit", 2)], [("return", 3), ("exit", 1)]))
def test_a_job_that_ends_finishes_its_save(jobs, how, ranks):
    assert jobs.run(ranks, config(3, **ACCUMULATION), "leave_saving", how).rows() == []
    assert jobs.resume(1, 0, 6) == 3


@pytest.mark.parametrize(
    ("batches", "stage"),
    cases([("same", 2), ("different", 3)], itertools.product(["same", "different"], STAGES)),
)
def test_the_first_rank_alone_warns_prints_and_logs(jobs, batches, stage):
    logs = {"steps_per_print": 1, "csv_monitor": {"enabled": True, "job_name": "logs"}}
    ended = jobs.run(3, config(stage, **logs), "feed", batches)
    assert ended.returncode == 0, ended.stderr
    assert ended.stderr.count("identical batches") == (1 if batches == "same" else 0)
    assert re.findall(r"mezzo: step (\d+):", ended.stderr) == list("123456")
    with open(jobs.folder / "logs" / "Train_Samples_lr.csv") as file:
        assert [row["step"] for row in csv.DictReader(file)] == list("123456")


@pytest.mark.skipif("MEZZO_OWN_MPI" not in os.environ, reason="no MPI")
@pytest.mark.parametrize(
    "stage", [0, 2, *(pytest.param(n, marks=pytest.mark.full) for n in (1, 3))]
)
def test_a_program_with_its_own_mpi_is_left_alone_or_refused(jobs, stage):
    command = [os.environ["MEZZO_MPIEXEC"], "-n", 2, os.environ["MEZZO_OWN_MPI"]]
    ended = jobs.launch(command, config(stage))
    if stage == 0:
        assert ended.rows() == [{"ranks": 2, "error": pytest.approx(0, abs=1e-5)}]
    else:
        assert ended.returncode != 0
        assert re.search(r"mezzo: .*MPI", ended.stderr), ended.stderr


@pytest.mark.full
def test_a_model_trains_at_stage_3_under_a_cap_that_stage_0_exceeds(jobs):
    # In bytes a parameter. With Adam on four ranks, stage 0 needs 16 and stage 3 needs 4.
    cap = 8
    sharded = jobs.run(4, config(3, **BF16), "train_under_cap", cap)
    print(sharded.stdout)
    first, _, last = sharded.rows()
    assert last["loss"] < 0.9 * first["loss"]
    assert last["built"] < 3, "the fp32 model, at 4, must never be whole"

    whole = jobs.run(4, config(0, **BF16), "train_under_cap", cap)
    assert whole.returncode != 0
    assert re.search("allocate memory|bad_alloc", whole.stderr), whole.stderr
