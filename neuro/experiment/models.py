"""Finds and loads an experiment's model: from the hub, a folder, a Python function or a saved network."""

import importlib.util
import inspect
import re
import sys
import traceback
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from neuro import api
from neuro.errors import InputError, NeuroError, first_line, suggestion
from neuro.experiment import pretrained
from neuro.experiment.schema import Experiment, Model, ModelDescription, Task
from neuro.files import bundled
from neuro.files.document import Document, Key
from neuro.network.arrays import Array
from neuro.network.pipeline import Pipeline
from neuro.network.source import label_names

_CHECKPOINTS = (".pt", ".pth", ".bin", ".ckpt", ".pkl", ".pickle")
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


@dataclass
class Source:
    """A loaded model. It has either a torch `module` or an already converted `network`.

    Attributes:
        architecture: Text that fixes everything about the module but its weights, where that is known.
    """

    module: Any = None
    network: Pipeline | None = None
    task: Task | None = None
    labels: tuple[str, ...] = ()
    max_tokens: int | None = None
    revision: str | None = None
    architecture: str | None = None

    def arguments(self, inputs: Any) -> Any:
        """A batch without what a tokenizer adds and the model does not take."""
        if not isinstance(inputs, dict) or "input_ids" not in inputs:
            return inputs
        if self.network:
            names: Collection[str] = self.network.signature.names
        else:
            names = inspect.signature(self.module.forward).parameters
        if "input_ids" not in names:  # the model has its own names for ids and a mask
            return tuple(inputs[name] for name in ("input_ids", "attention_mask") if name in inputs)[
                : len(names)
            ]
        return {name: value for name, value in inputs.items() if name in names}

    def output(self, inputs: Any) -> Array | None:
        """What the float model answers. A saved network has none."""
        if self.module is None:
            return None
        from neuro.conversion import export

        with export.evaluating(self.module) as module:
            return export.run_source(module, export.Call.of(module, inputs)).numpy()


class ModelSpec:
    """An experiment's `model` section, filled in from a description if it names one."""

    def __init__(self, experiment: Experiment) -> None:
        document, self.model = experiment.document, experiment.settings.model
        self.title = Path(self.model.source).name.removesuffix(".yaml") or self.model.source
        self._origin: dict[str, tuple[Document, Key]] = {
            key: (document, ("model", key)) for key in Model.model_fields
        }
        if self.model.source in bundled.names("models") or self.model.source.lower().endswith(
            (".yaml", ".yml")
        ):
            with self._blame("source"):
                description = Document.read(
                    bundled.find("models", self.model.source, document.base(("model", "source")))
                )
            described = description.validate(ModelDescription).model_dump(
                include=set(Model.model_fields), exclude_none=True
            )
            given = self.model.model_dump(exclude={"source"}, exclude_none=True)
            self._origin |= {key: (description, (key,)) for key in described.keys() - given.keys()}
            self.model = Model(**described | given)
        with self._blame("source"):
            self.kind = self._kind()
        with self._blame("weights"):
            if self.model.weights and self.kind != "function":
                raise InputError("model.weights goes with a source of the form file.py:function. Remove it.")
            if self.model.weights and not self._path("weights").is_file():
                raise InputError(f"there is no file {self._path('weights')}. Check the path.")

    def load(self, seed: int) -> Source:
        with self._blame("source"):
            if self.kind == "network":
                network = api.load(self._path("source"))
                source = Source(network=network, labels=network.labels, max_tokens=network.max_tokens)
            elif self.kind == "function":
                source = Source(_build(*self._function(), seed))
            else:
                module = pretrained.load_model(self._location("source"), self.model.revision)
                source = Source(module, architecture=pretrained.architecture(module))
        if self.model.weights:
            with self._blame("weights"):
                _load_weights(source.module, self._path("weights"))
        if config := getattr(source.module, "config", None):
            source.labels = label_names(source.module)
            source.max_tokens = getattr(config, "max_position_embeddings", None)
            source.revision = getattr(config, "_commit_hash", None)
        source.task = self.model.task or pretrained.task(source.module)
        return source

    def tokenizer(self) -> Any:
        key = "tokenizer" if self.model.tokenizer else "source"
        if key == "source" and self.kind != "pretrained":
            return None
        with self._blame(key):
            return pretrained.load_tokenizer(
                self._location(key), self.model.revision if key == "source" else None
            )

    def _kind(self) -> Literal["network", "function", "pretrained"]:
        path, source = self._path("source"), self.model.source
        if re.search(r"\.py(:\w*)?$", source):
            file, function = self._function()
            if not file.is_file() or not function:
                problem = "name the function too, as file.py:function" if file.is_file() else "check the path"
                raise InputError(f"cannot load a model from {path}: {problem}.")
            return "function"
        if path.suffix.lower() in _CHECKPOINTS:
            raise InputError(
                f"{path} would have to be unpickled, which can run any code. Build the model in a function, "
                "name it as file.py:function, and give a saved state_dict under model.weights."
            )
        if path.is_file():
            return "network"
        if path.is_dir() and not (path / "config.json").is_file():
            raise InputError(f"the folder {path} has no config.json. Save the model with save_pretrained.")
        if not path.is_dir() and (path.suffix == ".safetensors" or not _HUB_NAME.fullmatch(source)):
            raise InputError(f"there is no file or folder {path}. Check the path.")
        return "pretrained"

    def _function(self) -> tuple[Path, str]:
        file, _, function = str(self._path("source")).rpartition(".py")
        return Path(f"{file}.py"), function.removeprefix(":")

    def _blame(self, key: str) -> Any:
        document, place = self._origin[key]
        return document.blame(*place)

    def _path(self, key: str) -> Path:
        document, place = self._origin[key]
        return document.path_at(place, getattr(self.model, key))

    def _location(self, key: str) -> str:
        """A folder if there is one of that name, and otherwise a name on the hub."""
        return str(self._path(key).resolve()) if self._path(key).is_dir() else str(getattr(self.model, key))


