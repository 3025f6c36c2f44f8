"""Repeats the fit of every GPU's constants, and shows how the knees of the older runtimes were chosen.

    NEURO_SIM_DATA=FOLDER python benchmarks/gpu_fit.py
    python benchmarks/gpu_fit.py DEVICE MEASUREMENT ...

Each fit is least squares on logarithms, over the measurements that `neuro.validation` marks as fitted. The
second form fits one device to files that `neuro-sim check-gpu` wrote.
"""

import csv
import os
import sys
from collections import defaultdict
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from neuro.cost import devices, draws
from neuro.cost.devices.constants import error_factor
from neuro.cost.devices.gpus import GpuError
from neuro.network.pipeline.tokens import CAUSAL
from neuro.validation import gpu_quoted, gpus
from neuro.validation.gpu_shapes import BERT_BASE, Observed, transformer

# By the last step of a key: where a search starts, and the most that it may find.
START = {
    "floor_per_product_us": (10, 1e3),
    "efficiency": (0.4, 1),
    "attention_share": (0.5, 1),
    "sparse_gain": (1.2, 2),
    "bandwidth_efficiency": (0.8, 1),
    "memory_w": (400, 700),
    "busy_w": (600, 2000),
}
# The products of the models that `neuro-sim check-gpu` measures, without the classifiers' small heads.
MEASURED_MODELS = {
    "distilbert": transformer(6, 768, 3072),
    "bert-base": BERT_BASE,
    "gpt2": transformer(12, 768, 3072, band=CAUSAL, vocabulary=50_257),
    "wide-decoder": transformer(6, 4096, 11_008, gated=True, group=4, band=CAUSAL, vocabulary=32_000),
}


def errors(gpu, values, observations):
    """The logarithm of each prediction over its measurement, with some constants changed."""
    cases = draws.nominal(gpu) | {key: np.array([value]) for key, value in values.items()}
    return np.log(
        [
            predicted[0] / observed.measured[quantity]
            for observed in observations
            for quantity, predicted in observed.predicted(gpu, cases).items()
        ]
    )


def solve(gpu, keys, observations, given=None):
    """For each key, its value and the factor of two standard errors, and then the sum of squares."""

    def residuals(logs):
        return errors(gpu, (given or {}) | dict(zip(keys, np.exp(logs), strict=True)), observations)

    start, most = np.log([START[key.rpartition(".")[2]] for key in keys]).T
    fit = least_squares(residuals, start, bounds=(-np.inf, most), xtol=1e-4)
    variance = 2 * fit.cost / max(len(fit.fun) - len(keys), 1)
    doubt = np.exp(2 * np.sqrt(variance * np.diag(np.linalg.pinv(fit.jac.T @ fit.jac))))
    return dict(
        zip(keys, zip(np.exp(fit.x).tolist(), doubt.tolist(), strict=True), strict=True)
    ), 2 * fit.cost


def seen(data):
    """The fitted measurements, by device, precision and runtime."""
    groups = defaultdict(list)
    for observed in chain.from_iterable(gpus.observations(data).values()):
        if observed.fitted:
            groups[observed.device, observed.precision, observed.runtime].append(observed)
    return groups


def fit(device, data):
    """Each constant of the device's file that says it is fitted, with the others as they stand there."""
    gpu, found = devices.load(device), {}
    fitted = [key for key, constant in gpu.constants() if constant.kind == "fitted"]
    for (name, precision, runtime), group in seen(data).items():
        if name == device:
            keys = [key for key in fitted if key.startswith(f"{precision}.{runtime}.")]
            found |= solve(gpu, keys or ["bandwidth_efficiency", "memory_w"], group)[0]
    return found


def fit_prompt():
    """The length of a served prompt, which is searched with the H100's two constants of memory."""
    gpu, keys = devices.load("h100"), ["bandwidth_efficiency", "memory_w"]
    return min(
        range(100, 1600, 50), key=lambda n: solve(gpu, keys, [o for o in gpu_quoted.served(n) if o.fitted])[1]
    )


def model_error(observations):
    """The factors that hold 95% of the misses in time, and in power, of those that no fit saw.

    Points on several GPUs are left out, so that they test the intervals.
    """
    times, powers = [], []
    for observed in (observed for observed in observations if not observed.fitted and observed.gpus == 1):
        misses = dict(
            zip(observed.measured, errors(devices.load(observed.device), {}, [observed]), strict=True)
        )
        time = misses.pop("latency_s", None)
        times += [] if time is None else [time]
        powers += [miss - (time or 0) * (quantity == "energy_j") for quantity, miss in misses.items()]
    return [float(np.exp(np.percentile(np.abs(own), 95))) for own in (times, powers)]


def coverage(data):
    """How often a held-out measurement is in its interval, with the model's error from the other cases."""
    cases, inside = gpus.observations(data), []
    for name, observations in cases.items():
        time, power = model_error(chain.from_iterable(own for other, own in cases.items() if other != name))
        error = GpuError(time=error_factor(time, name), energy=error_factor(power, name))
        for observed in (observed for observed in observations if not observed.fitted):
            gpu = devices.load(observed.device).model_copy(update={"model_error": error})
            for quantity, predicted in observed.predicted(gpu).items():
                low, high = draws.interval(predicted)
                inside.append(low <= observed.measured[quantity] <= high)
    return np.mean(inside)


