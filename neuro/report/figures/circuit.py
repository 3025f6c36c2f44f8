"""A circuit's figures: its spikes, its firing rates and its weights."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import sparse

from neuro.engine.circuit.result import CircuitRun
from neuro.engine.circuit.trains import SpikeTrain
from neuro.network.arrays import Array
from neuro.network.circuit.synapses import Synapses
from neuro.report.figures import mesh, style
from neuro.result.result import Result
from neuro.wording import si

_MAX_POPULATIONS, _MAX_PROJECTIONS = 6, 4
_RASTER_NEURONS, _RASTER_SPIKES, _RATE_BINS, _SPIKES_IN_A_BIN = 200, 6000, 100, 10
_WHOLE_SIDE, _AVERAGED_SIDE, _HISTOGRAM_BINS = 256, 100, 48
_BARS = {"marker": "|", "markersize": 3}
_DOTS = {"marker": ".", "markersize": 2.4, "markeredgewidth": 0}


def drawings(result: Result, run: CircuitRun, loads: mesh.Loads) -> dict[str, style.Drawing]:
    names = [population.name for population in run.network.populations]
    colours = style.assigned(names, style.LINE_COLOURS)
    legend = {_fitted(name, run): colours[name] for name in names[: len(style.LINE_COLOURS)]}
    figures: dict[str, style.Drawing] = {
        "raster": partial(raster, run, colours),
        "firing_rates": partial(firing_rates, run, colours),
        "mesh": partial(mesh.placement, result, loads, colours, legend),
    }
    return figures | ({"weights": partial(weights, run)} if run.network.projections else {})


def _fitted(name: str, run: CircuitRun) -> str:
    """Shorten a name for a label. Long names may differ only in the middle, so they get their number."""
    return name if len(name) <= 20 else f"{name[:7]}…{name[-8:]} #{run.network.names.index(name) + 1}"


def _shown(run: CircuitRun, names: list[str]) -> dict[str, SpikeTrain]:
    """Return the last sample's spike trains, of the first and last few populations if there are many."""
    trains = run.ending()[1]
    names = [name for name in names if run.network.sources[name].fires] or names
    half = _MAX_POPULATIONS // 2
    return {name: trains[name] for name in dict.fromkeys(names[:half] + names[-half:])}


def _label_ticks(axes: Axes, run: CircuitRun, most: int) -> None:
    axes.set_xlabel(f"Tick of {si(run.network.dt, 's', 3)}")
    axes.xaxis.set_major_locator(MaxNLocator(most, integer=True))
    axes.xaxis.set_major_formatter("{x:,.0f}")


