"""What to measure, checked before anything is loaded."""

import math
import re
from dataclasses import dataclass

from neuro.errors import InputError, require_choice, require_count

_MAX_SHAPES = 96  # four timings of each keep a file within what can be read back


@dataclass(frozen=True)
class TimingPlan:
    """The shapes to time. By default `lengths` come from the data, and `batches` grow to fill the device.

    Attributes:
        compiles: Whether the fused runtime tries `torch.compile`.
        deadline: The `time.monotonic()` by which to end. Larger batches are left out to meet it.
    """

    device: str | None = None
    runtimes: tuple[str, ...] = ("fused", "eager")
    lengths: tuple[int, ...] = ()
    batches: tuple[int, ...] = ()
    seconds: float = 1.0
    decode: bool = False
    note: str = ""
    compiles: bool = True
    deadline: float = math.inf

    def __post_init__(self) -> None:
        if self.device is not None and not re.fullmatch(r"cpu|cuda(:\d+)?", self.device):
            raise InputError(f"--device: {self.device!r} is unknown. Choose from: cpu, cuda, cuda:N.")
        for runtime in self.runtimes:
            require_choice("--runtime", runtime, ("fused", "eager"))
        for option, counts in (("--lengths", self.lengths), ("--batches", self.batches)):
            for count in counts:
                require_count(option, count, most=2**20)
        if not 0 < self.seconds <= 600:
            raise InputError(f"--seconds must be above 0 and at most 600, not {self.seconds:g}.")
        if (shapes := (len(self.lengths) or 3) * len(self.sizes)) > _MAX_SHAPES:
            raise InputError(f"{shapes} shapes are over the limit of {_MAX_SHAPES}. Give fewer of either.")

    @property
    def sizes(self) -> list[int]:
        """The batch sizes to time. They include 1, which every comparison needs."""
        return sorted({1, *self.batches}) if self.batches else [4**power for power in range(8)]
