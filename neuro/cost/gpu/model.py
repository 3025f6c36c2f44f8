"""A roofline for each matrix product, a latency floor for launching them, and idle power.

Every figure is an array of cases, as `neuro.cost.draws` gives them.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from math import inf

import numpy as np

from neuro.cost import draws
from neuro.cost.devices.gpus import Gpu
from neuro.cost.draws import Cases
from neuro.cost.events import WHOLE_DEVICE
from neuro.cost.gpu import parallel
from neuro.cost.gpu.parallel import Parallelism
from neuro.cost.gpu.pricing import NEAR_BEST, Computed, Pricer, Workload
from neuro.cost.gpu.products import products_of
from neuro.cost.ledger import Joules, Ledger
from neuro.cost.tables import TableBytes
from neuro.errors import InputError, require_choice
from neuro.network.arrays import Array
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.source import Product

BYTES = {"fp16": 2, "int8": 1, "fp32": 4}

_BATCHES = tuple(2**power for power in range(18))
_HEAD_WIDTH = 64  # assumed, since a product does not record its heads
_LONGEST_BLOCK = 384  # of queries on one multiprocessor; no longer attention was timed
_TENSOR_CORE_ALIGNMENT = 8
_PASSES_OVER_SCORES = 2  # for each of attention's products: its own, and one for the softmax between them
_TENSOR_CORE_GAIN = (
    16  # of the peak in fp16 over that without tensor cores, as on the A100, where no file says
)
_SPARSE_INDEX_BITS = 1  # for each weight of the dense matrix: two of every four have two bits
_CSR_INDEX_BYTES = 4  # for each entry of a sparse matrix
# The share of what a decoding step moves that lasts to the next. State is both read and written.
_KEPT = {"linear": 0, "edges": 0, "attention": 1, "linear attention": 1 / 2, "recurrence": 1 / 2}


class RooflinePricer(Pricer):
    """Prices workloads from a GPU's constants."""

    baseline: Gpu
    runtime = "fused"

    def __init__(self, gpu: Gpu, cases: Cases | None = None) -> None:
        self.baseline, self.cases, self.basis = gpu, cases or draws.drawn(gpu), gpu.basis

    def workload(self, network: Pipeline) -> Workload:
        def both() -> list[tuple[Product, ...]]:
            return [products_of(network.without_deltas, factored) for factored in (True, False)]

        products, whole = network.derived("products on a GPU", both)
        return Workload(products, TableBytes.of(network), unfactored=whole if whole != products else ())

    def _products(self, work: Workload, lengths: Array, batch: int, runtime: str, precision: str) -> Computed:
        """Share the model between its GPUs, and take its factors and features, in the way of least energy."""
        works = [work, *[work._replace(products=work.unfactored)] * bool(work.unfactored)]
        ways = parallel.ways(self.baseline, self.gpus(work, lengths, batch, precision))
        asked = lengths, batch, runtime, precision

        def energy(choice: tuple[Parallelism, Workload]) -> float:
            nominal = RooflinePricer(self.baseline, draws.nominal(self.baseline))
            joules = nominal._shared(choice[0], choice[1], *asked)[2]
            return float((joules.events + joules.powers["static"])[0])

        choices = [(way, each) for way in ways for each in works]
        way, work = min(choices, key=energy) if len(choices) > 1 else choices[0]
        return self._shared(way, work, *asked)

    def _shared(
        self, way: Parallelism, work: Workload, lengths: Array, batch: int, runtime: str, precision: str
    ) -> Computed:
        cases, products, micro_batch = self.cases, work.products, way.micro_batch(batch)
        distinct, repeats = np.unique(lengths, return_counts=True, axis=0 if lengths.ndim > 1 else None)
        machine = _Machine(cases, distinct, micro_batch, runtime, precision)
        slower, idle_w = cases["model_error.time"], cases["idle_w"]
        computing_w = np.maximum(cases["busy_w"] - idle_w, 0)
        streaming_w = np.clip(cases.get("memory_w", cases["busy_w"]) - idle_w, 0, computing_w)
        error = cases["model_error.energy"]

        counts = {(product.layer, _event(product)): 0.0 for product in products}
        energies, busy, joules = counts.copy(), np.zeros((len(distinct), len(error))), 0 * error
        for shape, layers in _layers_by_shape(products).items():
            compute, seconds = machine.seconds(shape)
            each = (
                repeats @ compute * (computing_w - streaming_w) + repeats @ seconds * streaming_w
            ) / micro_batch
            each, macs = each * slower * error, float(repeats @ _macs(shape, distinct))
            busy, joules = busy + len(layers) * seconds, joules + len(layers) * each
            for layer in layers:
                counts[layer, _event(shape)] += macs
                energies[layer, _event(shape)] += each[0]

        launches = max(sum(not product.shares_input for product in products), 1)
        latency = repeats @ machine.with_floor(busy / way.tensor, launches) * slower
        exchanges, sent = way.exchanges(products, distinct)
        if exchanges:  # meanwhile a stage's GPUs draw what they do while they wait for memory
            waiting = repeats @ parallel.link_seconds(exchanges, micro_batch * sent, cases) * slower
            each, key = way.tensor * waiting * streaming_w * error / micro_batch, (WHOLE_DEVICE, "link_byte")
            counts[key], energies[key] = way.tensor * float(repeats @ sent), each[0]
            latency, joules = latency + waiting, joules + each
        powers = {"static": way.gpus * idle_w * error * latency / batch}
        return counts, latency, Joules(np.fromiter(energies.values(), float), joules, powers)

    def precisions(self, runtime: str) -> list[str]:
        """The precisions that the GPU's file has figures for in a runtime."""
        return [name for name in BYTES if getattr(getattr(self.baseline, name), runtime, None)]

    def fits(self, work: Workload, lengths: Array, batch: int, precision: str) -> bool:
        return self._fewest(work, lengths, batch, precision) is not None

    def gpus(self, work: Workload, lengths: Array, batch: int, precision: str) -> int:
        return work.gpus or self._fewest(work, lengths, batch, precision) or 1

    def _fewest(self, work: Workload, lengths: Array, batch: int, precision: str) -> int | None:
        """The fewest GPUs whose memory holds the weights and a batch of the longest samples, if any does.

        A sample needs room for its widest product's values, and for its keys and state if it decodes.
        """
        longest, widest, kept = lengths.max(axis=0, keepdims=True), 0.0, 0.0
        weights = sum(_weight_bytes(product, precision, product.sparse) for product in work.resting)
        for product, layers in _layers_by_shape(work.products).items():
            moved = _bytes_moved(product, longest, precision)[0]
            weights += len(layers) * _weight_bytes(product, precision, product.sparse)
            kept += len(layers) * moved * _KEPT[product.kind] * (work.phase == "decode")
            widest = max(widest, moved)
        held = weights + work.tables.held + batch * (widest + kept)
        return parallel.fewest_gpus(self.baseline, held)

    def _precision(self, work: Workload, lengths: Array, batch: int, runtime: str, asked: str | None) -> str:
        if not (offered := self.precisions(runtime)):
            raise InputError(
                f"{self.baseline.name} has no figures for the {runtime} runtime. Add them to its file."
            )
        if asked is None:
            options = self._nominal(work, lengths, batch, runtime)
            return min(options, key=lambda name: options[name].energy_j)
        require_choice(f"precision of {self.baseline.name}'s {runtime} runtime", asked, offered)
        return asked

    def _options(self, work: Workload, lengths: Array) -> Iterator[tuple[int, dict[str, Ledger]]]:
        """A batch's precisions are those on the fewest GPUs. A larger one gets more only if that pays."""
        gpus, lowest = inf, inf
        for batch in _BATCHES:
            options = self._nominal(work, lengths, batch, self.runtime)
            fitting = {name: options[name] for name in options if self.fits(work, lengths, batch, name)}
            if not fitting:
                yield from [(batch, options)] * (batch == 1)
                return
            fewest = min(ledger.gpus for ledger in fitting.values())
            fitting = {name: ledger for name, ledger in fitting.items() if ledger.gpus == fewest}
            joules = min(ledger.energy_j for ledger in fitting.values())
            if fewest > gpus and NEAR_BEST * joules >= lowest:
                return
            gpus, lowest = fewest, min(lowest, joules)
            yield batch, fitting

    def _nominal(self, work: Workload, lengths: Array, batch: int, runtime: str) -> dict[str, Ledger]:
        """A ledger with no draws for each usual precision. Only a noisy floor could make fp32 the best."""
        offered = self.precisions(runtime)
        nominal = RooflinePricer(self.baseline, draws.nominal(self.baseline))
        usual = [name for name in offered if name != "fp32"] or offered
        return {name: nominal.ledger(work, lengths, batch, runtime, name) for name in usual}


