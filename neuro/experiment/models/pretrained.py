"""Hugging Face models and tokenizers. Their weights are never unpickled, and their code is never run."""

import inspect
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from neuro.errors import InputError, first_line, suggestion
from neuro.experiment.models.embedders import MODULES, Embedder, Encoder, PromptedTokenizer, TokenPooling
from neuro.experiment.models.hub import Repository, UnreachableError, quiet
from neuro.experiment.models.memo import Memo
from neuro.experiment.schema import Task
from neuro.files import bundled

_LANGUAGE_HEADS = ("ForCausalLM", "LMHeadModel")
_SAMPLE_HEADS = ("ForSequenceClassification", "ForImageClassification", "ForAudioClassification")
_TOKEN_HEADS = ("ForTokenClassification", "ForMaskedLM")
_LIKE_A_BUNDLED_NAME = 0.75
_LARGE = 2**28  # weights, from which a model is left in its files


def encoder(repository: Repository, task: Task | None, chosen_pooling: str | None) -> Encoder | None:
    """Return how texts reach a sentence-transformers model's transformer, or None for any other model."""
    was_cached = repository.cached("config.json") is not None
    try:
        file = repository.file("config.json")
    except UnreachableError as error:
        if not repository.cached(MODULES):
            raise InputError(_cannot_load("model", repository.location, error.__cause__ or error)) from error
        file = None
    name = ""
    with suppress(Exception):  # loading the model reports a damaged file
        name = str(json.loads(file.read_bytes())["architectures"][0]) if file else ""
    # A downloaded model with a head does not wait for the network. Embedders' files often name a masked LM.
    has_head = name.endswith((*_LANGUAGE_HEADS, *_SAMPLE_HEADS, *_TOKEN_HEADS)) and task != "embedding"
    may_embed = not has_head or name.endswith("ForMaskedLM") or bool(chosen_pooling)
    try:
        repository.file(MODULES, download=may_embed or not was_cached)
    except UnreachableError as error:
        if not has_head and not chosen_pooling:
            raise InputError(
                f"{error} It says how a sentence-transformers model pools its tokens. Run once with the "
                "network, or set model.pooling to mean, first or none."
            ) from error
    embedder = _embedder(repository)
    return embedder.encoder() if embedder else None


def pooling(repository: Repository, chosen: str | None) -> TokenPooling | None:
    """Return how a downloaded model's tokens become one vector, if they do. `chosen` is `model.pooling`."""
    if chosen == "none":
        return None
    if embedder := _embedder(repository):
        return embedder.pooling(chosen)
    return TokenPooling(chosen) if chosen else None


def _embedder(repository: Repository) -> Embedder | None:
    """Return the model as an embedder, if it is one. A cross-encoder is a classifier, and loads as one."""
    embedder = Embedder(repository) if repository.cached(MODULES) else None
    return embedder if embedder and not embedder.is_classifier else None


def load_model(
    repository: Repository, subfolder: str = "", headless: bool = False, learns: bool = False
) -> Any:
    """Load the class that the checkpoint names or, if `headless`, the one that gives hidden states.

    A large model keeps the type of its files, and so stays mapped from them, unless it `learns`.
    """
    import torch
    import transformers

    def load(location: str, dtype: Any, **options: Any) -> Any:
        config = transformers.AutoConfig.from_pretrained(location, **options)
        return _class_for(config, headless).from_pretrained(
            location,
            config=config,
            dtype=dtype,
            weights_only=True,
            output_loading_info=True,
            **options,
        )

    model, report = _load(
        "model", repository, load, subfolder=subfolder, dtype=torch.float32 if learns else "auto"
    )
    if model.dtype != torch.float32 and model.num_parameters() < _LARGE:
        model, report = _load("model", repository, load, subfolder=subfolder, dtype=torch.float32)
    # A bare encoder's first output does not pass through its pooler, which checkpoints often leave out.
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise InputError(
            f"{repository.location} lacks {len(missing)} weights, such as {missing[0]}. Use a whole "
            f"checkpoint, or for a sentence-transformers model, one with its {MODULES}."
        )
    for key in report["missing_keys"]:  # random ones would make it another model to the cache each time
        model.state_dict()[key].zero_()
    return model.eval()


def _class_for(config: Any, headless: bool) -> Any:
    import transformers

    if headless:  # T5 and its kin embed with their encoder alone
        has_encoder = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
        if config.is_encoder_decoder and not has_encoder:
            raise NotImplementedError(f"{config.model_type} has a decoder, so its tokens cannot be pooled")
        return transformers.AutoModelForTextEncoding if has_encoder else transformers.AutoModel
    for kind in (getattr(transformers, name, None) for name in config.architectures or []):
        if isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel):
            return kind
    return transformers.AutoModel


