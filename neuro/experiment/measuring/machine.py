"""Times a model at each shape on one device."""

import math
import platform
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import nn

from neuro.conversion.calls import plain_attention
from neuro.errors import InputError, first_line
from neuro.experiment.measuring import meters, runtimes
from neuro.experiment.measuring.plan import TimingPlan
from neuro.experiment.measuring.source import Samples, streamline, weights

_WARM_UP = 0.3  # of the time that is measured, for clocks and power to settle
_WORTH_A_LARGER_BATCH = 1.05
_LONGEST_CALL_S = 2.0

Row = dict[str, Any]


class Machine:
    """The device that is timed, with its power meter or the reason why it has none."""

    def __init__(self, plan: TimingPlan) -> None:
        self.plan = plan
        self.endings: list[str] = []
        self.device = torch.device(plan.device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self.is_gpu = self.device.type == "cuda"
        self.dtype = torch.float16 if self.is_gpu else torch.float32
        if not self.is_gpu:
            self.name, self.meter = _cpu_name(), meters.rapl()
            return
        if (self.device.index or 0) >= (count := torch.cuda.device_count()):
            raise InputError(f"--device {plan.device}: torch finds {count} CUDA devices. Use --device cpu.")
        torch.cuda.set_device(self.device.index or 0)
        properties = torch.cuda.get_device_properties(self.device)
        self.name, self.meter = properties.name, meters.nvml(str(properties.uuid))

    def idle_w(self) -> float | None:
        if isinstance(self.meter, str):
            return None
        time.sleep(self.plan.seconds)
        return self.meter.during(partial(time.sleep, 2 * self.plan.seconds))[1]

    def timings(
        self,
        runtime: runtimes.Eager,
        phase: str,
        samples: Samples,
        lengths: Sequence[int],
        announce: Callable[[str], None],
        deadline: float = math.inf,
    ) -> Iterator[Row]:
        """Time each batch at every length, until one fails, time is up or, by default, gains run out."""
        throughput = 0.0  # at the last batch size, in samples a second
        for batch in self.plan.sizes:
            if throughput and time.monotonic() > deadline:
                self.endings.append(f"Time ran out before batch {batch}.")
                return
            rows = []
            for length in sorted(lengths, reverse=True):  # the compiler tunes for the first shape it sees
                announce(f"{type(runtime).__name__.lower()} {phase}, batch {batch}, length {length}")
                try:
                    rows.append(self._timing(runtime, phase, samples, batch, length))
                except InputError:
                    raise
                except Exception as error:  # the user's code can raise anything
                    if throughput:
                        self.endings.append(f"Batch {batch} failed ({first_line(error)}).")
                        return
                    raise InputError(
                        f"The model fails on {self.name} at batch {batch} and length {length} "
                        f"({first_line(error)}). Name shapes that it takes with --lengths and --batches."
                    ) from error
            yield from reversed(rows)
            latencies = [row["latency_s"] for row in rows]
            before, throughput = throughput, batch / sum(latencies)
            is_full = max(latencies) > _LONGEST_CALL_S or throughput < _WORTH_A_LARGER_BATCH * before
            if is_full and not self.plan.batches:
                return

    def _timing(self, runtime: runtimes.Eager, phase: str, samples: Samples, batch: int, length: int) -> Row:
        if self.is_gpu:
            torch.cuda.empty_cache()
        call = samples.batch(batch, length, self.device, self.dtype)
        if phase == "decode":
            from neuro.experiment.measuring import decoding

            call = decoding.step(runtime.module, call)
        work = runtime.prepare(call)
        work()
        warm = time.perf_counter() + _WARM_UP * self.plan.seconds
        while time.perf_counter() < warm:
            work()
        timed = partial(runtimes.latencies, work, self.plan.seconds)
        times, watts = (timed(), None) if isinstance(self.meter, str) else self.meter.during(timed)
        low, latency, high = map(_rounded, times)
        row = {"length": length, "batch": batch, "latency_s": latency, "latency_range_s": [low, high]}
        return row if watts is None else row | {"power_w": _rounded(watts)}


def time_model(
    title: str, module: nn.Module, samples: Samples, plan: TimingPlan, announce: Callable[[str], None]
) -> dict[str, Any]:
    """Time a model as planned, and return the content of the measurement's file."""
    machine = Machine(plan)
    if plan.lengths and samples.are_images:
        raise InputError("--lengths: an image has as many tokens as patches. Leave it out.")
    lengths = sorted(set(plan.lengths)) or samples.lengths
    module, timings, methods = module.eval().to(machine.device, torch.float32), [], {}
    with torch.no_grad(), plain_attention():
        probe = samples.batch(1, lengths[-1], machine.device, torch.float32)
        streamline(module, probe)
        counted = weights(module, probe)
        module.to(machine.dtype)
        idle_w = machine.idle_w()
        names, phases = dict.fromkeys(plan.runtimes), ("prefill", "decode")[: 1 + plan.decode]
        deadlines = _even_deadlines(plan.deadline, len(names) * len(phases))
        for name in names:
            runtime = runtimes.Eager(module, machine.device)
            if name == "fused":
                runtime = runtimes.Fused(module, machine.device, plan.compiles)
            for phase in phases:
                rows = machine.timings(runtime, phase, samples, lengths, announce, next(deadlines))
                timings += [{"phase": phase, "runtime": name} | row for row in rows]
            methods[name] = runtime.method

    versions = ", ".join(f"{name} {version(name)}" for name in ("neuro-sim", "torch", "transformers"))
    threads = "" if machine.is_gpu else f" with {torch.get_num_threads()} threads"
    meter = machine.meter
    energy = meters.UNMETERED + meter if isinstance(meter, str) else f"Energy is from {meter.name}"
    description = (
        f"Timed on {machine.name}{threads} on {datetime.now(UTC):%Y-%m-%d} ({versions}), for "
        f"{plan.seconds:g} s at each shape. {energy}. The embedding look-up is included, and the tokeniser "
        f"and transfers are not. {' '.join([*dict.fromkeys(machine.endings), plan.note])}"
    )
    idle = {"kind": "measured", "source": "With the model loaded, before any timing."}
    return {
        "format": 1,
        "type": "measurement",
        "name": machine.name,
        "description": description.strip(),
        "processor": "GPU" if machine.is_gpu else "CPU",
        "model": title,
        "weights": counted,
        "precision": "fp16" if machine.is_gpu else "fp32",
        "methods": methods,
        **({} if idle_w is None else {"idle_w": {"value": _rounded(idle_w), **idle}}),
        "timings": timings,
    }


def _even_deadlines(last: float, count: int) -> Iterator[float]:
    """Yield a deadline for each of `count` tasks as it starts, at an even share of the time that is left."""
    for waiting in range(count, 0, -1):
        now = time.monotonic()
        yield now + (last - now) / waiting


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")


def _cpu_name() -> str:
    with suppress(OSError):
        if named := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return named[1].strip()
    return platform.processor() or "CPU"
