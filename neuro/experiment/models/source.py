"""Loads an experiment's model. A loaded `Source` says what it takes, and what it answers in float."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from neuro import api
from neuro.errors import InputError
from neuro.experiment.bench import Bench
from neuro.experiment.models import functions, pretrained
from neuro.experiment.models.embedders import Encoder, TokenPooling
from neuro.experiment.models.hub import read_weights
from neuro.experiment.models.memo import Memo
from neuro.experiment.models.spec import ModelSpec
from neuro.experiment.models.targets import Targets
from neuro.experiment.schema import Task
from neuro.network import forms
from neuro.network.arrays import Array
from neuro.network.network import Network
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.programmed import Programmed
from neuro.network.pipeline.source import label_names

if TYPE_CHECKING:
    from neuro.experiment.models.hooks import Blocks


class Outline(NamedTuple):
    """What a module takes, and its size.

    Attributes:
        arguments: The names of the parameters of its `forward`.
        main_input: Hugging Face's name for the first of them, if it has one.
    """

    arguments: Collection[str]
    main_input: str
    parameters: int

    @classmethod
    def of(cls, module: Any) -> "Outline":
        arguments = [*inspect.signature(module.forward).parameters]
        parameters = sum(weights.numel() for weights in module.parameters())
        return cls(arguments, getattr(module, "main_input_name", ""), parameters)


@dataclass(frozen=True)
class _Unloaded:
    """A module that an earlier run has outlined, and that is loaded only if it is needed."""

    outline: Outline
    spec: ModelSpec

    @cached_property
    def module(self) -> Any:
        return load_module(self.spec, seed=0).module


@dataclass(frozen=True)
class Source:
    """A model, which is either a torch `module` or an already converted `network`.

    Attributes:
        held: The module, or what will load it.
        memo: What earlier runs learned from the module, if its files fix all that it does.
        architecture: Text that fixes everything about the module but its weights, where that is known.
        rules: The user's rules for operators that have no spiking form.
        blocks: Cuts the module down to some of its blocks.
        looped: The converted network, if the module has no loop over time and is called for each step.
        time_first: True if the model takes `[T, B, ...]`, where data has `[samples, T, ...]`.
        targets: Makes the decoder's input, for an encoder-decoder that writes text.
    """

    held: Any = None
    network: Pipeline | None = None
    task: Task | None = None
    labels: tuple[str, ...] = ()
    max_tokens: int | None = None
    revision: str | None = None
    architecture: str | None = None
    rules: Any = None
    blocks: "Blocks | None" = None
    looped: Pipeline | None = None
    time_first: bool = False
    targets: Targets | None = None
    memo: Memo | None = None

    @property
    def module(self) -> Any:
        return self.held.module if isinstance(self.held, _Unloaded) else self.held

    @cached_property
    def outline(self) -> Outline:
        return self.held.outline if isinstance(self.held, _Unloaded) else Outline.of(self.held)

    @property
    def is_whole_module(self) -> bool:
        """True if the network stands for all of a torch module."""
        return self.held is not None and not self.blocks

    @property
    def parameters(self) -> int | None:
        """The number of the module's parameters, if the network stands for all of them."""
        return self.outline.parameters if self.is_whole_module else None

    @property
    def takes_sound(self) -> bool:
        """True if the model's first argument has one of the names that Hugging Face gives to sound."""
        signature = self.network.signature if self.network else None
        name = (signature.source or signature).used[0] if signature else self.outline.main_input
        return name in ("input_features", "input_values")

    def arguments(self, inputs: Any) -> Any:
        """Return a batch of data in the form that the model takes."""
        if self.time_first and isinstance(inputs, np.ndarray):
            inputs = inputs.swapaxes(0, 1)
        if self.targets:
            return self.targets.added(self._taken(inputs), inputs)
        return self.blocks.arguments(self._taken(inputs)) if self.blocks else self._taken(inputs)

    def _taken(self, inputs: Any) -> Any:
        """Drop the arguments that a tokenizer adds and the model does not take."""
        if not isinstance(inputs, dict) or "input_ids" not in inputs:
            return inputs
        if self.network:
            names: Collection[str] = self.network.signature.names
        else:
            names = self.outline.arguments
        if "input_ids" not in names:  # the model has its own names for ids and a mask
            given = [inputs[name] for name in ("input_ids", "attention_mask") if name in inputs]
            return tuple(given[: len(names)])
        return {name: value for name, value in inputs.items() if name in names}

    def output(self, inputs: Any) -> Array | None:
        """Return the float model's answer, or None for a saved network, which has no float model.

        For question answering, it is the logits of the start and of the end, along a new first axis.
        """
        return None if self.held is None else self.remembered(lambda: self.forward(inputs), "float", inputs)

    def remembered(self, work: Callable[[], Array], *about: object) -> Array:
        """Return an answer of the module, from an earlier run if one kept it."""
        return self.memo.answer(work, *about) if self.memo else work()

    def forward(self, inputs: Any) -> Array:
        """Run the module for its `output`."""
        from neuro.conversion import convert

        if self.task == "question-answering":
            return np.stack(convert.all_source_outputs(self.module, inputs)[:2])
        return convert.source_output(self.module, inputs, self.looped)