def compare_knees(data):
    """On GPUs that are not bundled, fit the four corner shapes and score the other five."""
    with (data / gpus.ENCODERS).open() as file:
        rows = [r for r in csv.DictReader(file) if r["gpu"] in ("A10", "V100") and "32" not in r["precision"]]
    gpu = devices.load("a100")
    for runtime, written in (("fastertransformer", "fused"), ("eager", "torchscript")):
        groups = defaultdict(list)
        for row in (row for row in rows if row["runtime"] == written):
            shape = int(row["seq_len"]), int(row["batch"]), float(row["latency_ms"])
            groups[row["gpu"], row["precision"]].append(
                gpu_quoted.bert("", *shape, runtime, row["precision"][:4])
            )
        for knee in (1, 1.5, 2, 4, 50):
            found = []
            for (name, _), group in groups.items():
                prefix = f"{group[0].precision}.{runtime}"
                # Datasheet figures, second-hand. An error in a peak goes into the fitted efficiency.
                given = {"fp16.peak_tops": 125, "int8.peak_tops": 250, "cache_mb": 6, f"{prefix}.knee": knee}
                given["bandwidth_gb_per_s"] = {"A10": 600, "V100": 900}[name]
                keys = [f"{prefix}.floor_per_product_us", f"{prefix}.efficiency"]
                values, _ = solve(gpu, keys, [o for o in group if o.fitted], given)
                given |= {key: value for key, (value, _) in values.items()}
                found += abs(np.expm1(errors(gpu, given, [o for o in group if not o.fitted]))).tolist()
            print(f"{runtime}, knee {knee}: mean error {np.mean(found):.1%}, worst {max(found):.1%}")


def fastest_timings(device, measurements):
    """An observation of each model, phase, runtime and shape, from the measurement that ran it fastest."""
    timings = [(measurement, timing) for measurement in measurements for timing in measurement.timings]
    fastest = {}
    for measurement, timing in sorted(timings, key=lambda pair: pair[1].latency_s):
        power = {"power_w": timing.power_w} if timing.power_w else {}
        observed = Observed(
            device=device,
            model=measurement.model,
            products=MEASURED_MODELS[measurement.model],
            length=timing.length,
            batch=timing.batch,
            measured={"latency_s": timing.latency_s} | power,
            source=measurement.name,
            runtime=timing.runtime,
            decode=timing.phase == "decode",
        )
        fastest.setdefault(observed.label, observed)
    return list(fastest.values())


def only(quantity, observations):
    """The observations of one quantity, without their others."""
    having = (observed for observed in observations if quantity in observed.measured)
    return [replace(observed, measured={quantity: observed.measured[quantity]}) for observed in having]


def refit(gpu, measurements, observations):
    """Fit the fp16 runtimes to the latencies, and then the powers. Idle power is taken as measured."""
    keys = [
        f"fp16.{runtime}.{constant}"
        for runtime in sorted({observed.runtime for observed in observations})
        for constant in ("floor_per_product_us", "efficiency", "attention_share")
    ]
    # Only the wide decoder waits long for memory.
    has_wide_decoder = any(observed.model == "wide-decoder" for observed in observations)
    found = solve(gpu, keys + ["bandwidth_efficiency"] * has_wide_decoder, only("latency_s", observations))[0]
    if idle := [measurement.idle_w.value for measurement in measurements if measurement.idle_w]:
        found["idle_w"] = float(np.median(idle)), (max(idle) / min(idle)) ** 0.5
        given = {key: value for key, (value, _) in found.items()}
        keys = ["busy_w"] + ["memory_w"] * has_wide_decoder
        found |= solve(gpu, keys, only("power_w", observations), given)[0]
    return found


def show_refit(device, files):
    gpu, measurements = devices.load(device), [devices.load(Path(file)) for file in files]
    if len({(measurement.name, measurement.precision) for measurement in measurements}) != 1:
        sys.exit("Give measurements, all from one GPU.")
    if any(own.precision != "fp16" or own.model not in MEASURED_MODELS for own in measurements):
        sys.exit("Give measurements that neuro-sim check-gpu made on a GPU.")
    observations = fastest_timings(device, measurements)
    found, present = refit(gpu, measurements, observations), draws.nominal(gpu)
    print(f"{gpu.name}, fitted to {len(observations)} shapes that were timed on {measurements[0].name}:")
    for key, (value, doubt) in found.items():
        was = f"{present[key][0]:.3g}" if key in present else "not given"
        print(f"{key}: {value:.3g} ({value / doubt:.3g} to {value * doubt:.3g}), was {was}")
    values = {key: value for key, (value, _) in found.items()}
    for quantity in ("latency_s", "power_w"):
        if observed := only(quantity, observations):
            before, after = (np.median(abs(np.expm1(errors(gpu, own, observed)))) for own in ({}, values))
            print(f"The median error of {quantity} on those shapes was {before:.1%}, and is {after:.1%}.")


def show_published_fits():
    folder = Path(os.environ["NEURO_SIM_DATA"])
    for device in dict.fromkeys(name for name, _, _ in seen(folder)):
        for key, (value, doubt) in fit(device, folder).items():
            print(f"{device} {key}: {value:.3g} ({value / doubt:.3g} to {value * doubt:.3g})")
    print(f"A served prompt has {fit_prompt()} tokens.")
    time, power = model_error(chain.from_iterable(gpus.observations(folder).values()))
    print(f"The model's error is a factor of {time:.2f} in time, and of {power:.2f} in power.")
    print(f"With each case left out of those, {coverage(folder):.1%} lie in their intervals.")
    compare_knees(folder)


if __name__ == "__main__":
    if sys.argv[1:]:
        show_refit(sys.argv[1], sys.argv[2:])
    else:
        show_published_fits()