def load_tokenizer(repository: Repository, subfolder: str, encoder: Encoder, memo: Memo | None) -> Any:
    """Load a tokenizer. Finding its class imports torch, so a `memo` keeps the class's name."""
    import transformers
    from tokenizers import normalizers

    def found(location: str, **options: Any) -> Any:
        if name := memo and memo.recall("tokenizer", subfolder):
            return getattr(transformers, name).from_pretrained(location, **options)
        tokenizer = transformers.AutoTokenizer.from_pretrained(location, **options)
        with suppress(Exception):  # only a class that loads the same by itself is kept
            direct = getattr(transformers, name := type(tokenizer).__name__).from_pretrained(
                location, **options
            )
            if memo and _settings(direct) == _settings(tokenizer):
                memo.note(name, "tokenizer", subfolder)
        return tokenizer

    def load(location: str, **options: Any) -> Any:
        tokenizer = found(location, **options)
        if len(tokenizer) <= len(tokenizer.all_special_tokens):  # what transformers makes of no files at all
            raise FileNotFoundError("it has no vocabulary")
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
        tokenizer.model_max_length = encoder.max_tokens or tokenizer.model_max_length
        if encoder.lower_case:
            backend = tokenizer.backend_tokenizer
            steps = [] if backend.normalizer is None else [backend.normalizer]
            backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *steps])
        return PromptedTokenizer(tokenizer, encoder.prompt) if encoder.prompt else tokenizer

    return _load("tokenizer", repository, load, subfolder=subfolder)


def _settings(tokenizer: Any) -> object:
    return repr(tokenizer), tokenizer.model_input_names, tokenizer.backend_tokenizer.to_str()


def load_image_processor(repository: Repository) -> Any:
    # The package's top level offers it only beside torchvision, though Pillow will do.
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    return _load("image processor", repository, AutoImageProcessor.from_pretrained)


def load_feature_extractor(repository: Repository) -> Any:
    from transformers import AutoFeatureExtractor

    return _load("feature extractor", repository, AutoFeatureExtractor.from_pretrained)


def _load(what: str, repository: Repository, from_pretrained: Callable[..., Any], **options: Any) -> Any:
    """Call a loader of transformers, on the downloaded files if they suffice. No remote code runs."""
    options |= {"revision": repository.revision, "trust_remote_code": False}
    try:
        with quiet():
            with suppress(Exception):
                return from_pretrained(repository.location, local_files_only=True, **options)
            return from_pretrained(repository.location, **options)
    except Exception as error:  # the hub client, torch and transformers each have their own
        remedy = "" if what == "model" else " model.tokenizer can name another."
        raise InputError(_cannot_load(what, repository.location, error) + remedy) from error


def _cannot_load(what: str, location: str, error: BaseException) -> str:
    if "trust_remote_code" in str(error):
        return (
            f"the {what} {location} brings its own code, which is never run. Load it in a file.py:function."
        )
    if "weights_only" in str(error):
        return f"{location} holds more than weights, and will not be unpickled. Save it as safetensors."
    if isinstance(error, NotImplementedError):
        return f"cannot load the {what} {location}: {error}. Build it in a file.py:function."
    if Path(location).is_dir():
        return (
            f"cannot load a {what} from {location} ({first_line(error)}). Save it again with save_pretrained."
        )
    names = [] if "/" in location else bundled.names("models")  # a name with an owner is meant for the hub
    nearest = get_close_matches(location, names, n=1, cutoff=_LIKE_A_BUNDLED_NAME)
    remedy = (
        f"Did you mean {nearest[0]!r}?" if nearest else "Check the name and the network, or give a folder."
    )
    return f"cannot download the {what} {location!r} ({first_line(error)}). {remedy}"


def max_tokens(model: Any) -> int | None:
    """Return how many positions a model has. RoBERTa and its kin count from after the padding id."""
    positions = getattr(model.config, "max_position_embeddings", None)
    padding = None
    with suppress(AttributeError):
        padding = model.base_model.embeddings.position_embeddings.padding_idx
    return positions - (0 if padding is None else padding + 1) if positions and positions > 0 else None


def architecture(model: Any) -> str:
    """Return a text that fixes everything about a model but its weights."""
    import torch
    import transformers

    return repr((type(model), transformers.__version__, torch.__version__, model.config.to_json_string()))


def configure_generation(model: Any, settings: Mapping[str, Any]) -> None:
    """Change the generation config of an encoder-decoder."""
    from neuro.conversion.decoders import writes_text

    if not writes_text(model):
        raise InputError("model.generation goes with an encoder-decoder that has generate. Remove it.")
    known = [*vars(model.generation_config), *inspect.signature(model.generate).parameters]
    for name, value in settings.items():
        if name not in known:
            raise InputError(f"the model's generation config has no {name!r}. {suggestion(name, known)}")
        setattr(model.generation_config, name, value)


def task(model: Any) -> Task | None:
    """Return what a Hugging Face class is for, or None if its name does not say."""
    from neuro.conversion.decoders import writes_text

    name = type(model).__name__
    if writes_text(model):
        return "seq2seq"
    if name.endswith("ForQuestionAnswering"):
        return "question-answering"
    if name.endswith(_LANGUAGE_HEADS):
        return "language"
    if name.endswith(_SAMPLE_HEADS):
        return "classification" if model.config.num_labels > 1 else "regression"
    return "tokens" if name.endswith(_TOKEN_HEADS) else None
