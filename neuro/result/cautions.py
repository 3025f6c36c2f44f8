"""What a reader must know before trusting a result, as far as its own figures show it."""

from collections.abc import Iterator
from statistics import median

from neuro.result.network import ActivityResult, CircuitResult, ConversionResult
from neuro.result.result import Result
from neuro.wording import factor, percent, plural, small_percent

DISTURBED = "Some batch took over twice as long as a larger one. Measure again on an idle machine."

_MUCH_CLIPPING = 0.005
_MANY_TIES = 0.001  # the least share that shows in a score
_FAR_PAST_BUDGET = 2  # the KL on the data, over the calibration's budget
_FEW_SYNOPS_PER_NEURON = 1.0


def cautions(result: Result) -> list[str]:
    """Return a sentence for each doubt that a result's figures raise."""
    if result.circuit:
        return [*_of_circuit(result, result.circuit), *_of_parts(result)]
    assert result.conversion
    return [*_of_converted(result, result.conversion), *_of_parts(result)]


def _of_parts(result: Result) -> Iterator[str]:
    """Yield a caution for each further network that takes more energy than the one in the verdict."""
    name, chip = next(iter(result.hardware.items()))
    for title, part in result.parts.items():
        if chip.energy_j and (times := (part.hardware[name].energy_j or 0) / chip.energy_j) > 1:
            more = f"{factor(times)} times as much energy on {chip.title}"
            yield f"The verdict leaves out “{title}”, which takes {more}."


def _of_circuit(result: Result, circuit: CircuitResult) -> Iterator[str]:
    if not circuit.firing_rate(result.activity):
        yield "No neuron fired. Check the inputs, the weights and dt."
    yield from _ties(result)
    if result.baselines_left_out:
        yield (
            "The baselines are left out: a GPU is priced on a non-spiking source, and this network has none."
        )
    for chip in result.hardware.values():
        if "neuron_update" not in chip.covered_by:
            continue
        counts, _ = chip.by_event()
        ratio = counts["synop"] / (counts["neuron_update"] + counts["idle_neuron"])
        if 0 < ratio < _FEW_SYNOPS_PER_NEURON:
            yield (
                f"{chip.title} pays for neurons through its synaptic operations, and this run has only "
                f"{ratio:.2g} of those for each neuron and tick. Its dynamic energy is probably too low."
            )


def _of_converted(result: Result, conversion: ConversionResult) -> Iterator[str]:
    if result.sketch:
        yield (
            f"This is a sketch: nothing was simulated, and its counts are expected from "
            f"{result.sketch.rates}. It does not show that the model keeps its accuracy at those rates."
        )
    yield from _calibration(result, conversion)
    yield from _clipping(result.activity)
    if result.baseline_model:
        yield f"The GPUs run {result.baseline_model}, another model, whose accuracy may differ."
    elif conversion.steps > 1:
        yield (
            f"The GPUs run this model's layers once, without spikes, and not for its {conversion.steps} "
            "steps. Name another counterpart as baseline_model."
        )
    yield from _ties(result)
    if truncated := result.quality.truncated:
        yield f"{plural(truncated, 'text')} had to be cut short, for the source too."
    if stream := result.stream:
        for device in (*stream.hardware.values(), *stream.baselines.values()):
            if not device.keeps_up:
                yield f"{device.title} cannot keep up with the stream in time, and is priced as if it did."
    for name, gpu in result.baselines.items():
        if gpu.kind == "measured":
            yield " ".join(_measurement(result, name))
        elif not gpu.fits:
            yield f"The model does not fit in the memory of one {gpu.title}, and is priced as if it did."


def _calibration(result: Result, conversion: ConversionResult) -> Iterator[str]:
    """Yield the ways in which a conversion missed its budget, or could not be held to it."""
    # That error is of single frames, where a word spotter answers with their mean.
    if conversion.error_budget and conversion.output_error > conversion.error_budget and not result.stream:
        yield (
            f"The output's error on calibration data is {percent(conversion.output_error)}, "
            f"above the usual budget of {percent(conversion.error_budget)}.{_culprit(result.activity)}"
        )
    if conversion.max_kl and conversion.kl is not None:
        if conversion.kl > conversion.max_kl:
            yield (
                f"The KL on calibration data is {conversion.kl:.2g}, above the usual budget of "
                f"{conversion.max_kl:g}.{_culprit(result.activity)}"
            )
        elif (result.quality.kl or 0) > _FAR_PAST_BUDGET * conversion.max_kl:
            yield (
                f"The KL is {result.quality.kl:.2g} here, but {conversion.kl:.2g} in calibration. Calibrate "
                "on data more like this."
            )
    if conversion.held_out == 0:
        yield (
            "Calibration had too few samples to hold any out, so its error was measured on made-up ones. "
            "Give more."
        )


def _culprit(activity: ActivityResult) -> str:
    """Name the layer that adds the most error, in a sentence that follows another."""
    if not (errors := {layer.layer: layer.own_error for layer in activity.layers if layer.own_error}):
        return ""
    worst = max(errors, key=errors.__getitem__)
    usual = median(errors.values())
    return f" {worst} adds the most: {percent(errors[worst])}, where a typical layer adds {percent(usual)}."


def _clipping(activity: ActivityResult) -> Iterator[str]:
    """Yield a caution if a batch saturated, or if one layer clipped much over all the data."""
    worst = max(activity.layers, key=lambda layer: layer.clipped)
    if worst.clipped > (0 if activity.saturated else _MUCH_CLIPPING):
        yield (
            f"{activity.saturations:,} values saturated, most in {worst.layer}: "
            f"{small_percent(worst.clipped)} of its own. Calibrate on more data, or on data more like this."
        )


def _ties(result: Result) -> Iterator[str]:
    if (share := result.quality.ties or 0) >= _MANY_TIES:
        yield (
            f"The highest scores tie in {percent(share)} of the network's answers, and a tie counts as "
            "wrong. Check that the output fires, or give it more time steps."
        )


def _measurement(result: Result, baseline: str) -> Iterator[str]:
    """Yield the sentences that say what a measured baseline did, and did not, measure."""
    gpu = result.baselines[baseline]
    yield (
        f"{gpu.title} was timed in {gpu.batches[0].precision} with PyTorch's {gpu.runtime} runtime, "
        "embedding look-up included. Its range is the spread of those timings: another runtime may be faster."
    )
    if " failed " in (gpu.method or ""):
        yield f"Its method: {gpu.method}."
    if gpu.disturbed:
        yield DISTURBED
    if any(chip.compaction for chip in result.hardware.values()):
        yield "It ran the model whole, with none of the chips' narrow or pruned weights."
    if gpu.dead_work:
        yield "It ran the last block for every token, where the chips run most of it for the first alone."
    if not gpu.has_energy:
        yield "Its energy was not measured, so none is compared."
    elif result.best_batch(baseline) is gpu.batches[-1]:
        yield f"Batch {gpu.batches[-1].batch} was the largest timed, and a larger one may take less energy."
