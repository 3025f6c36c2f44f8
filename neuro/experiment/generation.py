"""What generating text costs on an experiment's devices: the prefill of a prompt, and each decoding step."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from neuro.cost import chip, gpu
from neuro.cost.devices import Chip
from neuro.cost.devices.gpus import Baseline, Measurement
from neuro.cost.gpu.measured import Phase
from neuro.cost.ledger import Ledger
from neuro.cost.pipeline.work import Work
from neuro.engine.run import PipelineRun
from neuro.engine.threads import thread_count
from neuro.experiment import entries
from neuro.experiment.pricing import Pricing
from neuro.network.arrays import Array

SERVING_BATCH = 64
_SHORTEST_CONTEXT = 4
_STEPS_AT_EACH = 4


def by_context(pricing: Pricing, run: PipelineRun, on_tiles: dict[Chip, PipelineRun]) -> dict[str, Any]:
    """At lengths up to that of the run's first sample. A step's cost is the mean of the last few."""
    longest = int(run.lengths[0])
    shorter = (longest >> 2 * halvings for halvings in reversed(range(longest.bit_length())))
    contexts = sorted(
        {*(context for context in shorter if context >= _SHORTEST_CONTEXT), -(-longest // 2), longest}
    )
    steps = [np.arange(max(context - _STEPS_AT_EACH, 0), context) for context in contexts]
    return costs(pricing, run, on_tiles, contexts, steps)


def costs(
    pricing: Pricing,
    run: PipelineRun,
    on_tiles: dict[Chip, PipelineRun],
    prompts: Sequence[int],
    steps: Sequence[Array],
) -> dict[str, Any]:
    """The `generation` section of a result, for prompts of these lengths and for steps at these places."""

    def on_chip(description: Chip) -> dict[str, Any]:
        own = on_tiles.get(description, run)
        mapping = pricing.layout(own.network, description)

        def priced(work: Work) -> Ledger:
            return chip.estimate_phase(work, mapping, description, thread_count(None))

        decoding = [priced(Work.decode(own, places)) for places in steps]
        return {
            "title": description.name,
            "chips": mapping.chips,
            "prefill": [entries.totals(priced(Work.prefill(own, tokens))) for tokens in prompts],
            "decode": [entries.totals(ledger) for ledger in decoding],
            "decode_at_full_load": [entries.totals(ledger.saturated or ledger) for ledger in decoding],
        }

    def on_baseline(description: Baseline) -> dict[str, Any]:
        def totals(phase: Phase, lengths: Array, batch: int) -> dict[str, Any] | None:
            ledger = gpu.generating(run.network, phase, lengths, description, batch)
            return entries.totals(ledger) if ledger else None

        return {
            "title": description.name,
            "kind": "measured" if isinstance(description, Measurement) else description.basis,
            "prefill": [totals("prefill", np.array([tokens]), 1) for tokens in prompts],
            "decode": [totals("decode", places + 1, 1) for places in steps],
            "decode_at_full_load": [totals("decode", places + 1, SERVING_BATCH) for places in steps],
        }

    return {
        "contexts": list(prompts),
        "batch": SERVING_BATCH,
        "hardware": {name: on_chip(description) for name, description in pricing.chips.items()},
        "baselines": {name: on_baseline(description) for name, description in pricing.baselines.gpus.items()},
    }
