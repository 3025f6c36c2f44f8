"""The bundled back ends, by name. Each imports its code only when it runs."""

from collections.abc import Collection

from neuro.engine.backend import Backend, RunOptions
from neuro.engine.circuit.driver import CircuitDriver
from neuro.engine.circuit.result import CircuitRun
from neuro.engine.run import PipelineRun
from neuro.errors import InputError, require_choice, require_extra
from neuro.network.features import Feature
from neuro.network.pipeline.host import Tokens
from neuro.network.pipeline.pipeline import Pipeline


class Native(Backend):
    """Compiled kernels on the CPU."""

    title = "The native back end"
    features = frozenset(Feature) - {Feature.SHARDING}

    def run_pipeline(
        self, network: Pipeline, tokens: Tokens, record: Collection[str], seed: int, options: RunOptions
    ) -> PipelineRun:
        from neuro.engine.pipeline import native

        return native.simulate(network, tokens, record, options.threads, seed)

    def run_circuit(self, driver: CircuitDriver, options: RunOptions) -> CircuitRun:
        from neuro.engine.circuit import native

        return driver.run(native.advance, options.threads)


class Reference(Backend):
    """Plain NumPy, tick by tick and spike by spike. It defines what a network means."""

    title = "The reference back end"
    features = Native.features - {Feature.DECODING}

    def run_pipeline(
        self, network: Pipeline, tokens: Tokens, record: Collection[str], seed: int, options: RunOptions
    ) -> PipelineRun:
        from neuro.engine.pipeline import reference

        return reference.simulate(network, tokens, record, seed)

    def run_circuit(self, driver: CircuitDriver, options: RunOptions) -> CircuitRun:
        from neuro.engine.circuit import reference

        return driver.run(reference.advance, threads=1)


class Xla(Backend):
    """XLA on JAX's devices. The exports to StableHLO and IREE trace the same code."""

    title = "XLA and StableHLO"
    features = frozenset({
        Feature.PIPELINES, Feature.CIRCUITS, Feature.RANDOM_DRAWS, Feature.DELAYED_PAYLOADS, Feature.RESUMING,
        Feature.SHARDING, Feature.LINEAR_ATTENTION, Feature.RECURRENCE, Feature.RUNNING_SUMS,
        Feature.SEQUENCE_STATE, Feature.PICKS, Feature.BLOCKS, Feature.SLEEPING, Feature.EDGES,
    })  # fmt: skip
    reasons = {Feature.ANALOG_TILES: "their reads are noisy", Feature.PLASTICITY: "their weights are fixed"}
    extra, libraries = "xla", ("jax",)

    def run_pipeline(
        self, network: Pipeline, tokens: Tokens, record: Collection[str], seed: int, options: RunOptions
    ) -> PipelineRun:
        from neuro.backends.xla import pipeline

        return pipeline.simulate(network, tokens, record, options.threads, options.shard)

    def run_circuit(self, driver: CircuitDriver, options: RunOptions) -> CircuitRun:
        from neuro.backends.xla import circuit

        return circuit.simulate(driver, options.shard)


class Brian2(Backend):
    """Brian2, as an independent simulator of circuits."""

    title = "Brian2"
    features = frozenset({Feature.CIRCUITS, Feature.PLASTICITY})
    reasons = {
        Feature.PIPELINES: "it has no token buffers, run-time synapse writes or reductions within a tick",
        Feature.RANDOM_DRAWS: "they are keyed by neuron and tick",
        Feature.DELAYED_PAYLOADS: "its spikes carry no payload",
        Feature.LEARNED_DELAYS: "its delays are fixed while it runs",
        Feature.RULE_LIMITS: "their rounding is keyed by synapse and tick",
        Feature.RESUMING: "its queues take no spikes that are already under way",
    }

    def run_circuit(self, driver: CircuitDriver, options: RunOptions) -> CircuitRun:
        from neuro.backends.brian2 import circuit

        return driver.run(circuit.advance, threads=1, resumable=False)


XLA = Xla()
BACKENDS: dict[str, Backend] = {"native": Native(), "reference": Reference(), "xla": XLA, "brian2": Brian2()}


def is_default(name: str) -> bool:
    """Whether a name is that of the back end which runs when none is chosen."""
    return name == "native"


def choose(backend: str | Backend, shard: object = None) -> Backend:
    """The back end that a user gave or named. Raises `InputError` if it is not installed or cannot shard."""
    if backend == "iree":
        raise InputError("IREE runs a network outside this package. Compile one with `export --format iree`.")
    if not isinstance(backend, Backend):
        require_choice("backend", backend, list(BACKENDS))
    chosen = backend if isinstance(backend, Backend) else BACKENDS[backend]
    for library in chosen.libraries:
        require_extra(f"The {backend} back end", library, chosen.extra)
    if shard and Feature.SHARDING not in chosen.features:
        raise InputError(
            f"shard goes with the xla back end, not with {backend}. Choose that, or leave it out."
        )
    return chosen
