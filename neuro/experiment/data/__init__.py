"""An experiment's samples: read and checked at once, then served in batches of bounded size."""

from difflib import get_close_matches
from functools import partial
from pathlib import Path

from neuro.errors import InputError, suggestion
from neuro.experiment.data import hub, texts
from neuro.experiment.data.arrays import Arrays
from neuro.experiment.data.images import Images
from neuro.experiment.data.sentences import Texts
from neuro.experiment.data.windows import Windows
from neuro.experiment.schema import Data, Experiment
from neuro.files import bundled

__all__ = ["Arrays", "Dataset", "Images", "Texts", "Windows", "read", "read_section"]

Dataset = Texts | Windows | Arrays | Images


def read_section(experiment: Experiment, *key: str) -> Dataset:
    document, section, spec = experiment.document, ".".join(key), experiment.section(*key)
    if spec and spec.dataset:
        with document.blame(*key, "dataset"):
            return hub.read(document.path_at((*key, "dataset"), spec.dataset), spec)
    with document.blame(*key, "path"):
        if spec is None:
            apart = ", apart from the data" if section == "calibration" else ""
            meant = get_close_matches(
                source := experiment.settings.model.source, bundled.names("models"), n=1
            )
            slip = f" Or did you mean the model {meant[0]!r}?" if meant and meant != [source] else ""
            raise InputError(f"{section} is missing. Add `{section}: {{path: FILE}}`{apart}.{slip}")
        return read(document.path_at((*key, "path"), spec.path), spec)


def read(path: Path, spec: Data) -> Dataset:
    if path.is_dir():
        return Images.in_folder(path, spec)
    if not path.is_file():
        nearby = [file.name for file in sorted(path.parent.glob("*.*"))]
        raise InputError(
            f"there is no file {path}. {suggestion(path.name, nearby) if nearby else 'Check the path.'}"
        )
    if path.suffix.lower() == ".npz":
        return Arrays.read(path, spec)
    if path.suffix.lower() == ".parquet":
        return hub.read(path, spec)
    if path.suffix.lower() not in texts.SUFFIXES:
        raise InputError(
            f"{path} is of no kind that can be read. Save it as {', '.join(texts.SUFFIXES[:4])} or .npz, "
            "or give a folder of images."
        )
    return Texts(path, spec, texts.read(path, spec), partial(texts.running, path, spec))
