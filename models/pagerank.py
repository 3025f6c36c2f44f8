"""PageRank from spike counts.

Each page is an integrate-and-fire neuron that loses nothing at a spike, so it fires as often as its
input adds up to 1. A link is a synapse of weight damping / (the links on its page), and teleporting is
a bias of (1 - damping) / pages. The firing rates r then settle where

    r = damping M r + (1 - damping) / pages

which is PageRank's equation. A dangling page, which has no links, should pass its rank to all pages
alike. That would only scale every rate by one factor, so it needs no synapses: the counts are divided
by their sum. The rates add up to at most one spike in a tick, so no neuron saturates on any graph.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse, stats
from scipy.sparse.linalg import spsolve

import neuro

DAMPING = 0.85
DANGLING_SHARE = 0.1
PIECES = 20


def web(pages: int, rng: np.random.Generator, links_per_page: int = 8) -> sparse.csr_array:
    """`[from, to]` of a random graph whose in- and out-degrees follow power laws of exponent 2.1 and 2.7."""

    def ends(exponent: float) -> np.ndarray:
        appeal = (1 + rng.permutation(pages)) ** (-1 / (exponent - 1))
        return rng.choice(pages, links_per_page * pages, p=appeal / appeal.sum())

    sources, targets = ends(2.7), ends(2.1)
    dangling = rng.choice(pages, round(DANGLING_SHARE * pages), replace=False)
    kept = (sources != targets) & ~np.isin(sources, dangling)
    links = sparse.csr_array((np.ones(kept.sum()), (sources[kept], targets[kept])), shape=(pages, pages))
    return links.sign()


def transitions(adjacency: Any) -> sparse.csr_array:
    """M as `[to, from]`: the chance of following each link. A dangling page's column is zero."""
    links = sparse.csr_array(adjacency, dtype=float)
    outgoing = links.sum(axis=1)
    return sparse.csr_array(links.T.multiply(1 / np.where(outgoing > 0, outgoing, 1)))


def estimates(adjacency: Any, ticks: int, damping: float = DAMPING) -> Iterator[tuple[Any, np.ndarray]]:
    """Each piece of one long run, with the ranks that all spikes so far give."""
    weights = damping * transitions(adjacency)
    pages = weights.shape[0]
    net = neuro.Network(dt=1e-3)
    # Starting halfway to the threshold rounds each count to the nearest spike.
    net.population("pages", pages, neuro.IF(reset="subtract", bias=(1 - damping) / pages, v_init=0.5))
    net.connect("pages", "pages", weights, name="links")

    run, counts = None, np.zeros(pages)
    for steps in np.diff(np.unique(np.linspace(0, ticks, PIECES + 1, dtype=int))):
        run = neuro.simulate(net, steps=int(steps), record=["pages"], resume=run)
        counts += run.spikes["pages"].counts()[0]
        yield run, counts / counts.sum() if counts.any() else np.full(pages, 1 / pages)


def pagerank(adjacency: Any, ticks: int = 200_000, damping: float = DAMPING) -> np.ndarray:
    """The ranks, which sum to 1. `adjacency[i, j]`, dense or sparse, is 1 where page i links to page j."""
    *_, (_, ranks) = estimates(adjacency, ticks, damping)
    return ranks


def exact(adjacency: Any, damping: float = DAMPING) -> np.ndarray:
    """The ranks from SciPy's sparse solver."""
    chances = transitions(adjacency)
    pages = chances.shape[0]
    ranks = spsolve(sparse.eye_array(pages, format="csr") - damping * chances, np.ones(pages))
    return ranks / ranks.sum()


def rank_correlation(ranks: np.ndarray, reference: np.ndarray) -> float:
    """Spearman's, or 0 if either ranks all pages alike. Values within rounding noise count as tied."""
    order = np.argsort(reference)
    rises = np.diff(reference[order], prepend=0) > 1e-10 * reference[order]
    places = np.cumsum(rises)[np.argsort(order)]
    return float(stats.spearmanr(ranks, places).statistic) if np.ptp(ranks) and np.ptp(places) else 0.0


def experiment(bench: neuro.Bench, pages: int = 1000, ticks: int = 200_000) -> None:
    """Rank a random web. For the same precision, `ticks` must grow in step with `pages`."""
    links = web(pages, np.random.default_rng(bench.seed))
    reference = exact(links)

    elapsed, correlations = [], []
    for run, ranks in estimates(links, ticks):
        bench.price(run, samples=0 if elapsed else 1)
        elapsed.append(run.first_tick + run.steps)
        correlations.append(rank_correlation(ranks, reference))

    graph = f"{pages:,} pages, {np.sum(links.sum(axis=1) == 0):,} of them dangling, and {links.nnz:,} links"
    bench.score("Rank correlation", correlations[-1], f"Spearman's, with SciPy's solution for {graph}")
    bench.score("L1 error", np.abs(ranks - reference).sum(), "of ranks that sum to 1")
    bench.score(
        "Rank correlation of in-degree",
        rank_correlation(links.sum(axis=0), reference),
        "what counting the links to each page gives, with no network",
    )
    bench.curve(
        "Agreement with SciPy",
        elapsed,
        {"Spike counts": correlations},
        x_label="Ticks",
        y_label="Rank correlation",
    )
