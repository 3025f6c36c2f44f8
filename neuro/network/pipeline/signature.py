"""How the host reads a batch of the source model's arguments as tokens, without their padding."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from math import prod
from typing import Annotated, Any, Literal, cast

import numpy as np

from neuro.errors import InputError, suggestion
from neuro.network.arrays import IF_ANY, IF_GIVEN, Array, Stored, namespace
from neuro.network.pipeline.host import Lookup, Term, Tokens

HIDDEN = -1e3  # an additive mask at or below this leaves nothing of a score

Pads = Literal["anywhere", "ends", "right", "left"]
MaskKind = Literal["boolean", "integer", "float", "additive"]


@dataclass(frozen=True, eq=False)
class Patches:
    """Cuts images of one `shape` into tokens.

    Attributes:
        pixels: `[tokens, features]`: where each feature lies in the flat image, or -1 beyond its edge.
    """

    shape: tuple[int, ...]
    pixels: Stored

    def __post_init__(self) -> None:
        is_table = self.pixels.dtype.kind == "i" and self.pixels.ndim == 2
        if not (is_table and np.all((self.pixels >= -1) & (self.pixels < prod(self.shape)))):
            raise InputError(f"patches must be a table of places in an image of shape {self.shape}")

    def cut(self, name: str, images: Array) -> Array:
        if images.shape[1:] != self.shape:
            kind, remedy = ("images", "Resize") if len(self.shape) > 2 else ("signals", "Cut or pad")
            raise InputError(
                f"{name} has shape {images.shape}, but the network takes a batch of {kind} of {self.shape}. "
                f"{remedy} them."
            )
        flat: Array = namespace(images).pad(images.reshape(len(images), prod(self.shape)), ((0, 0), (0, 1)))
        return flat[:, self.pixels]


@dataclass(frozen=True)
class Padding:
    """Tells real tokens from padding by comparing an argument with a value."""

    argument: str
    value: int
    marks: Literal["padding", "tokens"]

    def real(self, argument: Array) -> Array:
        real: Array = (argument == self.value) == (self.marks == "tokens")
        return real


@dataclass(frozen=True)
class FixedArgument:
    """An argument whose value is built into the network: a plain value, or an array's shape.

    Attributes:
        value: The argument's `spelling` or `shape_spelling`.
        is_implied: A batch may leave the argument out, since the source has no other default for it.
    """

    argument: str
    value: str
    is_implied: bool

    def require_in(self, given: Mapping[str, Any]) -> None:
        name = self.argument
        if name not in given:
            if not self.is_implied:
                raise InputError(
                    f"The network was converted with {name}={self.value}, which is not the model's default. "
                    "Give the same in the batch, or convert without it."
                )
        elif (value := spelling(given[name]) or shape_spelling(given[name])) != self.value:
            raise InputError(
                f"The network was converted with {name}={self.value}, and this batch has {value}. "
                "Convert with calibration batches like it."
            )


@dataclass(frozen=True)
class SequenceSignature:
    """Some arguments of the source model, and how to read a batch of them as one sequence of tokens.

    Attributes:
        names: The arguments that the model was converted with.
        used: The arguments that embeddings or features come from.
        layout: The leading axes of those. With `batch` alone, a sample is one token, or else its `patches`.
        pads: Where padding may stand. Without it the tokens close up, which some models would notice.
        pad_id: An id that the model also takes for padding, beside its mask.
        prefix: The number of tokens, such as a class token, that the model puts before a sample's.
        time: The axis of the arguments that runs over time steps, and its size. `layout` leaves it out.
        length: The tokens of every sample, if the model takes only one number of them.
        order: The names that a tuple's parts take, where calibration gave them by name.
        floats: The features that must come as floats, since the model treats bytes in another way.
        constants: The arguments whose values are built in.
        required: The arguments that are not `used`, but without which the model computes something else.
        other_masks: The kinds of mask that the model reads in another way than that of its calibration.
        widths: The fewest and the most tokens of a batch, with its padding, if the model computes
            something else beyond them.
    """

    names: tuple[str, ...]
    used: tuple[str, ...]
    layout: Literal["batch, token", "token, batch", "batch"] = "batch, token"
    padding: Padding | None = None
    pads: Pads = "anywhere"
    pad_id: Padding | None = None
    patches: Patches | None = None
    prefix: int = 0
    time: tuple[int, int] | None = None
    length: int | None = None
    order: tuple[str, ...] = ()
    floats: tuple[str, ...] = ()
    constants: tuple[FixedArgument, ...] = ()
    required: tuple[str, ...] = ()
    other_masks: tuple[MaskKind, ...] = ()
    widths: tuple[int, int | None] = (1, None)

    def __post_init__(self) -> None:
        if not self.used or self.prefix < 0 or (self.pad_id and self.pad_id.argument not in self.used):
            raise InputError("a signature needs an argument, a prefix from 0, and a padding id among its ids")
        if self.time and self.time[0] < 0:
            raise InputError("a signature's axis of time is counted from 0")

    def scores_tokens(self, terms: Iterable[Term], outputs: int) -> bool:
        """Whether a model with these embeddings takes token ids alone, and has an output for each id."""
        tables = (len(term.table) for term in terms if isinstance(term, Lookup))
        return len(self.used) == 1 and not self.prefix and outputs in tables

    def unpad(self, batch: Any) -> Tokens:
        """Check a batch (an array, tuple or dict) and keep its real tokens."""
        given = self._by_name(batch)
        arrays = {name: self.by_token(name, to_numpy(name, given[name])) for name in self.used}
        shape = arrays[self.used[0]].shape[:2]
        for name, array in arrays.items():
            if name in self.floats and array.dtype.kind != "f":
                raise InputError(
                    f"{name} holds {array.dtype}, which the source model treats in another way than floats. "
                    "Make floats of it as the model would, for calibration too."
                )
            if array.shape[:2] != shape:
                raise InputError(
                    f"{name} has {array.shape[:2]} samples and tokens, but {self.used[0]} has {shape}."
                )
        if 0 in shape:
            raise InputError(f"The batch is empty: it has {shape[0]} samples of {shape[1]} tokens.")
        self._require_width(shape[1])
        real = self._real(given, arrays, shape)
        if not real.any(axis=1).all():
            raise InputError(f"Sample {real.any(axis=1).argmin()} is all padding. Check its mask.")
        if self.length and (real.shape[1] != self.length or not real.all()):
            raise InputError(
                f"The network takes just {self.length} tokens, as in calibration, and no padding. This batch "
                f"has {shape[0]} samples of {shape[1]}."
            )
        self._require_plain_padding(real, arrays)
        if self.prefix:
            real = with_columns(real, self.prefix, True)
            arrays = {name: with_columns(array, self.prefix, 0) for name, array in arrays.items()}
        if real.all():
            return Tokens(real, {name: array.reshape(-1, *array.shape[2:]) for name, array in arrays.items()})
        return Tokens(real, {name: array[real] for name, array in arrays.items()})

    def _require_width(self, width: int) -> None:
        fewest, most = self.widths
        if not fewest <= width <= (most or width):
            limit = f"fewer than {fewest}" if width < fewest else f"more than {most}"
            raise InputError(
                f"The batch is {width} tokens wide, with any padding. On {limit}, the source model computes "
                "something other than what was converted."
            )

    def _require_plain_padding(self, real: Array, arrays: dict[str, Array]) -> None:
        after_one = np.maximum.accumulate(real, axis=1)
        before_one = np.maximum.accumulate(real[:, ::-1], axis=1)[:, ::-1]
        kept = {"anywhere": real, "ends": after_one & before_one, "right": before_one, "left": after_one}
        if (misplaced := (kept[self.pads] != real).any(axis=1)).any():
            raise InputError(
                f"Sample {misplaced.argmax()} has padding where the model would count it as a token. "
                f"Pad on the {'left' if self.pads == 'left' else 'right'}."
            )
        if mark := self.pad_id:
            disagrees = ((arrays[mark.argument] == mark.value) == real) & before_one
            if disagrees.any():
                raise InputError(
                    f"In sample {disagrees.any(axis=1).argmax()}, the padding id {mark.value} is not where "
                    "the mask has padding, and the model reads both. Make them agree."
                )

    def _by_name(self, batch: Any) -> dict[str, Any]:
        if isinstance(batch, Mapping):
            given = {name: value for name, value in batch.items() if name != "labels"}
        else:
            values = batch if is_argument_list(batch) else (batch,)
            if len(values) > len(self.order or self.names):
                raise InputError(
                    f"The batch has {len(values)} parts; the network takes {self.names}, and no labels."
                )
            given = dict(zip(self.order or self.names, values, strict=False))
        for constant in self.constants:
            constant.require_in(given)
        given = {name: value for name, value in given.items() if value is not None}
        if unknown := sorted(given.keys() - {*self.names, *(c.argument for c in self.constants)}):
            name = unknown[0]
            raise InputError(
                f"The network was converted without {name!r}; to use it, add it to the calibration "
                f"batches. {suggestion(name, self.names)}"
            )
        for name in (*self.used, *self.required):
            if name not in given:
                raise InputError(f"The batch has no {name!r}, which the network needs.")
        return given

    def by_token(self, name: str, array: Array) -> Array:
        """Rearrange an argument as `[batch, token, ...]`, with the time steps next if there are any."""
        if not self.time:
            return self._batch_first(name, array)
        axis, steps = self.time
        if array.ndim <= max(axis, 2) or array.shape[axis] != steps:
            layout = ["batch", *["any"] * (axis - 1)]
            layout.insert(axis, f"{steps} steps")
            raise InputError(f"{name} has shape {array.shape}; it must be [{', '.join(layout)}, ...].")
        xp = namespace(array)
        if self.layout == "batch, token" and array.ndim > 3:
            return cast(Array, xp.moveaxis(array, axis, 2))
        frames = [self._batch_first(name, frame) for frame in xp.moveaxis(array, axis, 0)]
        return cast(Array, xp.stack(frames, axis=2))

    def _batch_first(self, name: str, array: Array) -> Array:
        if self.patches:
            return self.patches.cut(name, array)
        if array.ndim < 2:
            raise InputError(f"{name} has shape {array.shape}; it must start with [{self.layout}, ...].")
        if self.layout == "batch":
            return array[:, np.newaxis]
        return array.swapaxes(0, 1) if self.layout == "token, batch" else array

    def _real(self, given: dict[str, Any], arrays: dict[str, Array], shape: tuple[int, ...]) -> Array:
        if self.padding is None or (name := self.padding.argument) not in given:
            return np.ones(shape, dtype=bool)
        mask = arrays[name] if name in arrays else to_numpy(name, given[name])
        if mask.shape[:1] + mask.shape[-1:] != shape or mask.size != shape[0] * shape[1]:
            raise InputError(
                f"{name} has shape {mask.shape}; a padding mask must be [batch, token], {shape}."
            )
        if name not in arrays and (odd := mask[(mask != 0) & (mask != 1) & ~(mask <= HIDDEN)]).size:
            raise InputError(
                f"{name} holds {odd[0]}, but a padding mask holds 0 and 1, or 0 and a large negative number."
            )
        if mask.any() and (kind := mask_kind(mask)) in self.other_masks:
            raise InputError(
                f"The source model reads {kind} masks in another way than that of its calibration. "
                f"Give {name} the type and the values that it had there."
            )
        return self.padding.real(mask.reshape(shape))


@dataclass(frozen=True)
class Signature(SequenceSignature):
    """All the arguments of the source model, and how to read a batch of them as tokens.

    For an encoder-decoder, `names`, `order` and `constants` are those of the whole model, and the other
    inherited fields describe the target sequence.

    Attributes:
        source: How to read the source sequence. Its `names` are the arguments that belong to it.
        start: The ids with which the target sequence starts when a text is generated.
    """

    source: Annotated[SequenceSignature | None, IF_GIVEN] = None
    start: Annotated[tuple[int, ...], IF_ANY] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.source and not {*self.source.names} <= {*self.names}:
            raise InputError("a signature must name the arguments of its source sequence too")

    def unpad(self, batch: Any) -> Tokens:
        target = super().unpad(batch)
        if self.source is None:
            return target
        given = self._by_name(batch)
        source = self.source.unpad({name: given[name] for name in self.source.names if name in given})
        if len(source.real) != len(target.real):
            raise InputError(
                f"{self.source.used[0]} has {len(source.real)} samples, but {self.used[0]} has "
                f"{len(target.real)}. Give one of each for every sample."
            )
        return replace(target, source=source)


def mask_kind(mask: Array) -> MaskKind:
    if mask.dtype.kind == "b":
        return "boolean"
    return "additive" if mask.min() < 0 else "float" if mask.dtype.kind == "f" else "integer"


def with_columns(array: Array, count: int, value: int) -> Array:
    """A copy of `[batch, token, ...]` with `count` more tokens in front, which hold `value`."""
    widths = [(0, 0), (count, 0)] + [(0, 0)] * (array.ndim - 2)
    padded: Array = namespace(array).pad(array, widths, constant_values=value)
    return padded


def spelling(value: Any) -> str | None:
    """Text that is the same just for equal plain values, or None for arrays and other objects."""
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    if isinstance(value, Enum):
        return f"{type(value).__name__}.{value.name}"
    if type(value).__module__ == "torch" and type(value).__name__ in ("device", "dtype"):
        return str(value)
    if isinstance(value, tuple):
        parts = [part for part in map(spelling, value) if part is not None]
        return f"({', '.join(parts)})" if len(parts) == len(value) else None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return repr(value) if value is None or isinstance(value, int | float | str) else None


def shape_spelling(value: Any) -> str:
    if hasattr(value, "shape") or isinstance(value, list):
        return f"an array of shape {list(np.shape(value))}"
    return f"a {type(value).__name__}"


def is_argument_list(batch: object) -> bool:
    """Whether a batch holds several arguments, as opposed to being one in nested lists."""
    return isinstance(batch, tuple) or (isinstance(batch, list) and any(hasattr(x, "shape") for x in batch))


def to_numpy(name: str, value: Any) -> Array:
    """Make a NumPy array of an array, nested lists or a torch tensor, without importing torch."""
    if hasattr(value, "detach"):
        value = (value.float() if value.is_floating_point() else value).detach().to_dense().cpu().numpy()
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"{name} has rows of different lengths. Pad them and give a mask.") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers, not {array.dtype}. Tokenize text first.")
    return array
