"""Starts test jobs and watches their processes. MEZZO_BUILD names the build folder."""

import contextlib
import itertools
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

BUILD = Path(os.environ["MEZZO_BUILD"])
MEZZO_RUN = BUILD / "bin" / "mezzo-run"
COLLECTIVES = BUILD / "test" / "run" / "collectives"
AGENT_STORE = BUILD / "test" / "run" / "agent_store"
# The NCCL plugin with a process group that needs no GPU: see store_group.cpp.
ON_STORE_GROUP = [COLLECTIVES, "--plugin", *(BUILD / "test" / "run").glob("stand_in/*.so")]

# Far more than any ending takes on a busy machine, and far less than the ranks would sleep.
SECONDS_TO_END = 60
PORT_NUMBERS = itertools.count(100 * os.getpid())
LAUNCH_VARIABLE = re.compile(r"(SLURM|PMIX?|OMPI|MPI|MASTER|TORCHELASTIC|LOCAL|MEZZO|OMP|NCCL)_")


def has_plugin(name):
    return any((BUILD / "lib").glob(f"libmezzo-{name}-*.so"))


def has_gpu():
    listing = ["nvidia-smi", "--list-gpus"]
    return shutil.which(listing[0]) and subprocess.run(listing, capture_output=True).returncode == 0


needs_mpi = pytest.mark.skipif(not has_plugin("mpi"), reason="mezzo was built without MPI")
needs_gpu = pytest.mark.skipif(not (has_plugin("nccl") and has_gpu()), reason="needs an NVIDIA GPU")


def heed_interrupts():
    """Tests that were started with `&` or nohup ignore these, and their children would too."""
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT:
        signal.signal(number, signal.SIG_DFL)


def free_port():
    """From below the range in which Linux could give it to any other connection meanwhile."""
    while True:
        port = 10000 + next(PORT_NUMBERS) % 10000
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def torchrun_variables(rank, ranks, port):
    return {
        "TORCHELASTIC_RUN_ID": "test",
        "RANK": rank,
        "LOCAL_RANK": rank,
        "WORLD_SIZE": ranks,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
    }


def slurm_variables(rank, ranks):
    return {
        "SLURM_JOB_ID": os.getpid(),
        "SLURM_STEP_ID": 0,
        "SLURM_STEP_NUM_TASKS": ranks,
        "SLURM_PROCID": rank,
        "SLURM_LOCALID": 0,
    }


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str


def finish(process, stdin="", seconds=120):
    stdout, stderr = process.communicate(stdin.encode("latin-1"), timeout=seconds)
    return Result(process.returncode, stdout.decode("latin-1"), stderr.decode("latin-1"))


class Jobs:
    """A test's processes are known by their working folder, which is its own."""

    def __init__(self, folder):
        self.folder = folder.resolve()

    def start(self, *command, **variables):
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not LAUNCH_VARIABLE.match(name) and name not in ("RANK", "WORLD_SIZE")
        }
        return subprocess.Popen(
            [str(word) for word in command],
            cwd=self.folder,
            env=inherited | {name: str(value) for name, value in variables.items()},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: (os.setpgrp(), heed_interrupts()),
        )

    def run(self, *command, stdin="", **variables):
        return finish(self.start(*command, **variables), stdin)

    def launch(self, ranks, *command, **options):
        return self.run(MEZZO_RUN, "-n", ranks, *command, **options)

    def hold(self, ranks, *program):
        """A job whose ranks have connected. It goes on when its stdin is closed."""
        process = self.start(MEZZO_RUN, "-n", ranks, *program, "hold")
        assert process.stdout.readline() == b"ready\n", finish(process).stderr
        return process

    def processes(self):
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (process / "cwd").readlink() == self.folder:
                    found.append(int(process.name))
        return found

    def listening_addresses(self):
        if not shutil.which("ss"):
            pytest.skip("needs ss, from iproute2")
        sockets = subprocess.check_output(["ss", "-Hlntup"], text=True).splitlines()
        owners = [f"pid={pid}," for pid in self.processes()]
        own = [line for line in sockets if any(owner in line for owner in owners)]
        return {line.split()[4].rpartition(":")[0] for line in own}

    def kill_all(self):
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
