"""Ranks that stall, die or leave: the job ends, says which, and leaves nothing behind."""

import signal
import time

import pytest
from jobs import COLLECTIVES, MEZZO_RUN, ON_STORE_GROUP, finish, needs_gpu, needs_mpi

every_transport = pytest.mark.parametrize(
    "program",
    [
        pytest.param([COLLECTIVES], marks=needs_mpi, id="mpi"),
        pytest.param(ON_STORE_GROUP, marks=pytest.mark.full, id="store_group"),
        pytest.param([COLLECTIVES, "--gpu"], marks=needs_gpu, id="nccl"),
    ],
)


def time_out_for(program):
    """NCCL's own set-up counts towards it."""
    return 10 if "--gpu" in program else 2


@every_transport
@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ("before sleep 1", "mezzo: rank 1 stalled"),
        ("after stop 0", "mezzo: rank 0 stalled"),
        ("after sleep 1 2", "mezzo: ranks 1 and 2 stalled"),
        ("within sleep 2", "mezzo: rank 2 stalled"),
        pytest.param("before stop 0", "mezzo: rank 0 stalled", marks=pytest.mark.full),
        pytest.param("after stop 2", "mezzo: rank 2 stalled", marks=pytest.mark.full),
        pytest.param("after differ 1", "makes the same calls", marks=pytest.mark.full),
    ],
)
def test_a_stall_ends_the_job(jobs, program, scenario, message):
    result = jobs.launch(3, "--timeout", time_out_for(program), *program, *scenario.split())
    assert result.code == 1
    assert message in result.stderr
    assert jobs.processes() == []


@every_transport
@pytest.mark.parametrize(
    ("scenario", "code", "message"),
    [
        ("after kill 0", 137, "mezzo-run: rank 0 was killed by signal 9"),
        ("after fail 1", 7, "mezzo-run: rank 1 exited with code 7"),
        ("before vanish 1", 1, "mezzo-run: rank 1 ended while the others still needed it"),
        ("after vanish 1", 1, "mezzo-run: rank 1 ended while the others still needed it"),
        ("after close 1", 1, "mezzo: rank 1 ended while the others wait for it"),
    ],
)
def test_a_rank_that_ends_needs_no_time_out(jobs, program, scenario, code, message):
    result = jobs.launch(2, *program, *scenario.split())
    assert result.code == code
    assert message in result.stderr
    assert jobs.processes() == []


@pytest.mark.full
@needs_mpi
def test_a_suspended_job_does_not_time_out(jobs):
    process = jobs.start(MEZZO_RUN, "-n", 2, "--timeout", 6, COLLECTIVES, "hold")
    assert process.stdout.readline() == b"ready\n"
    process.send_signal(signal.SIGTSTP)
    time.sleep(7)
    process.send_signal(signal.SIGCONT)
    time.sleep(0.5)
    assert finish(process).code == 0