def task_shown_by(network: Pipeline) -> Task | None:
    """Return the task of a network that generates text, or that gives each token two scores apart."""
    if network.generates and "token" in network.readout.axes:
        return "seq2seq" if network.signature.source else "language"
    by_token = [readout.axes == ("batch", "token") for readout in network.readouts]
    return "question-answering" if by_token[:2] == [True, True] else None


def load_source(spec: ModelSpec, seed: int) -> Source:
    """Load a model that is not a circuit."""
    if spec.kind != "network":
        return _recalled(spec, seed) if spec.is_fixed_by_files else load_module(spec, seed)
    with spec.blame("source"):
        network = forms.read_pipeline(spec.path("source"))
        if isinstance(network, Programmed):
            raise InputError(
                f"the network is programmed onto {network.device}. Give the converted one, and list "
                "that chip under hardware."
            )
    return Source(
        network=network,
        task=spec.model.task or task_shown_by(network),
        labels=network.labels,
        max_tokens=network.max_tokens,
        time_first=spec.model.time_first or network.takes_ticks_first,
    )


def _recalled(spec: ModelSpec, seed: int) -> Source:
    """A pretrained model as an earlier run described it, or else loaded and described for a later one."""
    if (memo := _memo(spec, "source")) and (known := memo.recall("source")):
        outline, labels = Outline(*known.pop("outline")), tuple(known.pop("labels"))
        return Source(_Unloaded(outline, spec), labels=labels, memo=memo, **known)
    source = load_module(spec, seed)
    if memo := _memo(spec, "source"):  # its files may have just been downloaded
        described = "outline", "labels", "task", "max_tokens", "revision", "architecture", "time_first"
        memo.note({name: getattr(source, name) for name in described}, "source")
    return replace(source, memo=memo)


def _memo(spec: ModelSpec, key: str) -> Memo | None:
    """The memo of the files under one of the model's keys, if they are on this machine."""
    with spec.blame(key):
        stamp = spec.repository(key).stamp
    return Memo(stamp, spec.model.model_dump(mode="json")) if stamp else None


def load_module(spec: ModelSpec, seed: int) -> Source:
    """Load a torch model, with the weights, pooling, rules and blocks that its section asks for."""
    model = spec.model
    pooling = TokenPooling(model.pooling) if model.pooling in ("mean", "first") else None
    with spec.blame("source"):
        if not spec.is_torch:
            raise InputError("this must be a torch model, not a spiking network's file.")
        if spec.kind == "module":
            from neuro.conversion.copies import private_copy

            source = Source(private_copy(spec.module), rules=spec.rules)
        elif spec.kind == "function":
            source = Source(_build(*spec.function(), model.parameters or {}, spec.offered, seed))
        else:
            repository, encoder = spec.repository("source"), spec.encoder or Encoder()
            pooling = pretrained.pooling(repository, model.pooling)
            headless = bool(spec.encoder or pooling)
            loaded = pretrained.load_model(repository, encoder.subfolder, headless, spec.is_trained)
            source = Source(loaded, max_tokens=encoder.max_tokens, revision=repository.commit)
            source = replace(source, architecture=pretrained.architecture(loaded))
    module = source.module
    if model.weights:
        with spec.blame("weights"):
            _load_weights(module, spec.path("weights"))
    if pooling and spec.kind != "pretrained" and hasattr(module, "base_model_prefix"):
        module = module.base_model  # hidden states are pooled, and not a head's logits
    if getattr(module, "config", None):
        max_tokens = min(filter(None, (source.max_tokens, pretrained.max_tokens(module))), default=None)
        source = replace(source, labels=label_names(module), max_tokens=max_tokens)
    task = model.task or pretrained.task(module)
    if task == "question-answering" and (
        spec.is_trained or model.layers
    ):  # which keep the first output alone
        task = None
    if model.generation:
        with spec.blame("generation"):
            pretrained.configure_generation(module, model.generation)
    source = replace(source, held=module, task=task, time_first=bool(model.time_first))
    return _hooked(source, spec, pooling)


