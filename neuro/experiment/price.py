"""The pricing stage: turns an evaluation and its counts into the result."""

import platform
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from itertools import product
from typing import Any

from neuro.backends import table
from neuro.experiment.counters import DeviceCounts
from neuro.experiment.evaluate import Evaluation
from neuro.experiment.pricing.baselines import comparison
from neuro.experiment.schema import Variation
from neuro.experiment.sections.parts import priced_parts
from neuro.result.result import FORMAT, Provenance, Result

_PACKAGES = ("neuro-sim", "numpy", "numba", "torch", "transformers")
_PHASES = ("convert", "simulate", "cost")  # every result has a time for these


def price(evaluation: Evaluation, counts: DeviceCounts, seconds: Mapping[str, float]) -> Result:
    """Return the result on the devices of `counts`, as yet without its verdict and cautions."""
    devices, settings = counts.devices, counts.devices.experiment.settings
    chips = {name: on_chip.priced(devices.chips[name]) for name, on_chip in counts.by_name.items()}
    baselines = counts.source.priced(devices) if counts.source else {}
    finished = {name: section.finish(devices) for name, section in evaluation.sections.items()}
    int8_quality: Any = finished.pop("control", None)
    parts: dict[str, Any] = evaluation.parts | finished
    if evaluation.other_runs:
        parts["parts"] = priced_parts(evaluation.other_runs, devices)
    if not counts.source:
        is_asked = "baselines" in settings.model_fields_set
        parts["baselines_left_out"] = list(devices.baselines) if is_asked else []
    pairs = product(chips.items(), baselines.items())
    resolved = {"model": evaluation.spec.model.model_dump(mode="json")} | dict.fromkeys(evaluation.unused)
    provenance = Provenance(
        versions=_versions() | {name: version(name) for name in table.BACKENDS[settings.backend].libraries},
        experiment=settings.model_dump(mode="json", exclude=set(Variation.model_fields)) | resolved,
        model_revision=evaluation.revision,
        seed=settings.seed,
    )
    return Result(
        format=FORMAT,
        name=devices.experiment.name,
        model=evaluation.spec.title,
        **parts,
        hardware={name: chip.result for name, chip in chips.items()},
        baselines={name: baseline.result for name, baseline in baselines.items()},
        comparisons=[comparison(*chip, *baseline) for chip, baseline in pairs],
        control=counts.control.priced(devices, chips, baselines, int8_quality) if counts.control else None,
        timing_s=dict.fromkeys(_PHASES, 0.0) | dict(seconds),
        provenance=provenance,
    )


@cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}}
