"""What the benchmarks share: taking turns, and holding figures to their targets."""

import time
from collections.abc import Callable, Mapping


def best_times(contenders: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The contenders take turns, and each keeps its best."""
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, contender in contenders.items():
            start = time.perf_counter()
            contender()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def misses(*figures: tuple[str, float, float]) -> int:
    """Print each title, value and most allowed, and count the values that are past it."""
    for title, value, target in figures:
        print(f"{title}: {value:.3g} (target: at most {target})")
    return sum(value > target for _, value, target in figures)