def _build(file: Path, function: str, seed: int) -> Any:
    """Run the user's own file, with its folder on the import path, and call the function."""
    import torch

    spec = importlib.util.spec_from_file_location(f"neuro_model_{file.stem}", file)
    if spec is None or spec.loader is None:
        raise InputError(f"{file} is not a Python file.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, folder := str(file.resolve().parent))
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            spec.loader.exec_module(module)
            functions = [name for name, value in vars(module).items() if callable(value)]
            if function not in functions:
                raise InputError(f"{file} has no function {function!r}. {suggestion(function, functions)}")
            model = getattr(module, function)()
    except NeuroError:
        raise
    except (Exception, SystemExit) as error:  # the user's code can raise anything
        lines = [
            frame.lineno
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.filename == spec.origin
        ]
        place = f"{file}, line {lines[-1]}" if lines else file
        raise InputError(f"{place} failed ({first_line(error)}). Correct it.") from error
    finally:
        sys.path.remove(folder)
    if not isinstance(model, torch.nn.Module):
        raise InputError(f"{function} in {file} must return a torch.nn.Module, not {type(model).__name__}.")
    return model


def _load_weights(module: Any, path: Path) -> None:
    import torch
    from safetensors.torch import load_file

    try:
        state = (
            load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        )
    except Exception as error:  # torch raises many kinds for a damaged or pickled file
        raise InputError(
            f"{path} is damaged, or holds more than weights and will not be unpickled. "
            "Save it with torch.save(model.state_dict(), path)."
        ) from error
    if isinstance(state, dict):  # training checkpoints keep the weights under a key
        state = next(
            (
                state[key]
                for key in ("state_dict", "model_state_dict", "model")
                if isinstance(state.get(key), dict)
            ),
            state,
        )
    try:
        module.load_state_dict(state)
    except (RuntimeError, TypeError) as error:
        raise InputError(
            f"{path} does not fit the model ({' '.join(str(error).split())[:400]}). Check both."
        ) from error
