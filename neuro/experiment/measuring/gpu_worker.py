"""The process that runs one part of `neuro-sim check-gpu`: `python -m` this, PART DEVICE SECONDS JOURNAL."""

import faulthandler
import signal
import sys
import time
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from neuro.experiment.measuring.checks import Check, run_checks

# The module of each part that measures nothing. A process imports only its own, since imports take seconds.
_CHECKING = {"layers": "layer_checks", "training": "training_checks", "xla": "xla_checks"}
_TIMING_SHARE = 0.8  # of a part's time, after which no larger batch is started
_TRACEBACK_SHARE = 0.97  # of a part's time, when the log is told where the process is stuck


def checks_of(part: str, device: str, folder: Path, deadline: float) -> Iterator[Check]:
    """The checks of a part. They write in `folder`, and stop timing larger batches at `deadline`."""
    if part in _CHECKING:
        found: Iterator[Check] = import_module(f"{__package__}.{_CHECKING[part]}").checks(device, folder)
        return found
    from neuro.experiment.measuring import standard_models

    return standard_models.checks(part, device, folder, deadline)


if __name__ == "__main__":
    part, device, seconds, journal = sys.argv[1], sys.argv[2], float(sys.argv[3]), Path(sys.argv[4])
    deadline = time.monotonic() + _TIMING_SHARE * seconds
    faulthandler.enable()
    faulthandler.register(signal.SIGALRM, all_threads=False)  # reading a running thread's frames may crash
    signal.setitimer(signal.ITIMER_REAL, _TRACEBACK_SHARE * seconds)
    run_checks(list(checks_of(part, device, journal.parent, deadline)), journal)