class _Machine:
    """A GPU in one runtime and precision, on batches of some lengths. Seconds are `[lengths, cases]`."""

    def __init__(self, cases: Cases, lengths: Array, batch: int, runtime: str, precision: str) -> None:
        self._cases, self._lengths, self._batch, self._precision = cases, lengths, float(batch), precision
        prefix = f"{precision}.{runtime}."
        self._runtime = {key.removeprefix(prefix): cases[key] for key in cases if key.startswith(prefix)}
        self._macs_per_s = cases[f"{precision}.peak_tops"] * self._runtime["efficiency"] * 1e12 / 2
        self._bytes_per_s = cases["bandwidth_gb_per_s"] * cases["bandwidth_efficiency"] * 1e9

    def seconds(self, product: Product) -> tuple[Array, Array]:
        """The seconds in which a product computes, and all the seconds that it takes."""
        is_sparse = product.sparse and "sparse_gain" in self._runtime
        values = self._batch * _bytes_moved(product, self._lengths, self._precision)[:, np.newaxis]
        weights = _weight_bytes(product, self._precision, is_sparse) * self._chance_of_use(product)
        waiting: Array | float
        if product.kind == "attention":
            compute, waiting = self._attention(product), self._stored_scores(product)
        elif product.kind == "recurrence" or product.nonzero:
            macs = self._batch * _macs(product, self._lengths)
            compute, waiting = np.outer(macs, 1 / self._elementwise()), 0.0
        else:
            rate = self._macs_per_s * (self._runtime["sparse_gain"] if is_sparse else 1)
            if product.kind == "linear attention":  # we assume that its small products run as attention's do
                rate = rate * self._runtime.get("attention_share", 1)
            compute, waiting = np.outer(self._batch * product.macs(self._lengths), 1 / rate), 0.0
        # The more values there are, the larger the share that misses the cache. Keys and state all do.
        is_context = product.kind == "recurrence" or (product.kind != "linear" and product.tokens.is_single)
        if "cache_mb" in self._cases and not is_context:
            waiting = waiting + values * values / (values + self._cases["cache_mb"] * 1e6) / self._bytes_per_s
            values = 0 * values
        return compute, np.maximum(compute, (weights + values) / self._bytes_per_s) + waiting

    def _chance_of_use(self, product: Product) -> Array | float:
        """The chance that any token of a batch chooses an expert, if each chooses among all alike."""
        if not product.chosen:
            return 1.0
        tokens = self._batch * product.tokens.count(self._lengths)[:, np.newaxis]
        return np.asarray(1 - (1 - _share_chosen(product)) ** tokens)

    def _elementwise(self) -> Array:
        """The multiply-accumulates a second of work that tensor cores cannot take."""
        cases, precision = self._cases, "fp16" if "fp16.peak_tops" in self._cases else self._precision
        peak = cases.get("fp32.peak_tops", cases[f"{precision}.peak_tops"] / _TENSOR_CORE_GAIN)
        return np.asarray(peak * self._runtime["efficiency"] * 1e12 / 2)

    def with_floor(self, busy: Array, launches: int) -> Array:
        """Add the launches' floor as (busy^k + floor^k)^(1/k): a sum at k = 1, tending to the greater."""
        floor, knee = launches * self._runtime["floor_per_product_us"] * 1e-6, self._runtime.get("knee")
        if knee is not None and (knee == 1).all():
            return np.asarray(busy + floor)
        greater: Array = np.maximum(busy, floor)
        if knee is None:
            return greater
        ratio = np.divide(np.minimum(busy, floor), greater, out=np.zeros_like(greater), where=greater > 0)
        return np.asarray(greater * (1 + ratio**knee) ** (1 / knee))

    def _attention(self, product: Product) -> Array:
        """Attention's seconds. Heads are dealt out to multiprocessors, and all wait for the last."""
        macs, tokens = product.macs(self._lengths), product.tokens.span(self._lengths)
        rate = self._macs_per_s * self._runtime.get("attention_share", 1)
        if "unaligned_tops" in self._runtime and not product.tokens.is_single:
            sides = np.stack([tokens, product.context(self._lengths)], axis=1)
            is_aligned = (sides % _TENSOR_CORE_ALIGNMENT == 0).all(axis=1, keepdims=True)
            rate = np.where(is_aligned, rate, self._runtime["unaligned_tops"] * 1e12 / 2)
        one_block = macs * _HEAD_WIDTH / product.inputs * np.minimum(_LONGEST_BLOCK / tokens, 1)
        last_wave = np.outer(one_block, self._runtime.get("last_wave_heads", 0))
        return np.asarray(((self._batch * macs)[:, np.newaxis] + last_wave) / rate)

    def _stored_scores(self, product: Product) -> Array | float:
        if (longest := self._runtime.get("longest_fused_attention")) is None:
            return 0.0
        scores = self._batch * BYTES[self._precision] * product.macs(self._lengths) / _HEAD_WIDTH
        are_stored = product.context(self._lengths)[:, np.newaxis] > longest
        return np.asarray(are_stored * np.outer(_PASSES_OVER_SCORES * scores, 1 / self._bytes_per_s))


