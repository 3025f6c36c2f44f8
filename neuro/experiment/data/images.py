"""Images, from a folder or a data set. They are decoded a batch at a time."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from itertools import chain, groupby, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from neuro.errors import InputError, first_line
from neuro.experiment.data.batches import BATCH_TOKENS, IMAGE_TOKENS, Batch, classes_of, similar_lengths, some
from neuro.experiment.schema import Data
from neuro.network.arrays import Array

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")


class Picture(NamedTuple):
    place: str
    content: Path | bytes
    label: str | None

    @contextmanager
    def opened(self) -> Iterator[Image.Image]:
        try:
            with Image.open(
                io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content
            ) as image:
                yield image
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise InputError(
                f"{self.place} cannot be read as an image ({first_line(error)}). Replace it."
            ) from None

    def in_colour(self) -> Image.Image:
        """Upright, in RGB, and with white behind what is transparent."""
        with self.opened() as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I"):  # of 16 bits, which Pillow would clip
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            white = Image.new("RGBA", image.size, "white")
            return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


@dataclass
class Images:
    path: Path | str
    spec: Data
    pictures: list[Picture]
    class_names: Sequence[str] = ()
    labels: Array | None = None
    truncated: int = 0
    _processor: Any = None

    def __post_init__(self) -> None:
        if self.spec.text or self.spec.length or self.spec.truncate:
            raise InputError(
                f"text, length and truncate apply to text, and {self.path} holds images. Remove them."
            )
        if not self.pictures:
            raise InputError(
                f"{self.path} holds no image. Add files that end in {', '.join(SUFFIXES[:4])} or the like."
            )
        self._sizes = set()
        for picture in self.pictures:
            with picture.opened() as image:
                self._sizes.add(image.size)

    @classmethod
    def in_folder(cls, path: Path, spec: Data) -> "Images":
        """A subfolder's name is its images' label. The classes take turns, so a limit cuts all alike."""
        inside = sorted(file.relative_to(path) for file in path.rglob("*") if file.suffix.lower() in SUFFIXES)
        shown = [
            file for file in inside if not any(part.startswith((".", "__MACOSX")) for part in file.parts)
        ]
        pictures = [Picture(str(path / f), path / f, f.parts[0] if f.parts[1:] else None) for f in shown]
        if len({picture.label is None for picture in pictures}) > 1:
            raise InputError(
                f"{path} has images both in subfolders, which name classes, and outside. Move them."
            )
        by_class = [list(own) for _, own in groupby(pictures, key=lambda picture: picture.label)]
        return cls(path, spec, list(filter(None, chain(*zip_longest(*by_class))))[: spec.limit])

    def __len__(self) -> int:
        return len(self.pictures)

    def prepare(self, processor: Any, max_tokens: int) -> None:
        self._processor = processor
        if processor is None and len(self._sizes) > 1:
            raise InputError(
                f"{self.path} has images of {len(self._sizes)} sizes, and the model has no image processor. "
                "Resize them, or name one under model.tokenizer."
            )

    def match_labels(self, names: Sequence[str]) -> None:
        if self.pictures[0].label is not None:
            places, _, labels = zip(*self.pictures, strict=True)
            self.labels = classes_of(labels, places, names, self.class_names)

    def take(self, samples: Array) -> "Images":
        pictures = [self.pictures[i] for i in samples]
        chosen = copy(self)
        chosen.pictures, chosen.labels = pictures, some(self.labels, samples)
        return chosen

    def batches(self, tokens: int = BATCH_TOKENS) -> Iterator[Batch]:
        for chosen in similar_lengths([IMAGE_TOKENS] * len(self), tokens):
            images = [self.pictures[index].in_colour() for index in chosen]
            if self._processor:
                pixels = self._processor(images, return_tensors="np")["pixel_values"]
            else:
                pixels = np.array(images, np.float32).transpose(0, 3, 1, 2) / 255
            yield Batch(np.ascontiguousarray(pixels), None if self.labels is None else self.labels[chosen])
