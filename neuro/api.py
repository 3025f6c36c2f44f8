"""The functions that users call. Each imports its front end or back end only when it is needed."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from neuro.engine.run import Run
from neuro.engine.threads import thread_count
from neuro.errors import InputError, require_choice
from neuro.network import storage
from neuro.network.network import Network

if TYPE_CHECKING:
    from neuro.cost.ledger import Ledger


def convert(
    model: Any,
    calibration: Iterable[Any],
    code: str = "binary",
    *,
    weight_bits: int = 8,
    alpha: float | None = None,
    max_tokens: int | None = None,
    cache: bool = True,
) -> Network:
    """Convert a transformer encoder to a spiking network, without training.

    Args:
        model: A `torch.nn.Module`. It is read in eval mode and left unchanged.
        calibration: Batches of typical inputs, each a tensor, or a tuple or dict of the arguments
            of `forward`. No labels are needed.
        code: `binary` sends signed spikes worth powers of two, and `graded` one spike with a payload.
        weight_bits: The width of a synapse, which is 8.
        alpha: The step of the code, as a share of each site's RMS. Raising it saves spikes and adds
            error. By default it is the largest, up to 0.18, that keeps the output's error within 5.5%.
        max_tokens: The longest sample that memory is sized for. By default 512, or the model's own
            limit if that is lower.
        cache: Whether to keep the result on disk, and to look for it there.
    """
    from neuro.conversion import converter

    return converter.convert(
        model, calibration, converter.Options(code, weight_bits, alpha, max_tokens), cached=cache
    )


def load(path: str | PathLike[str]) -> Network:
    """Read a network that `Network.save` wrote. Nothing in the file is unpickled or run as Python."""
    return storage.read(_path("path", path), Network)


def _path(field: str, value: object) -> Path:
    if not isinstance(value, str | PathLike):
        raise InputError(f"{field} must be a name or a path, not {value!r}.")
    return Path(value)


def simulate(
    network: Network,
    batch: Any,
    *,
    steps: int | None = None,
    record: Iterable[str] | bool = (),
    backend: str = "native",
    threads: int | None = None,
    seed: int = 0,
) -> Run:
    """Run one batch through a network.

    Args:
        batch: The source model's arguments: an array or tensor, or a tuple or dict of them.
        steps: Must be None. A converted network runs until its last token has left.
        record: The populations whose spikes to put in `Run.spikes`, or True for all that spike.
        backend: `native` goes stage by stage on compiled kernels, and `reference` tick by tick in
            NumPy. Their results are identical.
        threads: By default, one for each CPU. Results do not depend on it.
        seed: A converted network draws no random numbers, so results do not depend on it.
    """
    if not isinstance(network, Network):
        raise InputError(
            f"network must come from neuro.convert or neuro.load, not be a {type(network).__name__}."
        )
    if steps is not None:
        raise InputError(f"steps is {steps!r}, but a converted network sets its own ticks. Leave it out.")
    require_choice("backend", backend, ("native", "reference"))
    names, threads, tokens = _recorded(network, record), thread_count(threads), network.unpad(batch)
    if backend == "reference":
        from neuro.engine import reference

        return reference.simulate(network, tokens, names)
    from neuro.engine import stages

    return stages.simulate(network, tokens, names, threads)


def _recorded(network: Network, record: Iterable[str] | bool) -> list[str]:
    if not record:
        return []
    spiking = [p.name for p in network.populations if network.spiking(p.name)]
    names = spiking if isinstance(record, bool) else [record] if isinstance(record, str) else list(record)
    for name in names:
        require_choice("record", name, spiking)
    return names


def estimate(
    run: Run,
    device: str | PathLike[str],
    *,
    batch: int | None = None,
    runtime: str | None = None,
    precision: str | None = None,
    threads: int | None = None,
) -> "Ledger":
    """Price a run on a chip, or price its source model on a GPU.

    Args:
        device: A bundled name such as `loihi2` or `h100`, or the path of a device file.
        batch: For a GPU, the samples that it runs at once. By default 1.
        runtime: For a GPU, `fused` (the default) or `eager`.
        precision: For a GPU, `fp16` or `int8`. By default, whichever takes less energy.
        threads: For counting a chip's events. By default, one for each CPU.
    """
    from neuro.cost import chip, devices, gpu

    if not isinstance(run, Run):
        raise InputError(f"run must come from neuro.simulate, not be a {type(run).__name__}.")
    description = devices.load(device if isinstance(device, str) else _path("device", device))
    if isinstance(description, devices.Gpu):
        batch = 1 if batch is None else batch
        return gpu.estimate(
            run.network.products, run.lengths, description, batch, runtime or "fused", precision
        )
    if (batch, runtime, precision) != (None, None, None):
        raise InputError(
            f"batch, runtime and precision are for GPUs, and {description.name} is a chip. Leave them out."
        )
    return chip.estimate(run, description, thread_count(threads))
