"""The ways to run a model, and the stopwatch."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from neuro.conversion.calls import Call
from neuro.errors import first_line

Work = Callable[[], object]

_BLOCKS = 5
_TRIAL_S = 0.05
_RECOMPILES = 64


def latencies(work: Work, seconds: float) -> list[float]:
    """Time calls in five blocks, and return the least, median and greatest of the blocks' means."""
    marks = [time.perf_counter()]
    while marks[-1] - marks[0] < seconds or len(marks) <= _BLOCKS:
        work()
        marks.append(time.perf_counter())
    return sorted(float(block.mean()) for block in np.array_split(np.diff(marks), _BLOCKS))[::2]


class Eager:
    """Runs a model as PyTorch does by default, one operator at a time."""

    def __init__(self, module: nn.Module, device: torch.device) -> None:
        self.module, self.device = module, device

    @property
    def method(self) -> str:
        return "PyTorch, one operator at a time"

    def prepare(self, call: Call) -> Work:
        """Return a function that makes one call, and waits until the device has finished it."""
        return self._waited(partial(call.first_output, self.module))

    def _waited(self, work: Work) -> Work:
        if self.device.type != "cuda":
            return work

        def waited() -> None:
            work()
            torch.cuda.synchronize(self.device)

        return waited


class Fused(Eager):
    """Runs the faster of the compiled and the plain model for each shape, on a GPU as a CUDA graph.

    A model that cannot be compiled or captured goes without, and `method` says so.
    """

    def __init__(self, module: nn.Module, device: torch.device, compiles: bool = True) -> None:
        super().__init__(module, device)
        torch.compiler.reset()
        self._compiled: Any = torch.compile(module, dynamic=True) if compiles else None
        self._failures: dict[str, str] = {}

    @property
    def method(self) -> str:
        words = "PyTorch, with torch.compile where that is faster"
        if self._compiled is None:
            words = "PyTorch, without torch.compile"
        if self.device.type == "cuda":
            words += ", replayed as a CUDA graph"
        return words + "".join(f"; {what} failed ({why})" for what, why in self._failures.items())

    def prepare(self, call: Call) -> Work:
        from torch._dynamo import config as dynamo
        from torch._inductor import config as inductor

        works: list[Work] = [partial(call.first_output, self.module)]
        works[0]()  # a fault of the model's own is not the compiler's
        # Frozen weights let Q, K and V become one product.
        with inductor.patch(freezing=True), dynamo.patch(recompile_limit=_RECOMPILES):
            compiled = partial(call.first_output, self._compiled)
            may_compile = self._compiled is not None and "compiling" not in self._failures
            if may_compile and self._tried("compiling", compiled) is not None:
                works.append(compiled)
            if self.device.type == "cuda":
                works = [self._tried("capture", partial(_graph, work)) or work for work in works]
        return min(map(self._waited, works), key=lambda work: latencies(work, _TRIAL_S)[0])

    def _tried(self, what: str, attempt: Callable[[], Any]) -> Any:
        try:
            return attempt()
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # the compiler, the driver and the user's code can raise anything
            self._failures.setdefault(what, first_line(error))
            return None


def _graph(work: Work) -> Work:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(2):
            work()
        with torch.cuda.graph(graph, stream=stream):
            work()
    return lambda inputs=work: graph.replay()  # type: ignore[misc]  # the inputs must outlive the graph
