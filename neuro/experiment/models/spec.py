"""`ModelSpec`: which model an experiment names, what kind it is, and where its files are."""

import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from neuro.errors import InputError
from neuro.experiment.models import functions, pretrained
from neuro.experiment.models.embedders import MODULES, Encoder
from neuro.experiment.models.hub import Repository
from neuro.experiment.schema import Experiment, Model, ModelDescription
from neuro.files import bundled
from neuro.files.document import Document, Key
from neuro.network import forms

Kind = Literal["network", "nir", "function", "pretrained", "module"]

_CHECKPOINTS = (".pt", ".pth", ".bin", ".ckpt", ".pkl", ".pickle")
_KEYS_OF_ONE_KIND = {
    **dict.fromkeys(("weights", "parameters"), ("function", "file.py:function")),
    **dict.fromkeys(("dt", "reset", "fires_when", "v_init", "exporter"), ("nir", "file.nir")),
}
_KEYS_OF_TORCH_MODELS = ("pooling", "layers", "rules", "generation")
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


@dataclass(frozen=True)
class ModelSpec:
    """An experiment's `model`, or another section like it, filled in from a description if it names one.

    Attributes:
        name: The model's name as the experiment gives it, without folders.
        origins: The document and the place that each key comes from, for paths and for errors.
        is_calibrated: True if the experiment has data to convert this model with.
        module, rules: A model that was given as a Python object, and its rules. `model.source` only names it.
        is_trained: True if the experiment trains this model, or another from it.
        offered: The arguments that the model's function is given if it names them.
    """

    model: Model
    name: str
    origins: Mapping[str, tuple[Document, Key]]
    is_calibrated: bool
    module: Any = None
    rules: Any = None
    is_trained: bool = False
    offered: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, experiment: Experiment, *section: str) -> "ModelSpec":
        """Check the section at a key, by default `model`. This loads no model and runs no user's code."""
        is_main, section = not section, section or ("model",)
        document, model = experiment.document, experiment.section(*section)
        name = Path(model.source).name.removesuffix(".yaml") or model.source
        origins = {key: (document, (*section, key)) for key in Model.model_fields}
        if modules := experiment.objects.get(section[0]):
            spec = cls(model, model.source, origins, True, modules[0], experiment.objects["rules"])
            spec._require_fitting_keys()
            return spec
        if model.source in bundled.names("models") or model.source.lower().endswith((".yaml", ".yml")):
            with document.blame(*section, "source"):
                base, disk = document.base((*section, "source")), document.disk
                description = Document.read(bundled.find("models", model.source, base, disk), disk)
            checked = description.validate(ModelDescription)
            described = checked.model_dump(include=set(Model.model_fields), exclude_none=True)
            given = model.model_dump(exclude={"source"}, exclude_none=True)
            origins |= {key: (description, (key,)) for key in described.keys() - given.keys()}
            if "parameters" in described.keys() & given.keys():
                given["parameters"] = described["parameters"] | given["parameters"]
            model = Model(**described | given)
        has_data = any(map(experiment.section, ("calibration", "ratings", "stream")))
        spec = cls(model, name, origins, has_data or not is_main, is_trained=bool(experiment.settings.train))
        spec._require_fitting_keys()
        if is_main and spec.is_circuit:
            experiment.refuse_overrides(("convert", "calibration"), "this network is already spiking")
        elif is_main and spec.kind == "network":
            experiment.refuse_overrides(("convert",), "a saved network is already converted")
        return spec

    @property
    def title(self) -> str:
        """The model's name for reports, with the blocks that it is cut down to."""
        if not (layers := self.model.layers):
            return self.name
        return f"{self.name} (block{'s' * (len(layers) > 1)} {', '.join(map(str, layers))})"

    @cached_property
    def kind(self) -> Kind:
        """What the source is: a saved network, a NIR file, a function, a Hugging Face model or a module."""
        with self.blame("source"):
            return self._kind()

    @cached_property
    def is_circuit(self) -> bool:
        """True if the model is a circuit, which needs no conversion.

        A function is not run to find out, since a torch model's needs torch seeded first. It is taken for
        a circuit's unless the experiment has calibration data or weights for it.
        """
        if self.kind == "network":
            return forms.holds_circuit(self.path("source"))
        if self.kind == "function":
            return not (self.is_calibrated or self.model.weights)
        return self.kind == "nir"

    @property
    def is_torch(self) -> bool:
        """True if loading gives a torch module, which is still to be converted."""
        return not self.is_circuit and self.kind != "network"

    @property
    def is_fixed_by_files(self) -> bool:
        """True for a whole pretrained model that neither learns nor meets any code of the user's."""
        return self.kind == "pretrained" and not (self.is_trained or self.model.rules or self.model.layers)

    @cached_property
    def encoder(self) -> Encoder | None:
        """How texts reach the transformer, if the source is a sentence-transformers model."""
        if self.kind != "pretrained":
            return None
        return pretrained.encoder(self.repository("source"), self.model.task, self.model.pooling)

    def files(self) -> list[Path]:
        """List the existing files that loading reads. Code comes with what it imports from its folder."""
        paths = [self.path(key) for key in ("weights", "tokenizer") if getattr(self.model, key)]
        for key in ["rules"] * bool(self.model.rules) + ["source"] * (self.kind == "function"):
            with self.blame(key):
                paths += functions.with_imports(self.function(key)[0])
        paths = paths if self.kind == "module" else [self.path("source"), *paths]
        return [path for path in paths if path.exists()]

    def require_known_parameters(self) -> None:
        """Refuse parameters that the model's function does not take, without running the user's code."""
        if self.kind == "function":
            with self.blame("parameters"):
                functions.require_takes(*self.function(), self.model.parameters or {})

    def blame(self, key: str) -> AbstractContextManager[None]:
        """Put the file and line of one of the model's keys in front of any error raised in the block."""
        document, place = self.origins[key]
        return document.blame(*place)

    def path(self, key: str) -> Path:
        document, place = self.origins[key]
        return document.path_at(place, getattr(self.model, key))

    def function(self, key: str = "source") -> tuple[Path, str]:
        """Return the file and the name of the function that a key gives as `file.py:function`."""
        stem, _, function = str(self.path(key)).rpartition(".py")
        file, function = Path(f"{stem}.py"), function.removeprefix(":")
        if not file.is_file() or not function:
            problem = "name the function too, as file.py:function" if file.is_file() else "check the path"
            what = "a model" if key == "source" else key
            raise InputError(f"cannot load {what} from {self.path(key)}: {problem}.")
        return file, function

    def repository(self, key: str) -> Repository:
        """Return the folder that a key names if there is one, and otherwise that name on the hub."""
        path = self.path(key)
        location = str(path.resolve()) if path.is_dir() else str(getattr(self.model, key))
        return Repository(location, self.model.revision if key == "source" else None)

    def _require_fitting_keys(self) -> None:
        """Refuse the keys that belong to another kind of source, and weights that are not there."""
        for key, (kind, form) in _KEYS_OF_ONE_KIND.items():
            if self.kind != kind and getattr(self.model, key) is not None:
                with self.blame(key):
                    raise InputError(f"model.{key} goes with a source of the form {form}. Remove it.")
        for key in _KEYS_OF_TORCH_MODELS:
            if not self.is_torch and getattr(self.model, key) is not None:
                with self.blame(key):
                    raise InputError(f"model.{key} goes with a model that is to be converted. Remove it.")
        with self.blame("weights"):
            if self.model.weights and not self.path("weights").is_file():
                raise InputError(f"there is no file {self.path('weights')}. Check the path.")

    def _kind(self) -> Kind:
        if self.module is not None:
            return "module"
        path, source = self.path("source"), self.model.source
        if re.search(r"\.py(:\w*)?$", source):
            self.function()
            return "function"
        if path.suffix.lower() in _CHECKPOINTS:
            raise InputError(
                f"{path} would have to be unpickled, which can run any code. Build the model in a function, "
                "name it as file.py:function, and give a saved state_dict under model.weights."
            )
        if path.suffix.lower() == ".nir":
            return "nir"
        if path.is_file():
            return "network"
        if path.is_dir() and not any((path / name).is_file() for name in ("config.json", MODULES)):
            raise InputError(f"the folder {path} has no config.json. Save the model with save_pretrained.")
        if not path.is_dir() and (path.suffix == ".safetensors" or not _HUB_NAME.fullmatch(source)):
            raise InputError(f"there is no file or folder {path}. Check the path.")
        return "pretrained"
