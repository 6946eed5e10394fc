"""The collectives between CPU ranks, under each launcher."""

import os
from pathlib import Path

import pytest
from jobs import COLLECTIVES, SECONDS_TO_END, finish, needs_mpi, slurm_variables, wait_until

pytestmark = needs_mpi

# With no launcher to talk to, MPI would listen on the network for nothing.
NO_NETWORK = {"UCX_TLS": "self,sm"}


def successes(ranks):
    return [f"ok {rank} of {ranks}" for rank in range(ranks)]


# Above 8 ranks exchange() takes another route.
@pytest.mark.parametrize(
    "ranks", [1, 2, 3, *(pytest.param(n, marks=pytest.mark.full) for n in (4, 9))]
)
def test_values(jobs, ranks):
    result = jobs.launch(ranks, COLLECTIVES, "values")
    assert (result.code, result.stdout, result.stderr) == (0, f"ok 0 of {ranks}\n", "")


def test_values_where_ranks_cannot_read_each_others_memory(jobs):
    assert jobs.launch(3, COLLECTIVES, "values", MPIR_CVAR_CH4_CMA_ENABLE=0).code == 0


def test_values_with_no_launcher(jobs):
    assert jobs.run(COLLECTIVES, "values", **NO_NETWORK).stdout == "ok 0 of 1\n"


@pytest.mark.full
def test_rows_over_2_gib(jobs):
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 16 << 30:
        pytest.skip("needs 16 GiB of memory")
    assert jobs.launch(2, COLLECTIVES, "huge").code == 0


def test_mpirun(jobs):
    result = jobs.run("mpirun", "-n", 3, COLLECTIVES, "values", **NO_NETWORK)
    assert (result.code, sorted(result.stdout.splitlines())) == (0, successes(3))


@pytest.mark.full
@pytest.mark.parametrize("when", ["before", "after"])
def test_mpirun_names_a_stalled_rank(jobs, when):
    command = ["mpirun", "-n", 3, COLLECTIVES, when, "stop", 1]
    result = jobs.run(*command, MEZZO_TIMEOUT=2, **NO_NETWORK)
    assert result.code != 0
    assert "mezzo: rank 1 stalled" in result.stderr
    wait_until(lambda: not jobs.processes(), SECONDS_TO_END)


def test_slurms_variables(jobs):
    # mpirun stands in for srun --mpi=pmi2.
    variables = " ".join(
        f"{name}={value}" for name, value in slurm_variables("$PMI_RANK", 2).items()
    )
    task = f"exec env -u MPI_LOCALRANKID {variables} '{COLLECTIVES}' values"
    result = jobs.run("mpirun", "-n", 2, "sh", "-c", task, **NO_NETWORK)
    assert (result.code, sorted(result.stdout.splitlines())) == (0, successes(2))


def test_srun_without_its_mpi_option_is_refused(jobs):
    result = jobs.run(COLLECTIVES, "values", **slurm_variables(0, 2), **NO_NETWORK)
    assert result.code == 1
    assert "Give srun the --mpi option" in result.stderr


def test_another_mpis_launcher_is_refused(jobs):
    variables = {f"OMPI_COMM_WORLD_{name}": 1 for name in ["RANK", "LOCAL_RANK"]}
    result = jobs.run(COLLECTIVES, "values", OMPI_COMM_WORLD_SIZE=2, **variables)
    assert result.code == 1
    assert "Use the mpirun that comes with it" in result.stderr


def test_a_script_that_closes_the_launchers_socket_is_told(jobs):
    result = jobs.launch(2, "bash", "-c", f"exec {{PMI_FD}}>&- '{COLLECTIVES}' values")
    assert result.code == 1
    assert "must leave it open" in result.stderr


def test_a_programs_own_mpi_is_noticed(jobs):
    library = Path(os.environ["MEZZO_MPI_LIBRARY"])
    result = jobs.launch(2, COLLECTIVES, "own-mpi", library)
    assert result.code == 1
    assert "the program has started MPI itself" in result.stderr


def test_a_job_listens_on_no_network_and_leaves_no_shared_memory(jobs):
    process = jobs.hold(2, COLLECTIVES)
    assert jobs.listening_addresses() <= {"127.0.0.1", "[::1]"}
    mappings = [Path(f"/proc/{pid}/maps").read_text().splitlines() for pid in jobs.processes()]
    shared = [line for lines in mappings for line in lines if "/dev/shm/" in line]
    assert all(line.endswith("(deleted)") for line in shared)
    assert finish(process).code == 0


def test_two_hosts(jobs, hosts):
    places = jobs.run(*hosts.mpirun(2, COLLECTIVES, "place")).stdout
    assert sorted(places.splitlines()) == [f"mpirun {rank} 4 {rank % 2}" for rank in range(4)]
    result = jobs.run(*hosts.mpirun(2, COLLECTIVES, "values"))
    assert (result.code, sorted(result.stdout.splitlines())) == (0, successes(4))
    assert hosts.bytes_sent() > 4 << 20


@pytest.mark.full
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_stalled_rank_on_another_host_is_named(jobs, hosts, when):
    result = jobs.run(*hosts.mpirun(1, COLLECTIVES, when, "stop", "1"), MEZZO_TIMEOUT=2)
    assert result.code != 0
    assert "mezzo: rank 1 stalled" in result.stderr
    wait_until(lambda: not jobs.processes(), SECONDS_TO_END)
