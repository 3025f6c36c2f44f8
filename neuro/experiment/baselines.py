"""An experiment's baselines, and their ledgers as batches stream past."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from neuro.cost import gpu, rates, sensitivity
from neuro.cost.devices.gpus import Baseline, Measurement
from neuro.cost.gpu import measured
from neuro.cost.ledger import Ledger
from neuro.engine.run import PipelineRun
from neuro.experiment import entries
from neuro.network.arrays import Array
from neuro.network.source import Product
from neuro.report.verdict import best_batch

GPU_BATCHES = tuple(2**power for power in range(18))
_ALWAYS_SHOWN = 1024
_TYPICAL_SAMPLES = 256


class Baselines:
    def __init__(self, gpus: dict[str, Baseline]) -> None:
        self.gpus = gpus
        # Every precision is kept, so that the choice between them is made once, on all the data.
        self._ledgers: dict[Baseline, dict[int, dict[str, Ledger]]] = {g: {} for g in gpus.values()}
        self._products: Sequence[Product] = ()
        self._lengths: Counter[int] = Counter()

    def add(self, run: PipelineRun) -> None:
        self._products = products = run.network.on_gpu
        self._lengths.update(run.lengths.tolist())
        for baseline, by_batch in self._ledgers.items():
            for precision, ledger in _priced(baseline, products, run.lengths):
                sums = by_batch.setdefault(ledger.batch, {})
                sums[precision] = sums[precision] + ledger if precision in sums else ledger

    def summary(self) -> dict[str, Any]:
        """The `baselines` section of a result."""
        return {name: self._entry(description) for name, description in self.gpus.items()}

    def _typical_lengths(self) -> Array:
        """Evenly spaced in rank, so that their number does not grow with the data."""
        lengths, counts = np.array(sorted(self._lengths.items())).T
        shares = (np.arange(_TYPICAL_SAMPLES) + 0.5) / _TYPICAL_SAMPLES
        return np.asarray(lengths[np.searchsorted(np.cumsum(counts), shares * counts.sum())])

    def _entry(self, description: Baseline) -> dict[str, Any]:
        chosen = [
            min(options.items(), key=lambda option: option[1].energy_j)
            for options in self._ledgers[description].values()
        ]
        batches = [
            {"batch": on.batch, "precision": name, **entries.totals(on), **_quickest(options)}
            for (name, on), options in zip(chosen, self._ledgers[description].values(), strict=True)
        ]
        if isinstance(description, Measurement):
            runtime = measured.best_runtime(description)
            own: dict[str, Any] = {
                "kind": "measured",
                "runtime": runtime,
                "method": description.methods.get(runtime),
                "disturbed": measured.is_disturbed(description),
                "dead_work": any(p.once and p.kind == "attention" for p in self._products),
                "sensitivity": {"energy": []},
            }
        else:
            factors = sensitivity.gpu_energy(
                self._products, self._typical_lengths(), description, chosen[0][0]
            )
            own = {
                "kind": description.basis,
                "runtime": "fused",
                "sensitivity": {"energy": sensitivity.largest(factors)},
            }
            # Only a small model needs the larger batches to fill a GPU.
            batches = batches[: GPU_BATCHES.index(max(best_batch(batches)["batch"], _ALWAYS_SHOWN)) + 1]
        return {
            **entries.device(description),
            **own,
            "processor": description.processor,
            "batches": batches,
            "rates": entries.curve(rates.on_gpu([on for _, on in chosen[: len(batches)]], description)),
            "constants": description.constant_records(),
        }


def _quickest(options: dict[str, Ledger]) -> dict[str, Any]:
    """The precision that takes the least energy need not be the one that a latency is judged by."""
    name, ledger = min(options.items(), key=lambda option: option[1].latency_s)
    return {
        "latency_precision": name,
        "latency_s": ledger.latency_s,
        "latency_range_s": list(ledger.latency_range_s),
    }


def _priced(baseline: Baseline, products: Sequence[Product], lengths: Array) -> Iterator[tuple[str, Ledger]]:
    if isinstance(baseline, Measurement):  # the study has checked it against all the data
        runtime = measured.best_runtime(baseline)
        for batch in measured.batches(baseline, runtime):
            yield baseline.precision, measured.ledger(products, lengths, baseline, batch, runtime)
        return
    for batch, precision in product(GPU_BATCHES, gpu.usual_precisions(baseline, "fused")):
        yield precision, gpu.estimate(products, lengths, baseline, batch, "fused", precision)
