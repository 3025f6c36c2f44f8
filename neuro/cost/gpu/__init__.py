"""Prices the source model on a baseline: a GPU's constants, or a measurement.

Each sample is taken to run in a batch of samples of its own length, so a baseline never pays for padding.
"""

from collections.abc import Sequence
from dataclasses import replace

from neuro.cost.devices.gpus import Baseline, Gpu, Measurement
from neuro.cost.gpu import measured, model
from neuro.cost.gpu.measured import Phase
from neuro.cost.ledger import Ledger
from neuro.errors import InputError, require_choice, require_count
from neuro.network.arrays import Array
from neuro.network.pipeline import Pipeline
from neuro.network.source import Product

_MOST_SAMPLES = 2**53


def estimate(
    products: Sequence[Product],
    lengths: Array,
    description: Baseline,
    batch: int,
    runtime: str,
    precision: str | None,
) -> Ledger:
    """One pass over samples of these lengths, in the given precision or else in the best of the usual."""
    require_count("batch", batch, most=_MOST_SAMPLES)
    require_choice("runtime", runtime, ("fused", "eager"))
    if isinstance(description, Measurement):
        if precision is not None:
            require_choice(f"precision of {description.name}", precision, [description.precision])
        measured.require_alike(products, lengths, description, runtime)
        return measured.ledger(products, lengths, description, batch, runtime)
    if not (offered := precisions(description, runtime)):
        raise InputError(
            f"{description.name} has no figures for the {runtime} runtime. Add them to its file."
        )
    if precision is not None:
        require_choice(f"precision of {description.name}'s {runtime} runtime", precision, offered)
    ledgers = [
        model.ledger(products, lengths, description, batch, runtime, name)
        for name in ([precision] if precision else usual_precisions(description, runtime))
    ]
    return min(ledgers, key=lambda ledger: ledger.energy_j)


def decode(
    products: Sequence[Product], contexts: Array, gpu: Gpu, batch: int, runtime: str, precision: str | None
) -> Ledger:
    """One new token for each sample, whose cache then holds `contexts` keys and values.

    The ledger's sample is that token, and its latency is the step's.
    """
    step = [replace(product, once=True, causal=False) for product in products]
    return estimate(step, contexts, gpu, batch, runtime, precision)


def generating(
    network: Pipeline, phase: Phase, lengths: Array, baseline: Baseline, batch: int
) -> Ledger | None:
    """A prompt's prefill, or a step at each of these contexts. None for what a measurement did not time."""
    products = network.for_next_token.on_gpu
    if isinstance(baseline, Measurement):
        runtime = measured.best_runtime(baseline)
        is_timed = measured.covers(baseline, runtime, phase, batch, lengths)
        return measured.ledger(products, lengths, baseline, batch, runtime, phase) if is_timed else None
    return (estimate if phase == "prefill" else decode)(products, lengths, baseline, batch, "fused", None)


def usual_runtime(description: Baseline) -> str:
    return measured.best_runtime(description) if isinstance(description, Measurement) else "fused"


def precisions(gpu: Gpu, runtime: str) -> list[str]:
    return [name for name in model.BYTES if getattr(getattr(gpu, name), runtime, None)]


def usual_precisions(gpu: Gpu, runtime: str) -> list[str]:
    """Those that a default is chosen from. Only a borrowed or noisy floor could make fp32 the cheapest."""
    offered = precisions(gpu, runtime)
    return [name for name in offered if name != "fp32"] or offered
