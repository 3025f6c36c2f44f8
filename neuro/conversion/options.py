"""The choices that a conversion takes."""

import math
from dataclasses import dataclass
from numbers import Real

from neuro.errors import InputError, require_choice, require_count
from neuro.network.codes import CODES

MOST_ALPHA = 4.0
_BUDGETS = ("alpha", "max_kl", "target_s")


@dataclass(frozen=True)
class Options:
    """`neuro.convert` says what each means."""

    code: str = "binary"
    weight_bits: int = 8
    alpha: float | None = None
    max_tokens: int | None = None
    max_kl: float | None = None
    target_s: float | None = None
    method: str = "forward"
    prune: float = 0.0

    def __post_init__(self) -> None:
        require_choice("code", self.code, CODES)
        require_choice("method", self.method, ("forward", "gradient"))
        require_count("weight_bits", self.weight_bits, least=2, most=8)
        if self.max_tokens is not None:
            require_count("max_tokens", self.max_tokens)
        if not (_is_number(self.prune) and 0 <= self.prune < 1):
            raise InputError(f"prune must be a share from 0 to below 1, not {self.prune!r}.")
        given = {name: value for name in _BUDGETS if (value := getattr(self, name)) is not None}
        for name, value in given.items():
            if not (_is_number(value) and 0 < value <= (MOST_ALPHA if name == "alpha" else value)):
                most = f" and at most {MOST_ALPHA:g}" * (name == "alpha")
                raise InputError(f"{name} must be a number above 0{most}, not {value!r}.")
        if len(given) > 1:
            raise InputError(f"{' and '.join(given)} each fix the step of the code. Give one of them.")

    @property
    def is_compact(self) -> bool:
        return self.weight_bits < 8 or self.prune > 0


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
