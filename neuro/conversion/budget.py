"""Finds the step of the spike codes that a budget allows."""

import math
from collections.abc import Callable

from neuro.conversion.options import MOST_ALPHA, Options
from neuro.conversion.trials import Score
from neuro.errors import ConversionError

ERROR_BUDGET = 0.055
LANGUAGE_KL = 0.009
LARGEST_ALPHA = 0.18
_SMALLEST_ALPHA = LARGEST_ALPHA / 32
_FINEST_ALPHA = 0.001
_NEAR_ENOUGH = 1.03
_CAUTION = 0.8  # the power of the excess error by which a step shrinks
_LONGEST_STRIDE = 4


def default_alpha(score_at: Callable[[float], Score], is_language_model: bool, options: Options) -> float:
    """Compact weights have an error of their own, so there the budget is for what the spikes add."""

    def error_at(alpha: float) -> float:
        return math.sqrt(score_at(alpha).kl) if is_language_model else score_at(alpha).error

    budget = math.sqrt(LANGUAGE_KL) if is_language_model else ERROR_BUDGET
    return largest_alpha(
        error_at, math.hypot(budget, error_at(_SMALLEST_ALPHA)) if options.is_compact else budget
    )


def alpha_for_kl(score_at: Callable[[float], Score], max_kl: float) -> float:
    start = LARGEST_ALPHA
    while score_at(start).kl <= max_kl and start < MOST_ALPHA:
        start = min(2 * start, MOST_ALPHA)
    alpha = largest_alpha(
        lambda alpha: math.sqrt(score_at(alpha).kl), math.sqrt(max_kl), start, _FINEST_ALPHA
    )
    if (least := score_at(alpha).kl) > max_kl:
        raise ConversionError(
            f"max_kl is {max_kl:g}, but no step gives less than about {least:.2g}, which the weights, keys "
            "and "
            "values cost by themselves. Raise it."
        )
    return alpha


def alpha_for_s(score_at: Callable[[float], Score], target_s: float) -> float:
    """The finest step that keeps S within the target. S falls steadily with the step's logarithm."""
    fine, coarse = _FINEST_ALPHA, MOST_ALPHA
    if (least := score_at(coarse).s) > target_s:
        raise ConversionError(
            f"target_s is {target_s:g}, but the coarsest step gives {least:.2g}. Raise it, or prune."
        )
    return _boundary(lambda alpha: score_at(alpha).s <= target_s, coarse, fine)


def largest_alpha(
    error_at: Callable[[float], float],
    budget: float = ERROR_BUDGET,
    start: float = LARGEST_ALPHA,
    smallest: float = _SMALLEST_ALPHA,
) -> float:
    """The coarsest step, up to `start`, whose error is within the budget.

    The error is nearly proportional to the step, but noisy. So the search comes down from above, a
    little less far each time than proportion says, and then bisects its last stride.
    Where rounding the weights alone breaks the budget, it takes the coarsest step that is as good as any.
    """
    fine, failed = start, {}
    while (error := error_at(fine)) > budget:
        failed[fine] = error
        fine /= min(max((error / budget) ** _CAUTION, _NEAR_ENOUGH ** len(failed) ** 2), _LONGEST_STRIDE)
        if fine < smallest:
            return max(alpha for alpha in failed if failed[alpha] <= 1.05 * min(failed.values()))
    return _boundary(lambda alpha: error_at(alpha) <= budget, fine, min(failed, default=fine))


def _boundary(passes: Callable[[float], bool], good: float, bad: float) -> float:
    """The step that passes and is nearest to one that does not."""
    while max(good / bad, bad / good) > _NEAR_ENOUGH:
        middle = math.sqrt(good * bad)
        good, bad = (middle, bad) if passes(middle) else (good, middle)
    return good
