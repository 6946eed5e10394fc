"""Runs mezzo-audit on the lab's programs."""

import json
import os
import subprocess
from dataclasses import dataclass

from lab import PROGRAMS, Program


def by_hand(name):
    source = PROGRAMS / "audit" / f"{name}.cpp"
    return Program(f"audit_{name}", ((source.name, source.read_bytes()),), by_hand=True)


PLANTED = by_hand("planted")
HABITS = by_hand("habits")


def region_of(program, name, mark="region"):
    """The place that the program marks with `// region: name`."""
    ((file, contents),) = program.files
    lines = contents.decode().splitlines()
    (number,) = [i + 1 for i, line in enumerate(lines) if line.endswith(f"// {mark}: {name}")]
    return f"{file}:{number}"


@dataclass
class Audit:
    returncode: int
    stdout: str
    stderr: str
    report: dict | None

    def of(self, precision):
        assert self.report, self.stderr
        return self.report["types"][precision]

    def profile(self, precision):
        return (self.report["fp32"] if precision == "fp32" else self.of(precision))["profile"]

    def faults(self, precision):
        return [each for each in self.of(precision)["findings"] if each["severity"] == "fault"]

    def op(self, precision, name):
        (found,) = [each for each in self.of(precision)["ops"] if each["name"] == name]
        return found

    def parameter(self, precision, name):
        (found,) = [each for each in self.of(precision)["parameters"] if each["name"] == name]
        return found


class Auditor:
    def __init__(self, lab, folder, profiles):
        self.lab = lab
        self.profiles = profiles
        self.folder = folder
        self.temporary = folder / "temporary"
        self.temporary.mkdir()

    def start(self, *words, **variables):
        """A Program among the words stands for its path."""
        words = [self.lab.path_of(each) if isinstance(each, Program) else each for each in words]
        variables = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", **variables}
        variables.setdefault("MEZZO_LOWER", "all")
        return subprocess.Popen(
            [self.lab.tool("mezzo-audit"), *words],
            cwd=self.folder,
            env={**os.environ, "TMPDIR": str(self.temporary), **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def __call__(self, *command, options=(), steps=8, **variables):
        report = self.folder / "report.json"
        report.unlink(missing_ok=True)
        words = [
            *([f"--steps={steps}"] if steps else []),
            "--json",
            report,
            *([] if self.profiles else ["--no-profile"]),
            *options,
            "--",
            *command,
        ]
        process = self.start(*words, **variables)
        stdout, stderr = process.communicate(timeout=1200)
        assert not list(self.temporary.glob("mezzo-audit-*"))
        results = json.loads(report.read_text()) if report.exists() else None
        return Audit(process.returncode, stdout, stderr, results)
