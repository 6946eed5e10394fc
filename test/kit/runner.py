"""Runs the kit's steps, each with a log, and goes on after a failure."""

import contextlib
import json
import os
import re
import signal
import subprocess
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from stages import FAILED, PASSED, Step, Verdict

TIMED_OUT, NOT_RUN = "TIMED OUT", "not run"


@dataclass(frozen=True)
class Result:
    outcome: str
    note: str = ""
    seconds: float = 0


class Runner:
    """It keeps each result in the output folder, so that a later run can go on from there."""

    def __init__(self, source: Path, out: Path, variables: Mapping[str, str]) -> None:
        self._source = source
        self._variables = variables
        self.logs = out / "logs"
        self.logs.mkdir(exist_ok=True)
        self._file = self.logs / "results.json"
        kept = json.loads(self._file.read_text()) if self._file.exists() else {}
        self.results = {key: Result(**fields) for key, fields in kept.items()}

    def has_passed(self, key: str) -> bool:
        return key in self.results and self.results[key].outcome == PASSED

    def timed_out(self, key: str) -> bool:
        return key in self.results and self.results[key].outcome == TIMED_OUT

    def forget(self, prefix: str) -> None:
        self.results = {k: each for k, each in self.results.items() if not k.startswith(prefix)}
        self._save()

    def note(self, key: str, result: Result) -> None:
        self.results[key] = result
        self._save()

    def _save(self) -> None:
        staged = self._file.with_suffix(".new")
        staged.write_text(json.dumps({key: asdict(each) for key, each in self.results.items()}))
        staged.replace(self._file)

    def run(self, key: str, step: Step, seconds: float) -> Result:
        log = self.logs / f"{key.replace(' ', '-')}.log"
        start = time.monotonic()
        status = self._execute(step, log, seconds)
        outcome, note = _verdict(step, status, log.read_text(errors="replace"))
        self.note(key, Result(outcome, note, time.monotonic() - start))
        return self.results[key]

    def _execute(self, step: Step, log: Path, seconds: float) -> int | None:
        with log.open("w") as file:
            process = subprocess.Popen(
                step.command,
                cwd=self._source,
                env={**self._variables, **step.variables},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        try:
            return process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None
        finally:
            _end_session(process.pid)
            process.wait()


def _end_session(session: int) -> None:
    """Ninja and mezzo-run give their children process groups of their own, and any that is left
    would keep cores or the GPU from the next step."""
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.getsid(int(entry.name)) == session:
                os.kill(int(entry.name), signal.SIGKILL)


def _verdict(step: Step, status: int | None, log: str) -> Verdict:
    if status is None:
        return TIMED_OUT, "run the stage again, or with more --minutes"
    if status == 0:
        return step.judge(log)
    lines = log.strip().splitlines() or [f"exit status {status}"]
    causes = [line for line in lines if re.search(r"error:|Error|FAILED", line)]
    return FAILED, (causes[0] if causes else lines[-1]).strip()[:100]
