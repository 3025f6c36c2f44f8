"""Reads power from the energy counter of a GPU (NVML) or of the CPU's packages (RAPL)."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from neuro.errors import InputError, first_line

POWERCAP = Path("/sys/class/powercap")
UNMETERED = "Energy is not measured: "  # in a measurement's description, before the reason
_POLL_S, _PATIENCE_S, _ENOUGH_MOVES = 0.01, 3.0, 8

T = TypeVar("T")


@dataclass(frozen=True)
class Meter:
    """An energy counter. `joules` reads it, and only ever rises."""

    name: str
    joules: Callable[[], float]

    def during(self, work: Callable[[], T]) -> tuple[T, float]:
        """Return some work's result, and the mean watts while it ran.

        A counter may move only ten times a second, so the mean runs from its first move to its last,
        and short work is repeated until there are enough of them.
        """
        moves: list[tuple[float, float]] = []
        failures: list[Exception] = []
        done = threading.Event()

        def poll() -> None:
            """Note each move of the counter. Polls that fail or give 0, as NVML's may, are left out."""
            last = 0.0
            while not done.wait(_POLL_S):
                try:
                    reading = self.joules()
                except Exception as error:  # each counter's library has its own
                    failures[:] = [error]
                    continue
                if reading > last:
                    if last:
                        moves.append((time.perf_counter(), reading))
                    last = reading

        thread = threading.Thread(target=poll)
        thread.start()
        try:
            result, patience = work(), time.monotonic() + _PATIENCE_S
            while len(moves) < _ENOUGH_MOVES and time.monotonic() < patience:
                work()
        finally:
            done.set()
            thread.join()
        if len(moves) < 2:
            cause = f" ({first_line(failures[0])})" if failures else ""
            raise InputError(f"The energy counter of {self.name} has stopped{cause}. Measure again.")
        (start, before), (end, after) = moves[0], moves[-1]
        return result, (after - before) / (end - start)


def nvml(uuid: str) -> Meter | str:
    """Return a GPU's meter, or why there is none."""
    try:
        import pynvml
    except ImportError:
        return "nvidia-ml-py is not installed"
    try:
        pynvml.nvmlInit()
        handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
        millijoules = partial(pynvml.nvmlDeviceGetTotalEnergyConsumption, handle)
        millijoules()
    except pynvml.NVMLError as error:
        return f"NVML has no energy counter for this GPU ({error})"
    return Meter("NVML, for the whole board", lambda: millijoules() / 1e3)


def rapl() -> Meter | str:
    """Return the meter of all the CPU's packages, or why there is none."""
    try:
        every = sorted(POWERCAP.glob("intel-rapl:*"))  # AMD's have the same name
        zones = [zone for zone in every if (zone / "name").read_text().startswith("package")]
        wraps = {zone: int((zone / "max_energy_range_uj").read_text()) for zone in zones}
        last = {zone: int((zone / "energy_uj").read_text()) for zone in zones}
    except (OSError, ValueError) as error:
        return f"the RAPL counters cannot be read ({error})"
    total = 0

    def joules() -> float:
        nonlocal total
        for zone, wrap in wraps.items():
            reading = int((zone / "energy_uj").read_text())
            total += (reading - last[zone]) % wrap
            last[zone] = reading
        return total / 1e6

    if not zones:
        return "this machine has no RAPL counters"
    joules()
    time.sleep(5 * _POLL_S)
    if not joules():
        return "the RAPL counters stand still"
    return Meter("RAPL, for the CPU's packages without memory", joules)