def _layers_by_shape(products: Sequence[Product]) -> dict[Product, list[str]]:
    layers = defaultdict(list)
    for product in products:
        layers[_shape(product)].append(product.layer)
    return layers


@lru_cache(maxsize=4096)
def _shape(product: Product) -> Product:
    return replace(product, layer="", shares_input=False)


def _macs(product: Product, lengths: Array) -> Array:
    return product.sparse_macs(lengths) if product.nonzero else product.macs(lengths)


def _sparse_bytes(product: Product, precision: str) -> int:
    """The bytes of a product's sparse factor, with a value and an index for each entry."""
    return (product.nonzero or 0) * (BYTES[precision] + _CSR_INDEX_BYTES)


def _weight_bytes(product: Product, precision: str, is_sparse: bool) -> float:
    """The bytes of a product's weights, which are read once for a batch."""
    if product.kind != "linear":
        return _sparse_bytes(product, precision)
    bits = 8.0 * BYTES[precision]
    sparse = bits / 2 + _SPARSE_INDEX_BITS if is_sparse else bits
    return product.inputs * product.outputs * min(sparse, product.weight_bits or bits) / 8


def _event(product: Product) -> str:
    return "recurrence" if product.kind == "recurrence" else "mac"


def _share_chosen(product: Product) -> float:
    return product.chosen[0] / product.chosen[1] if product.chosen else 1.0


def _bytes_moved(product: Product, lengths: Array, precision: str) -> Array:
    """The bytes of one sample that a product reads and writes. A recurrence's state has 16 bits or more."""
    if product.kind == "recurrence":
        return np.full(len(lengths), 2.0 * product.inputs * max(BYTES[precision], BYTES["fp16"]))
    if product.kind == "linear" and product.nonzero:
        outputs = BYTES[precision] * product.outputs * product.tokens.count(lengths)
        return np.asarray(outputs + _sparse_bytes(product, precision))
    return BYTES[precision] * _share_chosen(product) * _values_moved(product, lengths)


def _values_moved(product: Product, lengths: Array) -> Array:
    """The count of a product's inputs, outputs and keys, values or Kᵀ V in one sample, without scores."""
    tokens = product.tokens.count(lengths)
    if product.kind == "attention":
        return np.asarray((tokens + product.keys_read(lengths) / product.group) * product.inputs)
    summed = product.inputs * product.outputs / product.heads if product.kind == "linear attention" else 0
    return np.asarray(tokens * (product.inputs / product.taps + product.outputs) + summed)
