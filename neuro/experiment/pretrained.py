"""Hugging Face models and tokenizers. Their weights are never unpickled, and their code is never run."""

import json
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from functools import partial
from logging import CRITICAL
from pathlib import Path
from typing import Any

from neuro.errors import InputError, first_line
from neuro.experiment.schema import Task
from neuro.files import bundled

_POOLINGS = {"mean_tokens": "mean", "mean": "mean", "cls_token": "first", "cls": "first"}


def load_model(location: str, revision: str | None) -> Any:
    import torch
    import transformers

    def load(**options: Any) -> tuple[Any, Any]:
        config = transformers.AutoConfig.from_pretrained(location, **options)
        named = [getattr(transformers, name, None) for name in config.architectures or []]
        known = [
            kind
            for kind in named
            if isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)
        ]
        loader: Any = known[0] if known else transformers.AutoModel
        loaded: tuple[Any, Any] = loader.from_pretrained(
            location,
            config=config,
            dtype=torch.float32,
            weights_only=True,
            output_loading_info=True,
            **options,
        )
        return loaded

    try:
        model, report = _nearest_copy(load, revision)
    except Exception as error:  # the hub client, torch and transformers each have their own
        raise InputError(_cannot_load("model", location, error)) from error
    # A bare encoder's first output does not pass through its pooler, which checkpoints often leave out.
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise InputError(
            f"{location} lacks {len(missing)} weights, such as {missing[0]}. Use a whole checkpoint."
        )
    return model.eval()


def load_tokenizer(location: str, revision: str | None) -> Any:
    from transformers import AutoTokenizer

    def load(**options: Any) -> Any:
        tokenizer = AutoTokenizer.from_pretrained(location, **options)
        if len(tokenizer) <= len(tokenizer.all_special_tokens):  # what transformers makes of no files at all
            raise FileNotFoundError("it has no vocabulary")
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
        return tokenizer

    try:
        return _nearest_copy(load, revision)
    except Exception as error:  # as above
        raise InputError(
            f"{_cannot_load('tokenizer', location, error)} model.tokenizer can name another."
        ) from error


def load_image_processor(location: str, revision: str | None) -> Any:
    # The package's top level offers it only beside torchvision, though Pillow will do.
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    try:
        return _nearest_copy(partial(AutoImageProcessor.from_pretrained, location), revision)
    except Exception as error:  # as above
        raise InputError(
            f"{_cannot_load('image processor', location, error)} model.tokenizer can name another."
        ) from error


def pooling(location: str, revision: str | None, chosen: str | None) -> tuple[Any, bool]:
    """How sentence-transformers pools a model's tokens, if it is one of theirs, and whether it normalises."""
    from transformers.utils.hub import cached_file

    def read(name: str) -> Any:
        file = None
        with suppress(OSError):  # most models have no such file
            file = _nearest_copy(partial(cached_file, location, name), revision)
        return file and json.loads(Path(file).read_text(encoding="utf-8"))

    try:
        steps = {step["type"].rpartition(".")[2]: step["path"] for step in read("modules.json") or ()}
        settings = read(f"{steps['Pooling']}/config.json") if "Pooling" in steps else {}
        modes = [
            key.removeprefix("pooling_mode_")
            for key, on in settings.items()
            if on is True and "pooling_mode" in key
        ]
        modes = modes or [settings.get("pooling_mode")]
    except (AttributeError, KeyError, OSError, TypeError, ValueError) as error:
        raise InputError(
            f"cannot read how {location} pools ({first_line(error)}). Set model.pooling to none."
        ) from error
    others = [
        *(steps.keys() - {"Transformer", "Pooling", "Normalize"}),
        *(m for m in modes if m and m not in _POOLINGS),
    ]
    if not chosen and (others or len(modes) > 1):
        raise InputError(
            f"{location} makes its embeddings with {' and '.join(others or modes)}, which is not loaded. "
            "Set model.pooling to mean, first or none, or build the model in a file.py:function."
        )
    return _POOLINGS.get(modes[0]), "Normalize" in steps


def _nearest_copy(load: Callable[..., Any], revision: str | None) -> Any:
    """Load what is already downloaded, so that a second run needs no network."""
    with _quiet():
        with suppress(Exception):
            return load(revision=revision, trust_remote_code=False, local_files_only=True)
        return load(revision=revision, trust_remote_code=False)


def _cannot_load(what: str, location: str, error: Exception) -> str:
    if "trust_remote_code" in str(error):
        return (
            f"the {what} {location} brings its own code, which is never run. Load it in a file.py:function."
        )
    if "weights_only" in str(error):
        return f"{location} holds more than weights, and will not be unpickled. Save it as safetensors."
    if Path(location).is_dir():
        return (
            f"cannot load a {what} from {location} ({first_line(error)}). Save it again with save_pretrained."
        )
    nearest = get_close_matches(location, bundled.names("models"), n=1)
    remedy = (
        f"Did you mean {nearest[0]!r}?" if nearest else "Check the name and the network, or give a folder."
    )
    return f"cannot download the {what} {location!r} ({first_line(error)}). {remedy}"


@contextmanager
def _quiet() -> Iterator[None]:
    from huggingface_hub import logging as hub_logging
    from transformers.utils import logging

    levels, bars = (logging.get_verbosity(), hub_logging.get_verbosity()), logging.is_progress_bar_enabled()
    logging.set_verbosity(CRITICAL)
    hub_logging.set_verbosity(CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            logging.disable_progress_bar()
            yield
    finally:
        logging.set_verbosity(levels[0])
        hub_logging.set_verbosity(levels[1])
        if bars:
            with warnings.catch_warnings(action="ignore"):
                logging.enable_progress_bar()


def architecture(model: Any) -> str:
    import torch
    import transformers

    return repr((type(model), transformers.__version__, torch.__version__, model.config.to_json_string()))


def task(model: Any) -> Task | None:
    """What a Hugging Face class is for, or None if its name does not say."""
    name = type(model).__name__
    if name.endswith(("ForCausalLM", "LMHeadModel")):
        return "language"
    if name.endswith(("ForSequenceClassification", "ForImageClassification")):
        return "classification" if model.config.num_labels > 1 else "regression"
    return "tokens" if name.endswith(("ForTokenClassification", "ForMaskedLM")) else None