def load_circuit(spec: ModelSpec, bench: Bench) -> Any:
    """Load a circuit. The user's function gets the bench if it asks for it, and may return anything."""
    model = spec.model
    with spec.blame("source"):
        if spec.kind == "function":
            offered = {"bench": bench, "seed": bench.seed}
            with _seeded(bench.seed) if functions.imports(spec.function()[0], "torch") else nullcontext():
                return functions.call(*spec.function(), model.parameters or {}, offered)
        if spec.kind == "network":
            return api.load(spec.path("source"))
        if model.dt is None:
            raise InputError("a NIR file does not store its tick. Add model.dt, in seconds, such as 1e-4.")
        conventions = model.model_dump(
            include={"reset", "fires_when", "v_init", "exporter"}, exclude_none=True
        )
        return api.from_nir(spec.path("source"), model.dt, **conventions)


def load_tokenizer(spec: ModelSpec, takes: Literal["texts", "images", "sounds"] = "texts") -> Any:
    """Load a model's tokenizer, or what prepares its images or sounds. Return None if it names none."""
    key = "tokenizer" if spec.model.tokenizer else "source"
    if key == "source" and spec.kind != "pretrained":
        return None
    with spec.blame("source"):
        encoder = spec.encoder or Encoder()
    with spec.blame(key):
        if takes == "sounds":
            return pretrained.load_feature_extractor(spec.repository(key))
        if takes == "images":
            return pretrained.load_image_processor(spec.repository(key))
        subfolder = encoder.subfolder if key == "source" else ""
        return pretrained.load_tokenizer(spec.repository(key), subfolder, encoder, _memo(spec, key))


def _hooked(source: Source, spec: ModelSpec, pooling: TokenPooling | None) -> Source:
    """Add the user's rules, and make the module answer from some blocks or with pooled tokens."""
    from neuro.experiment.models import hooks

    model = spec.model
    if model.rules:
        with spec.blame("rules"):
            source = replace(source, rules=functions.call(*spec.function("rules"), {}, offered={}))
    if model.layers:
        with spec.blame("layers"):
            source = replace(source, blocks=hooks.Blocks(source.module, model.layers))
    elif pooling:
        hooks.pool(source.module, pooling.mode, pooling.layers, pooling.normalises, pooling.features)
        source = replace(source, task=model.task or "embedding")
    if not source.architecture:
        return source
    # Stored checkpoints hold a digest of this text.
    mode, normalises = (pooling.mode, pooling.normalises) if pooling else (model.pooling, False)
    architecture = source.architecture + repr((model.layers, mode, normalises))
    if pooling and (pooling.layers or pooling.features):
        architecture += repr((pooling.layers, pooling.features))
    if source.task == "seq2seq" and (generation := getattr(source.module, "generation_config", None)):
        architecture += repr(sorted(vars(generation).items()))
    return replace(source, architecture=architecture)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed torch for a block, and give it back its own random state afterwards."""
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def _build(
    file: Path, function: str, parameters: dict[str, Any], offered: Mapping[str, Any], seed: int
) -> Any:
    import torch

    from neuro.conversion.capture.stablehlo.sources import is_stablehlo, translated

    with _seeded(seed):
        model = functions.call(file, function, parameters, offered)
    if isinstance(model, Network):
        raise InputError(
            f"{function} in {file} returns a network that is already spiking. Remove calibration, "
            "or return the torch.nn.Module to convert."
        )
    if is_stablehlo(model):
        return translated(model)
    if not isinstance(model, torch.nn.Module):
        raise InputError(f"{function} in {file} must return a torch.nn.Module, not {type(model).__name__}.")
    return model


def _load_weights(module: Any, path: Path) -> None:
    try:
        state = read_weights(path)
    except Exception as error:  # torch raises many kinds for a damaged or pickled file
        raise InputError(
            f"{path} is damaged, or holds more than weights and will not be unpickled. "
            "Save it with torch.save(model.state_dict(), path)."
        ) from error
    if isinstance(state, dict):  # training checkpoints keep the weights under a key
        inner = (state.get(key) for key in ("state_dict", "model_state_dict", "model"))
        state = next((weights for weights in inner if isinstance(weights, dict)), state)
    try:
        module.load_state_dict(state)
    except (RuntimeError, TypeError) as error:
        raise InputError(
            f"{path} does not fit the model ({' '.join(str(error).split())[:400]}). Check both."
        ) from error
