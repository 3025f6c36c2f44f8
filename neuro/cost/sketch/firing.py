"""How often a signal's neurons are expected to fire: as stated, or as they did in a run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from neuro.engine.run import PipelineRun
from neuro.errors import InputError
from neuro.network.arrays import Array
from neuro.network.pipeline.codes import Code
from neuro.network.pipeline.parts import Signal
from neuro.network.pipeline.timetable import Timetable

_MOST_LEVELS = 2**16  # of a normal distribution, which is cut off beyond them
_RMS_RANGE = 0.01, 1e6  # in steps of a code


@dataclass(frozen=True, eq=False)
class FiringRate:
    """What each neuron of a signal is expected to send for one token.

    Attributes:
        by_tick: Its mean number of spikes in each tick of its code's window.
        active: The share of its levels that are not zero.
        keys, factors: For attention's probabilities, the factor on `by_tick` for queries that read so many
            keys. It is a power law between these numbers of keys, and goes on as one past the last two.
    """

    by_tick: Array
    active: float
    keys: Array = field(default_factory=lambda: np.ones(1))
    factors: Array = field(default_factory=lambda: np.ones(1))

    @property
    def rate(self) -> float:
        """The mean number of spikes for one token."""
        return float(self.by_tick.sum())

    def factor(self, keys: Array) -> Array:
        """The factor on the rate for queries that read so many keys.

        Past the longest context that was seen, a query's spikes never fall, and never outgrow its keys.
        """
        x, y, asked = np.log(self.keys), np.log(np.maximum(self.factors, 1e-12)), np.log(keys)
        slope = np.clip((y[-1] - y[-2]) / (x[-1] - x[-2]), -1, 0) if len(x) > 1 else 0
        return np.asarray(np.exp(np.interp(asked, x, y) + slope * np.maximum(asked - x[-1], 0)))

    @classmethod
    def of_share(cls, active: float) -> "FiringRate":
        """A code of one tick, in which this share of the neurons fire."""
        return cls(np.array([active]), active)

    @classmethod
    def of_normal(cls, code: Code, rms: float) -> "FiringRate":
        """Levels from a normal distribution around zero, with this RMS in steps of the code."""
        levels = np.arange(min(code.limit, _MOST_LEVELS) + 1)
        shares = np.exp(-0.5 * (levels / rms) ** 2) * np.where(levels, 2, 1)
        shares /= shares.sum()
        return cls((code.train(levels) != 0) @ shares, 1 - float(shares[0]))

    @classmethod
    def measured(cls, run: PipelineRun, signals: Sequence[Signal]) -> "FiringRate":
        """The mean over some signals of a run, while awake. Their windows end together, as on a chip."""
        network, timetable = run.network, Timetable(run.network, run.lengths)
        by_tick, active = np.zeros(max(network.code(signal).ticks for signal in signals)), 0
        for signal in signals:
            code, (levels, counts) = network.code(signal), np.unique(run.levels[signal], return_counts=True)
            by_tick[-code.ticks :] += (code.train(levels) != 0) @ counts
            active += counts[levels != 0].sum()
        layers = [network[signal.population] for signal in signals]
        in_use = np.concatenate([timetable.in_use(p) * timetable.awake(p, run.levels) for p in layers])
        mean = cls(by_tick / max(in_use.sum(), 1), float(active / max(in_use.sum(), 1)))
        if not ((scores := network[signals[0].population]).per_token and active):
            return mean
        spikes = np.concatenate([network.code(each).spikes(run.levels[each]).sum(axis=1) for each in signals])
        octaves = np.log2(in_use.max() / in_use).astype(int)
        _, octave = np.unique(-octaves, return_inverse=True)
        queries, neurons, fired = (np.bincount(octave, amounts) for amounts in (None, in_use, spikes))
        return cls(mean.by_tick, mean.active, neurons / queries / scores.groups, fired / neurons / mean.rate)


ALWAYS = FiringRate.of_share(
    1.0
)  # every level is sent, as a residual value or an activation without spikes is


@lru_cache(maxsize=256)
def at_rate(code: Code, rate: float) -> FiringRate:
    """The firing that sends so many spikes for each level. A longer code's levels are taken to be normal."""
    most = 1.0 if code.ticks == 1 else FiringRate.of_normal(code, _RMS_RANGE[1]).rate
    if rate > most:
        raise InputError(
            f"that takes {rate:.3g} spikes for an activation, and the code sends up to {most:.3g}. Lower it."
        )
    if code.ticks == 1:
        return FiringRate.of_share(rate)
    from scipy.optimize import brentq  # its import takes a sixth of a second

    return FiringRate.of_normal(
        code, brentq(lambda rms: FiringRate.of_normal(code, rms).rate - rate, *_RMS_RANGE)
    )
