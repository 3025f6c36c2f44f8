"""`CircuitModel`: a model that the experiment does not convert, and how it is run.

It is a circuit from a NIR file, a saved network or the user's function. Or that function runs a network of
either form itself, on a `Bench`.
"""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from neuro import api
from neuro.backends import table
from neuro.engine.circuit.result import CircuitRun
from neuro.errors import InputError, blame
from neuro.experiment.bench import AnyRun, Bench
from neuro.experiment.counters import Counters, DeviceCounts
from neuro.experiment.data import Arrays, read_section
from neuro.experiment.data.whole import DataFiles
from neuro.experiment.evaluate import Evaluation, Observer
from neuro.experiment.forms import FORMS, SECTIONS, CountersOfForm, SectionOfForm
from neuro.experiment.models import functions
from neuro.experiment.models.source import load_circuit
from neuro.experiment.models.spec import ModelSpec
from neuro.experiment.pricing.devices import Devices
from neuro.experiment.schema import Experiment, Simulate
from neuro.experiment.sections.section import EvalBatch, Section
from neuro.network.answers import NO_ANSWER, answers
from neuro.network.arrays import Array
from neuro.network.circuit.circuit import Circuit
from neuro.network.circuit.stimuli import Poisson
from neuro.network.network import Network
from neuro.progress import Progress
from neuro.result.network import QualityResult

_NUMBERS_IN_A_BATCH = 2**23


@dataclass(frozen=True)
class CircuitModel:
    """A circuit, or a function that runs its own network. That function is not called before `simulate`."""

    experiment: Experiment
    spec: ModelSpec

    @classmethod
    def of(cls, experiment: Experiment, spec: ModelSpec) -> "CircuitModel":
        """Refuse the sections that only a conversion follows. Check the data, unless a function reads it."""
        for section in filter(experiment.section, ("baseline_model", "adapt", "retrieval", "stream")):
            raise experiment.error(
                section, f"{section} goes with a model that is to be converted. Remove it."
            )
        model = cls(experiment, spec)
        if not (spec.kind == "function" and functions.may_take(*spec.function(), "bench")):
            _ = model.data
        return model

    @cached_property
    def data(self) -> Arrays | None:
        """The input spikes of the experiment's `data`, if it has any."""
        spikes = read_section(self.experiment, "data") if self.experiment.settings.data else None
        if spikes is None or isinstance(spikes, Arrays):
            return spikes
        problem = "this network takes spikes, not text or images. Give an .npz of [samples, ticks, neurons]."
        raise self.experiment.error("data.path", problem)

    def sections(self) -> dict[str, Section[Any]]:
        return {name: SectionOfForm(name) for name in SECTIONS}

    def counters(self, devices: Devices, progress: Progress, known: DeviceCounts | None = None) -> Counters:
        """Return counters for the devices, apart from those whose counts are `known` already."""
        return CountersOfForm(devices, known, progress)

    def simulate(self, check_fit: Callable[[Any], None], observe: Observer, progress: Progress) -> Evaluation:
        def price(run: AnyRun, samples: int) -> None:
            observe(EvalBatch(samples=samples), FORMS[type(run)].counted(run))

        with progress.step("Simulating and pricing") as step:
            bench, ties = self._bench(price, step.describe), None
            with progress.timing("convert"):
                network = self._load(bench)
            if network is None:
                progress.seconds["simulate"] += progress.seconds.pop("convert")
                self._refuse_ways_to_run(bench)
            else:
                check_fit(network)
                with progress.timing("simulate"):
                    ties = self._run(network, bench)
        if not (bench.samples and (run := bench.last_run)):
            raise InputError("Every run was priced with samples=0. Count at least one.")
        first, form = bench.scores[0] if bench.scores else None, FORMS[type(run)]
        quality = QualityResult(  # there is no source to be compared with
            samples=bench.samples,
            metric=first.metric.lower() or None if first else None,
            spiking=first.value if first else None,
            ties=ties,
            source=None,
            agreement=None,
            kl=None,
        )
        parts = {"quality": quality, "scores": bench.scores, "curves": bench.curves}
        parts |= form.described(run.network) | ({"tables": bench.tables} if bench.tables else {})
        unused = "calibration", "convert", *form.unused
        return Evaluation(
            self.spec, parts, form.drawn(run), bench.pictures, unused=unused, other_runs=bench.parts
        )

    def final_network(self, progress: Progress) -> Network:
        """Return the circuit as it was built, or the main network as its function's last run left it."""
        with progress.step("Converting") as step:
            network = self._load(bench := self._bench(lambda *_: None, step.describe))
        return network or FORMS[type(bench.last_run)].final(bench.last_run)

    def _bench(self, observe: Callable[[Any, int], None], announce: Callable[[str], None]) -> Bench:
        return Bench(self.experiment.settings.seed, DataFiles(self.experiment), observe, announce)

    def _load(self, bench: Bench) -> Circuit | None:
        """Return the circuit that is to be run, or None if the function has run its network itself."""
        built = load_circuit(self.spec, bench)
        if bench.last_run:
            return None
        if isinstance(built, Circuit):
            return built
        problem = (
            "the function must return a neuro.Network or a torch.nn.Module, or else call bench.price "
            f"on a run{' without a part' * bool(bench.parts)}. It returned {type(built).__name__}."
        )
        if hasattr(built, "state_dict") or hasattr(built, "mlir_module"):
            problem = "calibration is missing. Add `calibration: {path: FILE}`, apart from the data."
        raise self.experiment.error("model.source", problem)

    def _refuse_ways_to_run(self, bench: Bench) -> None:
        """Refuse the settings that say how to run a network, when the function has run it already."""
        settings, reason = self.experiment.settings, "the model's function runs the network itself"
        if (is_unread := settings.data and not bench.data.was_read) or settings.simulate:
            section = "data" if is_unread else "simulate"
            raise self.experiment.error(section, f"{reason}. Remove this section.")
        if not table.is_default(settings.backend):
            raise self.experiment.error("backend", f"{reason}. Give it to simulate there.")

    def _run(self, network: Circuit, bench: Bench) -> float | None:
        """Run the network on the data, or else freely. Return the share of labelled samples that tie."""
        settings = self.experiment.settings
        wanted = settings.simulate or Simulate()
        noise = {source.name: Poisson(wanted.rate) for source in network.inputs if wanted.rate is not None}

        def run(batch: dict[str, Array], first_sample: int = 0) -> CircuitRun:
            seed = settings.seed + (first_sample << 32)
            return api.simulate(network, noise | batch, steps=wanted.steps, seed=seed, **settings.engine)

        if self.data:
            return _classify(network, self.data, run, bench)
        if wanted.steps is None:
            problem = "nothing says how long to run. Add `simulate: {steps: N}`, or `data: FILE.npz`."
            raise self.experiment.error("simulate", problem)
        with self.experiment.document.blame("simulate"):
            bench.price(run({}))
        return None


