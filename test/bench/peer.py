"""Installs PyTorch and real DeepSpeed on first use, and runs the Python peers with them."""

import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from contest import HERE, PEER_VARIABLES, Program, run
from rig import Workload

from scripts.environments import variables_inside
from scripts.workspace import has_gpu, run_quietly


def device_variable() -> dict[str, str]:
    """DeepSpeed reads it, and so does gpt.py."""
    return {"DS_ACCELERATOR": "cuda" if has_gpu() else "cpu"}


def peer_environment() -> dict[str, str]:
    """The variables inside peer-environment.yml."""
    variables = variables_inside(HERE / "peer-environment.yml") | device_variable()
    return variables | {
        "TORCH_EXTENSIONS_DIR": f"{variables['CONDA_PREFIX']}/torch-extensions",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }


def version_in(python: Path, package: str) -> str:
    script = f"from importlib.metadata import version; print(version('{package}'))"
    return run_quietly([python, "-c", script]).strip()


def wait_for_all_or_a_failure(processes: Sequence[subprocess.Popen[bytes]]) -> None:
    while None in (codes := [process.poll() for process in processes]) and not any(codes):
        time.sleep(0.2)


class PyTorch:
    """`scratch` gets all of torch.compile's caches, so the first run is a cold one."""

    def __init__(self, scratch: str) -> None:
        # Where this Python has torch, as on a GPU host, that is the LibTorch of the build.
        self._python = Path(sys.executable)
        self._environment = device_variable()
        if not importlib.util.find_spec("torch"):
            self._environment = peer_environment()
            self._python = Path(self._environment["CONDA_PREFIX"]) / "bin" / "python"
        caches = ["TMPDIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"]
        self._environment |= PEER_VARIABLES | dict.fromkeys(caches, scratch)

    def contender(self, label: str, mode: str, precision: str, workload: Workload) -> Program:
        command = [self._python, HERE / "pytorch.py", mode, precision, *workload.words]
        return Program(label, command, self._environment)

    def version(self) -> str:
        return version_in(self._python, "torch")

    def run_on_cpu(self, script: str, *words: object) -> str:
        variables = self._environment | {"DS_ACCELERATOR": "cpu", "CUDA_VISIBLE_DEVICES": ""}
        return run([self._python, HERE / script, *words], variables).stdout


class PeerRanks:
    """Runs the jobs of DeepSpeed and FSDP2."""

    def __init__(self) -> None:
        self._environment = peer_environment() | PEER_VARIABLES
        self._python = Path(self._environment["CONDA_PREFIX"]) / "bin" / "python"
        self._gpus = len(run_quietly(["nvidia-smi", "-L"]).splitlines()) if has_gpu() else 0

    def version_of(self, package: str) -> str:
        return version_in(self._python, package)

    def run(
        self, script: str, config: Path, shape: list[int], ranks: int, settings: Mapping[str, str]
    ) -> str:
        """Returns all that the ranks printed."""
        processes: list[subprocess.Popen[bytes]] = []
        with tempfile.TemporaryDirectory() as folder:
            logs = [Path(folder, f"{rank}.log") for rank in range(ranks)]
            command = [self._python, HERE / script, config, Path(folder, "rendezvous")]
            try:
                for rank, log in enumerate(logs):
                    with log.open("w") as file:
                        process = subprocess.Popen(
                            [*command, *map(str, shape)],
                            env={**self._environment, **settings, **self._place(rank, ranks)},
                            stdout=file,
                            stderr=file,
                        )
                    processes.append(process)
                wait_for_all_or_a_failure(processes)
            finally:
                for process in processes:
                    process.kill()
                    process.wait()
            output = "".join(log.read_text() for log in logs)
        if any(process.returncode for process in processes):
            sys.exit(f"{output}{script} failed with {config}")
        return output

    def _place(self, rank: int, ranks: int) -> dict[str, str]:
        place = {
            "RANK": str(rank),
            "LOCAL_RANK": str(rank % (self._gpus or ranks)),
            "WORLD_SIZE": str(ranks),
            "LOCAL_SIZE": str(ranks),
        }
        if 0 < self._gpus < ranks:
            # NCCL refuses two ranks on one card, unless it takes them for different hosts.
            place["NCCL_HOSTID"] = f"{os.getpid()}-{rank}"
        return place
