"""The NCCL plugin under each launcher. Only its process group needs a GPU."""

import shutil
import socket

import pytest
from hosts import ADDRESSES
from jobs import (
    AGENT_STORE,
    COLLECTIVES,
    ON_STORE_GROUP,
    finish,
    free_port,
    has_plugin,
    needs_gpu,
    needs_mpi,
    slurm_variables,
    torchrun_variables,
)


def assert_all_succeed(processes):
    for rank, process in enumerate(processes):
        result = finish(process)
        assert (result.code, result.stdout) == (0, f"ok {rank} of {len(processes)}\n")


@pytest.mark.parametrize("ranks", [1, 3])
def test_ranks_meet_under_mezzo_run(jobs, ranks):
    result = jobs.launch(ranks, *ON_STORE_GROUP, "values")
    # With no name server, LibTorch warns that it cannot name a socket.
    said = [line for line in result.stderr.splitlines() if "hostname of the client" not in line]
    assert (result.code, result.stdout, said) == (0, f"ok 0 of {ranks}\n", [])


@pytest.mark.parametrize(
    "program", [ON_STORE_GROUP, pytest.param([COLLECTIVES, "--gpu"], marks=needs_gpu)]
)
def test_they_listen_on_loopback_only(jobs, program):
    process = jobs.hold(2, *program)
    assert jobs.listening_addresses() - {"[::1]"} == {"127.0.0.1"}
    assert finish(process).code == 0


def test_ranks_meet_by_torchruns_variables(jobs):
    port = free_port()
    assert_all_succeed(
        [
            jobs.start(*ON_STORE_GROUP, "values", **torchrun_variables(rank, 2, port))
            for rank in range(2)
        ]
    )


@pytest.mark.skipif(not shutil.which("torchrun"), reason="needs torchrun, from PyTorch")
def test_ranks_meet_in_torchruns_own_store(jobs):
    where = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    result = jobs.run(
        "torchrun", "--nproc-per-node=2", *where, "--no-python", *ON_STORE_GROUP, "values"
    )
    assert (result.code, sorted(result.stdout.splitlines())) == (0, ["ok 0 of 2", "ok 1 of 2"])


def test_a_restarted_job_ignores_what_earlier_attempts_left_in_the_agents_store(jobs):
    port = free_port()
    agent = jobs.start(AGENT_STORE, port)
    assert agent.stdout.readline() == b"ready\n"

    def start(rank, restarts, *command, **variables):
        variables |= {"TORCHELASTIC_USE_AGENT_STORE": True, "TORCHELASTIC_RESTART_COUNT": restarts}
        return jobs.start(
            *ON_STORE_GROUP, *command, **torchrun_variables(rank, 2, port), **variables
        )

    # An agent counts only the failures of its own ranks, so the counts differ, and they repeat.
    for alone in range(2):
        failed = finish(start(alone, 0, "values", MEZZO_TIMEOUT=1))
        assert f"mezzo: rank {1 - alone} stalled" in failed.stderr
        assert_all_succeed([start(0, 0, "values"), start(1, 1, "values")])


def test_ranks_meet_across_hosts_by_slurms_variables(jobs, hosts):
    nodes = {"SLURM_STEP_NODELIST": ADDRESSES[0].removesuffix("1") + "[1-2]"}
    assert_all_succeed(
        [
            jobs.start(
                *hosts.on(rank, *ON_STORE_GROUP, "values"), **slurm_variables(rank, 2), **nodes
            )
            for rank in range(2)
        ]
    )


@needs_mpi
def test_ranks_meet_across_hosts_under_mpirun(jobs, hosts):
    result = jobs.run(*hosts.mpirun(1, *ON_STORE_GROUP, "values"))
    assert (result.code, sorted(result.stdout.splitlines())) == (0, ["ok 0 of 2", "ok 1 of 2"])


@pytest.mark.parametrize("present", [0, 1])
def test_a_rank_that_never_starts_is_named(jobs, present):
    variables = torchrun_variables(present, 2, free_port())
    result = jobs.run(*ON_STORE_GROUP, "values", MEZZO_TIMEOUT=0.5, **variables)
    assert result.code == 1
    assert f"mezzo: rank {1 - present} stalled" in result.stderr


@pytest.mark.parametrize(
    ("error", "message"),
    [("timeout", "mezzo: rank 1 stalled"), ("network", "mezzo: NCCL failed: a rank has died")],
)
def test_an_error_that_the_group_notices_ends_the_job(jobs, error, message):
    result = jobs.launch(2, *ON_STORE_GROUP, "within", "sleep", 1, STAND_IN_ERROR=error)
    assert result.code == 1
    assert message in result.stderr


def test_a_port_that_is_taken_is_reported(jobs):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = jobs.run(
            *ON_STORE_GROUP, "values", **torchrun_variables(0, 2, taken.getsockname()[1])
        )
    assert result.code == 1
    assert "Set MASTER_PORT to a free one" in result.stderr


def test_only_ranks_that_share_a_gpu_pose_as_hosts(jobs):
    result = jobs.launch(3, *ON_STORE_GROUP, "host-id", STAND_IN_GPUS="aba")
    lines = sorted(result.stderr.splitlines())
    first, second, third = (line.split("'")[1] for line in lines)
    assert second == ""
    assert len({first, second, third}) == 3


def test_a_gpu_that_cannot_be_used_is_reported(jobs):
    result = jobs.run(COLLECTIVES, "--gpu", "values", CUDA_VISIBLE_DEVICES="")
    assert result.code == 1
    assert ("cannot use GPU 0" if has_plugin("nccl") else "Install NCCL") in result.stderr


# With too few GPUs, ranks share them.
@needs_gpu
@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_values(jobs, ranks):
    result = jobs.launch(ranks, COLLECTIVES, "--gpu", "values")
    assert (result.code, result.stdout) == (0, f"ok 0 of {ranks}\n")