def raster(run: CircuitRun, colours: dict[str, str]) -> Figure:
    """Draw the spikes of evenly spaced neurons, over as much of the end of the run as stays legible."""
    start = run.ending()[0]
    spikes, sizes = {}, {name: source.size for name, source in run.network.sources.items()}
    for name, train in _shown(run, list(sizes)).items():
        chosen = train.neurons % -(-sizes[name] // _RASTER_NEURONS) == 0
        spikes[name] = start + train.ticks[chosen].astype(np.int64), train.neurons[chosen]
    end = run.first_tick + run.steps
    crowded_until = [ticks[-_RASTER_SPIKES] for ticks, _ in spikes.values() if len(ticks) > _RASTER_SPIKES]
    first = max([start, *crowded_until])
    heights = [float(np.clip(sizes[name] / 40, 0.4, 2.2 if len(spikes) == 1 else 1.15)) for name in spikes]
    figure = style.figure(style.PAGE, 0.5 + sum(heights) + 0.08 * len(heights))
    panels = figure.subplots(len(spikes), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, (name, (ticks, neurons)) in zip(panels, spikes.items(), strict=True):
        size, shown, colour = sizes[name], ticks >= first, colours.get(name, style.MUTED)
        mark = _BARS if size < 64 else _DOTS
        axes.plot(ticks[shown], neurons[shown], linestyle="", color=colour, rasterized=True, **mark)
        margin = max(0.5, 0.02 * size)
        axes.set(xlim=(first - 0.5, end - 0.5), ylim=(-margin, size - 1 + margin))
        axes.set_yticks(sorted({0, size - 1}))
        axes.set_ylabel(_fitted(name, run), rotation=0, ha="right", va="center")
    _label_ticks(panels[-1], run, most=6)
    figure.align_ylabels()
    return figure


def firing_rates(run: CircuitRun, colours: dict[str, str]) -> Figure:
    figure = style.figure(style.COLUMN, 2.6)
    axes = figure.subplots()
    lines, start = {}, run.ending()[0]
    for name, train in _shown(run, [population.name for population in run.network.populations]).items():
        bins = np.clip(len(train.neurons) // _SPIKES_IN_A_BIN, 1, _RATE_BINS)
        edges = np.unique(np.linspace(0, train.steps, bins + 1).astype(int))
        neuron_seconds = np.diff(edges) * run.network.dt * run.network.sources[name].size
        rates = np.diff(train.starts[edges]) / neuron_seconds
        line = axes.stairs(rates, start + edges, baseline=None, color=colours[name], linewidth=1)
        lines[_fitted(name, run)] = line
    axes.set(ylabel="Mean firing rate (Hz)", ylim=(0, None), xmargin=0)
    axes.grid(axis="y")
    _label_ticks(axes, run, most=4)
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=3)
    return figure


def weights(run: CircuitRun) -> Figure:
    """Draw the weights of a few projections: first the ones that learn, and then the largest."""
    by_interest = sorted(run.network.projections, key=lambda p: (not p.plasticity, -p.wiring.synapses))
    ranked = by_interest[:_MAX_PROJECTIONS]
    figure = style.figure(style.PAGE, 0.15 + 1.75 * len(ranked))
    for (left, right), projection in zip(figure.subplots(len(ranked), 2, squeeze=False), ranked, strict=True):
        learned = run.learned[projection.name][0] if projection.plasticity else None
        _matrix(figure, left, run, projection, learned)
        _histogram(right, projection, learned)
    return figure


def _matrix(figure: Figure, axes: Axes, run: CircuitRun, projection: Synapses, learned: Array | None) -> None:
    """Draw a weight matrix, with zero in white. A large matrix is averaged over blocks."""
    rows, columns = projection.wiring.shape
    down, across = _averaging(rows), _averaging(columns).T.tocsr()
    blocks = np.zeros((down.shape[0], across.shape[1]))
    for sources, part in projection.wiring.columns(learned):
        blocks += (down @ part @ across[sources]).toarray()
    reach = float(np.abs(blocks).max()) or 1.0
    colours, ends = ("RdBu", (-1, 1)) if blocks.max() > 0 else ("Reds_r", (-1, 0))
    colours, ends = ("Blues", (0, 1)) if blocks.min() >= 0 else (colours, ends)
    extent = -0.5, columns - 0.5, rows - 0.5, -0.5
    norm = Normalize(reach * ends[0], reach * ends[1])
    image = axes.imshow(blocks, colours, norm, aspect="auto", extent=extent, interpolation="nearest")
    figure.colorbar(image, ax=axes, aspect=14).outline.set_visible(False)
    averaged = "" if blocks.shape == (rows, columns) else ", mean of each block"
    axes.set_title(_fitted(projection.name, run) + averaged)
    axes.set(xlabel=_fitted(projection.source, run), ylabel=_fitted(projection.target, run))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))


def _averaging(size: int) -> sparse.csr_array:
    """Return the `[blocks, size]` matrix that averages one side of a weight matrix over blocks."""
    block = np.arange(size) // (1 if size <= _WHOLE_SIDE else -(-size // _AVERAGED_SIDE))
    return sparse.csr_array((1 / np.bincount(block)[block], (block, np.arange(size))))


def _histogram(axes: Axes, projection: Synapses, learned: Array | None) -> None:
    wiring = projection.wiring
    drawn = [w for w in (wiring.weights, learned) if w is not None and w.size]
    ends = np.array([[0, 0], *([w.min(), w.max()] for w in drawn)], np.float64)
    span = ends.min() - (not np.ptp(ends)), ends.max() + (not np.ptp(ends))

    def counts(values: Array | None) -> Array:
        parts = (np.histogram(part.data, _HISTOGRAM_BINS, span)[0] for _, part in wiring.columns(values))
        return np.asarray(sum(parts))

    edges = np.linspace(*span, _HISTOGRAM_BINS + 1)
    axes.stairs(counts(learned), edges, fill=True, color=style.LINE_COLOURS[0], label="Learned")
    if projection.plasticity:
        axes.stairs(counts(None), edges, color=style.INK, linewidth=0.8, label="Initial")
        axes.legend()
    axes.set(xlabel="Weight", ylabel="Synapses")
    style.label_in(axes.yaxis, "")
