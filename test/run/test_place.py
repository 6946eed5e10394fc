"""What each launcher's variables say about a process, and about where its job meets."""

import pytest
from jobs import COLLECTIVES, slurm_variables, torchrun_variables

SLURM = slurm_variables(5, 8) | {"SLURM_LOCALID": 1}
TORCHRUN = torchrun_variables(3, 16, 29500) | {"LOCAL_RANK": 2}
MPICH = {"PMI_RANK": 2, "PMI_SIZE": 4, "MPI_LOCALRANKID": 0}
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": 3, "OMPI_COMM_WORLD_SIZE": 6, "OMPI_COMM_WORLD_LOCAL_RANK": 1}
BY_HAND = {"RANK": 1, "WORLD_SIZE": 2, "LOCAL_RANK": 1}

PLACES = {
    "alone": ({}, "none 0 1 0"),
    "a stray RANK": ({"RANK": 3}, "none 0 1 0"),
    "MPICH": (MPICH, "mpirun 2 4 0"),
    "Open MPI": (OPEN_MPI, "mpirun 3 6 1"),
    "srun": (SLURM, "slurm 5 8 1"),
    "srun with pmi2": (SLURM | {"PMI_RANK": 5, "PMI_SIZE": 8}, "slurm 5 8 1"),
    "a batch script": ({"SLURM_PROCID": 0, "SLURM_NTASKS": 8, "SLURM_LOCALID": 0}, "none 0 1 0"),
    "salloc's shell": (SLURM | {"SLURM_STEP_ID": 4294967290}, "none 0 1 0"),
    "srun --pty": (SLURM | {"SLURM_PTY_PORT": 40000}, "none 0 1 0"),
    "torchrun": (TORCHRUN, "torchrun 3 16 2"),
    "torchrun under srun": (SLURM | TORCHRUN, "torchrun 3 16 2"),
    "mpirun under srun": (SLURM | MPICH, "mpirun 2 4 0"),
    "by hand": (BY_HAND, "torchrun 1 2 1"),
    "by hand under srun": (SLURM | BY_HAND, "torchrun 1 2 1"),
    "one process in each container": ({"RANK": 1, "WORLD_SIZE": 2}, "torchrun 1 2 -1"),
    "copied from srun": (SLURM | {"RANK": 5, "WORLD_SIZE": 8}, "slurm 5 8 1"),
}


@pytest.mark.parametrize(("variables", "place"), PLACES.values(), ids=PLACES)
def test_place(jobs, variables, place):
    assert jobs.run(COLLECTIVES, "place", **variables).stdout == place + "\n"


def test_with_no_local_rank_the_rank_chooses_the_gpu(jobs):
    assert jobs.run(COLLECTIVES, "gpu", RANK=6, WORLD_SIZE=8, LOCAL_RANK=1).stdout == "1\n"
    assert jobs.run(COLLECTIVES, "gpu", RANK=6, WORLD_SIZE=8).stdout == "2\n"


def test_mezzo_run_comes_before_the_launcher_that_started_it(jobs):
    result = jobs.launch(2, "--all-stdout", COLLECTIVES, "place", **SLURM, **MPICH)
    assert sorted(result.stdout.splitlines()) == ["[rank 1] mezzo-run 1 2 1", "mezzo-run 0 2 0"]


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        (BY_HAND | {"RANK": 2}, "RANK is '2', but must be a whole number from 0 to 1"),
        (BY_HAND | {"RANK": -1}, "RANK is '-1'"),
        (BY_HAND | {"WORLD_SIZE": 0}, "WORLD_SIZE is '0'"),
        (BY_HAND | {"LOCAL_RANK": 2}, "LOCAL_RANK is '2'"),
        (MPICH | {"PMI_SIZE": "4x"}, "PMI_SIZE is '4x'"),
        (TORCHRUN, "which torchrun cannot start.\nUse mezzo-run, mpirun or srun"),
        *[({"MEZZO_TIMEOUT": bad}, f"TIMEOUT is '{bad}'") for bad in ["0", "-1", "5m", "inf"]],
    ],
)
def test_what_makes_no_sense_is_refused(jobs, variables, message):
    result = jobs.run(COLLECTIVES, "values", **variables)
    assert result.code == 1
    assert message in result.stderr


@pytest.mark.parametrize(
    ("variables", "host"),
    [
        (SLURM | {"SLURM_STEP_NODELIST": "gpu[07-09,12],login1"}, "gpu07"),
        (SLURM | {"SLURM_STEP_NODELIST": "r[1-2]n[03,05]-ib"}, "r1n03-ib"),
        (SLURM | {"SLURM_STEP_NODELIST": "a-1,b[1-2]"}, "a-1"),
        (SLURM | {"SLURM_STEP_NODELIST": "a,b", "MASTER_ADDR": "a-ib"}, "a-ib"),
        (SLURM | {"SLURM_STEP_NODELIST": "a", "SLURM_STEP_NUM_NODES": 1}, "127.0.0.1"),
        (OPEN_MPI | {"OMPI_COMM_WORLD_LOCAL_SIZE": 6}, "127.0.0.1"),
    ],
)
def test_gpu_ranks_meet_where_rank_0_runs(jobs, variables, host):
    assert (
        jobs.run(COLLECTIVES, "address", MASTER_PORT=1234, **variables).stdout == f"{host} 1234\n"
    )


def test_steps_of_one_job_meet_at_different_ports(jobs):
    job = SLURM | {"SLURM_JOB_ID": 1, "SLURM_STEP_NUM_NODES": 1}
    steps = [jobs.run(COLLECTIVES, "address", **job | {"SLURM_STEP_ID": step}) for step in (0, 1)]
    assert steps[0].stdout != steps[1].stdout


def test_open_mpi_on_several_machines_needs_an_address(jobs):
    assert "Set MASTER_ADDR" in jobs.run(COLLECTIVES, "address", **OPEN_MPI).stderr
