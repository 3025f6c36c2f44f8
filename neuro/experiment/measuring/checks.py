"""A check of `neuro-sim check-gpu`, and the journal in which a process leaves the outcomes of its checks."""

import json
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from neuro.errors import first_line

Status = Literal["passed", "failed", "not run"]


class NotRunError(Exception):
    """A check cannot run on this machine. The message says why."""


class Check(NamedTuple):
    """A named check. `run` returns what it found, or raises."""

    name: str
    run: Callable[[], str]


class CheckOutcome(NamedTuple):
    """How one check of a part ended, with what it found or else the reason."""

    part: str
    check: str
    status: Status
    detail: str


def run_checks(checks: Sequence[Check], journal: Path) -> None:
    """Run every check. The journal gets their names, and then a line for each as soon as it ends."""
    with journal.open("w", encoding="utf-8", buffering=1) as lines:
        print(json.dumps([check.name for check in checks]), file=lines)
        for check in checks:
            try:
                ending = "passed", check.run()
            except NotRunError as reason:
                ending = "not run", str(reason)
            except Exception as error:  # a driver or a compiler can raise anything
                traceback.print_exc()
                ending = "failed", str(error) if isinstance(error, AssertionError) else first_line(error)
            print(json.dumps(ending), file=lines)


def read_journal(part: str, journal: Path, status: Status, cause: str) -> list[CheckOutcome]:
    """The outcomes of a part's checks. One that was under way when the process ended gets `status`."""
    whole_lines = journal.read_text(encoding="utf-8").split("\n")[:-1] if journal.exists() else []
    names, *endings = [json.loads(line) for line in whole_lines or ['["start"]']]
    if len(endings) < len(names):
        endings.append((status, cause))
    endings += [("not run", f"its part ended early: {cause}")] * (len(names) - len(endings))
    return [CheckOutcome(part, name, *ending) for name, ending in zip(names, endings, strict=True)]
