"""The host that the kit runs on: its torch, its GPU and its build tools."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

# In a process of its own, so that this one holds none of the GPU's memory.
ASK_TORCH = """
import json, torch
gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else ""
print(json.dumps([torch.__version__, torch.utils.cmake_prefix_path, torch.version.cuda or "", gpu]))
"""
TORCH_ADVICE = "Run pip install torch, or set PYTHON to a Python that has it."


@dataclass(frozen=True)
class Host:
    torch_version: str
    torch_prefix: str
    cuda_version: str
    gpu: str

    @staticmethod
    def find() -> "Host":
        """Exits with the cause if something is missing."""
        asked = subprocess.run([sys.executable, "-c", ASK_TORCH], capture_output=True, text=True)
        if asked.returncode != 0:
            cause = asked.stderr.strip().rpartition("\n")[2]
            sys.exit(f"kit: {sys.executable} cannot import torch: {cause}\n{TORCH_ADVICE}")
        host = Host(*json.loads(asked.stdout.splitlines()[-1]))
        needed = ["g++", "cmake", "ctest", "ninja", *(["nvcc"] if host.cuda_version else [])]
        if missing := [name for name in needed if not shutil.which(name, path=search_path())]:
            sys.exit(f"kit: this needs {', '.join(missing)} on the PATH. pip has cmake and ninja.")
        return host

    def __str__(self) -> str:
        cores = len(os.sched_getaffinity(0))
        return f"{self.gpu or 'no GPU'}, {cores} cores, torch {self.torch_version}"

    def variables(self, source: Path, libraries: Path) -> dict[str, str]:
        """mezzo's own settings are left out, so that each step runs as it says."""
        inherited = {name: text for name, text in os.environ.items() if "MEZZO_" not in name}
        return inherited | {
            "PATH": search_path(),
            "PYTHONPATH": f"{source}:{libraries / 'site-packages'}",
            "PYTHONUNBUFFERED": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "CMAKE_PREFIX_PATH": f"{libraries}:{self.torch_prefix}",
            "MEZZO_TIMEOUT": "60",
            "MEZZO_DEVICE": "cuda" if self.gpu else "cpu",
        }


def search_path() -> str:
    """With the usual places of pip's CMake and Ninja, and of nvcc."""
    folders = [Path(sys.executable).parent, *os.get_exec_path(), "/usr/local/cuda/bin"]
    return ":".join(map(str, folders))
