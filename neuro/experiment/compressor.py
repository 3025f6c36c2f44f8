"""Has an experiment's language model compress or restore a file, and prices that for each byte."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from neuro.backends import table
from neuro.compression.archive import MAX_WINDOW
from neuro.compression.codec import Codec, hash_of
from neuro.compression.vocabulary import BYTE_VALUES
from neuro.cost import estimate, gpu
from neuro.cost.counting.activations import Activations
from neuro.cost.devices import Chip, Gpu
from neuro.cost.ledger import Ledger
from neuro.cost.mapping import mapper
from neuro.engine.backend import RunOptions
from neuro.engine.pipeline import native
from neuro.engine.threads import thread_count
from neuro.errors import InputError
from neuro.experiment.build import convert
from neuro.experiment.load import checked_inputs, read_datasets
from neuro.experiment.models.source import load_source, load_tokenizer
from neuro.experiment.models.spec import ModelSpec
from neuro.experiment.pricing.chips import assumed
from neuro.experiment.pricing.costs import costs_from
from neuro.experiment.pricing.devices import Devices
from neuro.experiment.schema import Experiment
from neuro.files.guard import write_new
from neuro.network import forms
from neuro.network.pipeline.pipeline import Pipeline
from neuro.result.compression import ByteCosts, CompressionCosts
from neuro.result.costs import Costs

_STEPS_PRICED = 32


class Compressor:
    """A language model as a network, with the codec that uses it.

    A conversion may differ between machines, and only the very same network restores a file. So a network
    that was converted for an archive is kept beside it, under its model's name and its hash, and so is its
    tokenizer.
    """

    def __init__(
        self, experiment: Experiment, announce: Callable[[str], None], kept: Path | None = None
    ) -> None:
        """Load the network that was `kept` for an archive. Or else load the model, and convert it."""
        spec, settings = ModelSpec.of(experiment), experiment.settings
        self.devices = Devices.of(experiment)
        for name in (name for name, chip in self.devices.chips.items() if chip.analog):
            raise experiment.error("hardware", f"{name} is analog, and its noise would lose data. Remove it.")
        saved = kept or (spec.path("source") if spec.kind == "network" else None)
        self.is_saved, tokenizer = saved is not None, _tokenizer(spec, saved)
        network = forms.read_pipeline(kept) if kept else _network(experiment, spec, announce)
        if not network.is_language_model:
            raise _refusal(spec)
        if tokenizer is None and network.features != BYTE_VALUES:
            raise InputError(f"{spec.title} has no tokenizer. Add --set model.tokenizer=NAME.")
        options = RunOptions(thread_count(None), settings.shard)
        self.codec = Codec(network, tokenizer, table.choose(**settings.engine), options)

    def keep(self, path: Path) -> None:
        """Save the network and its tokenizer, unless an earlier archive has left them there."""
        network, vocabulary, ours = self.codec.network, self.codec.vocabulary, self.codec.network_hash
        if not path.exists():
            network.save(path)
        elif hash_of(forms.read_pipeline(path), vocabulary) != ours:
            raise InputError(f"{path} is not the network that its name says. Move it away, and try again.")
        if vocabulary.tokenizer and not _beside(path).exists():
            write_new(_beside(path), vocabulary.tokenizer.to_str().encode())

    def costs(self, data: bytes) -> CompressionCosts:
        """Price a byte of some data, from the first of its windows. All the logits go to the host's coder."""
        codec, devices, threads = self.codec, self.devices, thread_count(None)
        windows = codec.windows(data)
        first = next(windows)[0]
        tokens_for_a_byte = (len(first) + sum(len(ids) for ids, _ in windows)) / len(data)
        run = native.simulate(codec.network, codec.tokens(first), (), threads)
        places = np.unique(np.linspace(0, len(first) - 1, _STEPS_PRICED).round().astype(np.int64))

        def by_byte(window: Ledger, step: Ledger, **details: Any) -> ByteCosts:
            compress, decompress = (
                Costs(**costs_from(ledger.energy_cases * share, ledger.latency_cases * share))
                for ledger, share in ((window, tokens_for_a_byte / len(first)), (step, tokens_for_a_byte))
            )
            return ByteCosts(compress=compress, decompress=decompress, **details)

        def on_chip(chip: Chip) -> ByteCosts:
            form, guide = mapper.of(run.network), run if devices.mapping.needs_guide else None
            layout = form.layout(chip, devices.mapping, guide)
            to_host = chip.model_copy(update={"next_token": "host"})
            window, step = (
                estimate.phase_on_chip(work, layout, to_host, threads)
                for work in (Activations.of(run), Activations.decode(run, places))
            )
            assumes = assumed(form.features(chip, devices.mapping), chip)
            return by_byte(window, step, title=chip.name, chips=step.chips, built=chip.built, assumes=assumes)

        def on_gpu(description: Gpu) -> ByteCosts:
            pricer = gpu.pricer(description)
            window = pricer.estimate(pricer.workload(run.network), run.lengths)
            step = pricer.estimate(
                pricer.workload(run.network.without_deltas.for_next_token).decoding(), places + 1
            )
            return by_byte(window, step, title=description.name, kind=pricer.basis)

        return CompressionCosts(
            len(first), [*devices.on_chips(on_chip).values()], [*devices.on_gpus(on_gpu).values()]
        )


def kept_network(experiment: Experiment, archive: Path, network_hash: bytes) -> Path:
    """The place beside an archive for the network that was converted for it."""
    return archive.with_name(f"{ModelSpec.of(experiment).name}-{network_hash.hex()}.safetensors")


def _beside(network: Path) -> Path:
    return network.with_suffix(".tokenizer.json")


def _tokenizer(spec: ModelSpec, network: Path | None) -> Tokenizer | None:
    """The tokenizer that was kept beside a saved `network`, or else the model's own."""
    if network and _beside(network).is_file() and not spec.model.tokenizer:
        try:
            return Tokenizer.from_file(str(_beside(network)))
        except Exception as error:  # the library raises nothing narrower
            raise InputError(f"{_beside(network)} is damaged: {error}. Put back a whole copy.") from error
    if (loaded := load_tokenizer(spec)) is None:
        return None
    if not hasattr(loaded, "backend_tokenizer"):
        raise InputError(
            f"{type(loaded).__name__} cannot say where in a text its tokens lie. Name a tokenizer that has a "
            "tokenizer.json, with --set model.tokenizer=NAME."
        )
    tokenizer = Tokenizer.from_str(loaded.backend_tokenizer.to_str())
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def _refusal(spec: ModelSpec) -> InputError:
    return InputError(
        f"{spec.title} is no causal language model, which takes any number of ids and scores the next after "
        "each. Name one, such as distilgpt2."
    )


def _network(experiment: Experiment, spec: ModelSpec, announce: Callable[[str], None]) -> Pipeline:
    if spec.is_circuit:
        raise _refusal(spec)
    announce("loading the model")
    source = load_source(spec, experiment.settings.seed)
    if source.blocks or (source.task or ("language" if spec.kind == "function" else None)) != "language":
        raise _refusal(spec)
    if source.network:
        return source.network
    room, datasets = min(source.max_tokens or MAX_WINDOW, MAX_WINDOW), read_datasets(experiment, spec)
    return convert(
        checked_inputs(experiment, spec, replace(source, task="language"), datasets, room), announce
    ).network
