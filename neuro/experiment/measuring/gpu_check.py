"""Measures the standard models on a GPU, and checks our code there against the CPU, within a time limit.

Each part runs in a process of its own, which is killed when its share of the time is over. So a crash, a
hang or a slow compiler costs one part, and torch and JAX never hold the GPU's memory together.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

from neuro.errors import InputError, require_choice
from neuro.experiment.measuring.checks import CheckOutcome, read_journal
from neuro.files.guard import OutputFolder

SUMMARY = "checks.json"

# Each part's share of the time, in the order in which they run. What one leaves passes to the later ones.
_SHARES = {"layers": 5, "training": 11, "distilbert": 10, "bert-base": 8, "gpt2": 10, "xla": 16}
# These take turns at whatever time is left. It is no failure if they do not fit.
_OPTIONAL = "distilbert-compiled", "bert-base-compiled", "wide-decoder", "gpt2-compiled"
_SHORTEST_OPTIONAL_S = 45
_RESERVE = 0.02  # of the time, for ending the last process and writing the summary
_WORKER = "neuro.experiment.measuring.gpu_worker"
_PACKAGES = "neuro-sim", "torch", "transformers", "jax", "nvidia-ml-py"


class _Turn(NamedTuple):
    part: str
    seconds: float
    is_optional: bool


@dataclass(frozen=True)
class GpuCheck:
    """One run of `neuro-sim check-gpu`. Its time counts from when it is made.

    Attributes:
        device: `cuda`, or `cpu` for a rehearsal.
        only: The parts to run, none of which is then optional. By default all run.
    """

    out: Path
    device: str = "cuda"
    minutes: float = 10
    only: Sequence[str] = ()
    started: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        require_choice("--device", self.device, ("cuda", "cpu"))
        for part in self.only:
            require_choice("--only", part, [*_SHARES, *_OPTIONAL])
        if not 0 < self.minutes <= 1440:
            raise InputError(f"--minutes must be above 0 and at most 1440, not {self.minutes:g}.")

    def run(self) -> Iterator[CheckOutcome]:
        """Yield each check's outcome. A part's files and the summary are written as soon as it ends."""
        parts = [*_SHARES, *_OPTIONAL]
        names = [SUMMARY, *(f"{part}.yaml" for part in parts), *(f"logs/{part}.log" for part in parts)]
        folder = OutputFolder(self.out, "check-gpu", names, unrecorded=lambda _: ())
        folder.require_replaceable()
        versions = {own.name: own.version for name in _PACKAGES for own in distributions(name=name)}
        machine = {"device": _gpu_name() if self.device == "cuda" else "CPU", "versions": versions}
        rows: list[dict[str, str]] = []
        for turn in self._turns():
            with folder.writing(amends=True) as scratch:
                outcomes = self._take(turn, scratch)
                rows += [outcome._asdict() for outcome in outcomes]
                summary = machine | {"seconds": round(time.monotonic() - self.started), "checks": rows}
                (scratch / SUMMARY).write_text(json.dumps(summary, indent=1) + "\n", "ascii")
            yield from outcomes

    def _seconds_left(self) -> float:
        return max(self.started + 60 * self.minutes * (1 - _RESERVE) - time.monotonic(), 0)

    def _turns(self) -> Iterator[_Turn]:
        """Yield each part with its time limit, which is worked out once the part before it has ended."""
        shares = {part: _SHARES.get(part, max(_SHARES.values())) for part in self.only} or dict(_SHARES)
        for part in list(shares):
            share_of_the_rest = shares[part] / sum(shares.values())
            del shares[part]
            yield _Turn(part, share_of_the_rest * self._seconds_left(), is_optional=False)
        for part in () if self.only else _OPTIONAL:
            yield _Turn(part, self._seconds_left(), is_optional=True)

    def _take(self, turn: _Turn, scratch: Path) -> list[CheckOutcome]:
        """Run a part in a process that writes its log, and any measurement, in `scratch`."""
        part, seconds = turn.part, turn.seconds
        if turn.is_optional and seconds < _SHORTEST_OPTIONAL_S:
            return [CheckOutcome(part, "timings", "not run", f"no time was left. Give --only {part}")]
        log = scratch / "logs" / f"{part}.log"
        log.parent.mkdir()
        with TemporaryDirectory(prefix="neuro-sim-") as work:
            journal = Path(work, "journal")
            code = _run_for(seconds, [part, self.device, str(seconds), str(journal)], log)
            for measurement in Path(work).glob(f"{part}.yaml"):
                (scratch / measurement.name).write_bytes(measurement.read_bytes())
            if code is not None:
                return read_journal(part, journal, "failed", f"the process ended with the code {code}")
            cause = f"{seconds:.0f} s were not enough. Give --only {part}, or more --minutes"
            return read_journal(part, journal, "not run" if turn.is_optional else "failed", cause)


def _gpu_name() -> str:
    import torch

    if torch.version.cuda is None:
        raise InputError(
            f"torch {torch.__version__} is built without CUDA. On a machine with an NVIDIA GPU, run "
            "`make gpu` in a clone, which installs a build with it."
        )
    if not torch.cuda.is_available():
        raise InputError(
            f"torch finds no NVIDIA GPU that runs CUDA {torch.version.cuda}. Check the GPU and its driver "
            "with nvidia-smi, and check CUDA_VISIBLE_DEVICES."
        )
    return torch.cuda.get_device_name()


def _run_for(seconds: float, arguments: Sequence[str], log: Path) -> int | None:
    """Run a worker and return its exit status, or kill it and all that it started and return None."""
    command = [sys.executable, "-P", "-u", "-m", _WORKER, *arguments]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    with log.open("wb") as output:
        worker = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        return worker.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        if worker.poll() is None:
            for process in psutil.Process(worker.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            worker.kill()
            with suppress(subprocess.TimeoutExpired):  # a process that is stuck in a driver may never end
                worker.wait(2)