def _classify(
    network: Circuit, data: Arrays, run: Callable[[dict[str, Array], int], CircuitRun], bench: Bench
) -> float | None:
    """Run all the samples, score the labelled ones, and return the share of those that tie.

    A sample's class is the output neuron with the largest sum over ticks. A tie counts as wrong.
    """
    classes = network[network.readout].size if network.readout else 0
    if data.written_labels is not None and not classes:
        raise InputError(f"{data.path} has labels, but the network has no output. Name one with `output`.")
    data = copy(data)
    data.match_labels([str(index) for index in range(classes)])
    labels, given = data.labels, []
    for first, batch in _batches(network, data):
        with blame(str(data.path)):
            done = run(batch, first)
        bench.price(done)
        if labels is not None and done.output is not None:
            given.append(answers(done.output.sum(axis=0).reshape(-1, classes)))
    if not given:
        return None
    chosen = np.concatenate(given)
    bench.score("Accuracy", float(np.mean(chosen == labels)), "a tie counts as wrong")
    return float(np.mean(chosen == NO_ANSWER))


def _batches(network: Circuit, data: Arrays) -> Iterator[tuple[int, dict[str, Array]]]:
    """Yield the number of each batch's first sample, and `[ticks, samples, neurons]` for each input."""
    names, arrays = [source.name for source in network.inputs], data.inputs
    if len(names) == len(arrays) == 1:
        arrays = dict(zip(names, arrays.values(), strict=True))
    for name, array in arrays.items():
        if name not in names:
            raise InputError(f"{data.path} has the array {name!r}, but the network's inputs are {names}.")
        if not network.sources[name].holds(array.shape[2:]) or not array.size:
            wanted = ", ".join(map(str, network.sources[name].shape))
            raise InputError(
                f"{data.path}: {name} has shape {array.shape}, and needs [samples, ticks, {wanted}]."
            )
    size = max(_NUMBERS_IN_A_BATCH // sum(array[0].size for array in arrays.values()), 1)
    if network.learns:
        size = len(data)  # so that each sample starts from the weights of the one before
    for first in range(0, len(data), size):
        yield first, {name: array[first : first + size].swapaxes(0, 1) for name, array in arrays.items()}
