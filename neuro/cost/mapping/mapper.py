"""Puts a network on a chip: checks it, cuts it, spends spare cores on it and places it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from math import inf
from typing import Any
from weakref import WeakKeyDictionary

from neuro.cost import analog
from neuro.cost.chip.model import ChipModel
from neuro.cost.chip.striped import run_striped
from neuro.cost.chip.unfolding import run_folded
from neuro.cost.counting.activations import Activations
from neuro.cost.counting.circuit import count_circuit
from neuro.cost.counting.pipeline import count_pipeline, flows
from neuro.cost.counting.striped import count_striped
from neuro.cost.devices import Chip
from neuro.cost.ledger import Ledger
from neuro.cost.mapping import huffman, typical
from neuro.cost.mapping.circuit.layout import CircuitLayout
from neuro.cost.mapping.circuit.partition import partition as partition_circuit
from neuro.cost.mapping.layout import Layout, Occupancy
from neuro.cost.mapping.options import MAX_CHIPS, Constraints, MappingOptions
from neuro.cost.mapping.pipeline import feature_maps, stripes
from neuro.cost.mapping.pipeline.folding import MAPPED_WHOLE, FoldedLayout, Folding
from neuro.cost.mapping.pipeline.layout import PipelineLayout
from neuro.cost.mapping.pipeline.partition import partition as partition_pipeline
from neuro.cost.mapping.pipeline.partition import sharing_axons
from neuro.cost.mapping.pipeline.striped_layout import StripedLayout
from neuro.cost.mapping.spreading import CoreSearch, Cutter
from neuro.cost.sketch.network import SketchedPipeline
from neuro.cost.sketch.run import Sketch
from neuro.cost.usage import Usage
from neuro.engine.circuit.result import CircuitRun
from neuro.engine.run import PipelineRun
from neuro.errors import InputError, MappingError
from neuro.network.circuit.circuit import Circuit
from neuro.network.network import Network
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.programmed import Programmed

AnyRun = PipelineRun | CircuitRun
AnyLayout = PipelineLayout | StripedLayout | FoldedLayout


class Mapper(ABC):
    """Maps one network onto chips. A subclass has the steps that depend on the network's form.

    Attributes:
        typical_run: Makes up a run of a network, which is followed where there is no guide.
    """

    typical_run: Callable[[Any], AnyRun]

    def __init__(self, network: Any) -> None:
        self.network = network

    @abstractmethod
    def outline(self) -> list[Any]:
        """A value that is equal for two networks if a run of one can guide the mapping of the other."""

    @abstractmethod
    def needing(self, chip: Chip, options: MappingOptions) -> dict[str, list[str]]:
        """The layers that need each feature of a chip. Raises if the chip cannot take such a network."""

    @abstractmethod
    def cutters(self, chip: Chip, options: MappingOptions, constraints: Constraints) -> list[Cutter]:
        """The ways to cut the layers into pieces that fit a core, from the fewest tokens in a slot up."""

    @abstractmethod
    def lay_out(self, chip: Chip, options: MappingOptions, cuts: Any, guide: Any) -> Layout:
        """Give the pieces of a partition their cores, and place those on the mesh."""

    @abstractmethod
    def count(self, layout: Any, run: Any, model: ChipModel, threads: int) -> Usage:
        """Count a run's traffic, and pass it through a chip's schedule."""

    def price(self, layout: Any, run: Any, model: ChipModel, threads: int) -> Ledger:
        """Count a run, and time and bill it."""
        return model.price(self.count(layout, run, model, threads))

    @property
    def keeps_texts(self) -> bool:
        """True if the network generates text, and so has something to keep for each."""
        return False

    def features(self, chip: Chip, options: MappingOptions) -> dict[str, str]:
        """The features that the network needs of a chip, each with the first layer that needs it."""
        return {feature: layers[0] for feature, layers in self.needing(chip, options).items() if layers}

    def layout(self, chip: Chip, options: MappingOptions, guide: AnyRun | None = None) -> Any:
        """Map the network, or refuse it. The network keeps a layout for each shape, options and guide."""
        if chip.is_dense:
            raise MappingError(
                f"{chip.name} sums its products in adder trees, which spikes cannot fill. "
                "Set design.dot_length to 1."
            )
        if options.texts > 1 and not self.keeps_texts:
            raise MappingError("Only a network that generates text keeps several. Remove mapping.texts.")
        for feature, layer in self.features(chip, options).items():
            if not (support := getattr(chip.supports, feature)) or not support.value:
                raise MappingError(
                    f"{chip.name} does not support {feature}, which layer {layer!r} needs. Choose another "
                    f"chip, or set supports.{feature} to true in a file that extends it."
                )
        kept = self.network.derived("layouts", dict)
        if guide:
            if of(guide.network).outline() != self.outline():
                raise InputError("guide is a run of another network. Give a run of the one that is priced.")
            kept = self.network.derived("guided", WeakKeyDictionary).setdefault(guide, {})
        if (key := (chip.shape, options.model_dump_json())) not in kept:
            kept[key] = self._best(chip, options, guide)
        return kept[key]

    def _best(self, chip: Chip, options: MappingOptions, guide: AnyRun | None) -> Occupancy:
        """The quickest layout within the options' limits, and by default the one of least energy."""
        constraints = options.constraints([population.name for population in self.network.populations])
        cut, *wider = self.cutters(chip, options, constraints)
        fewest = self.lay_out(chip, options, cut({}), guide)
        if options.cores == "fewest":
            return fewest
        options.require_room(chip.name, fewest.cores, fewest.chips)
        chips = options.chips or (MAX_CHIPS if options.cores else fewest.chips)
        budget = min(
            filter(None, (options.cores, fewest.mesh.whole_rows(chips) * fewest.mesh.cores_per_chip))
        )
        if budget <= fewest.cores and not wider:
            return fewest
        model = ChipModel(chip)
        lay_out = partial(self.lay_out, chip, options, guide=guide)
        count = partial(self.count, run=self.followed(guide), model=model, threads=1)
        search = CoreSearch(model, cut, lay_out, count, saves_energy=not options.sets_limits)
        return search.best(fewest, wider, budget)

    def followed(self, guide: AnyRun | None) -> Any:
        """The guide as a run of this very network, or else the typical run."""
        return replace(guide, network=self.network) if guide else self._typical

    @cached_property
    def _typical(self) -> AnyRun:
        return self.typical_run(self.network)


class PipelineMapper(Mapper):
    """Maps a converted network.

    Attributes:
        placed_in_full: Placing more cores than this takes no longer than placing so many.
    """

    network: Pipeline
    placed_in_full = inf
    typical_run = staticmethod(typical.pipeline_run)

    @property
    def keeps_texts(self) -> bool:
        return self.network.generates

    def outline(self) -> list[Any]:
        return [(p.name, p.size, p.outputs) for p in self.network.populations]

    def needing(self, chip: Chip, options: MappingOptions) -> dict[str, list[str]]:
        network = self.network
        if isinstance(network, Programmed):
            analog.require_same_tiles(network, chip)
        is_resident = not chip.is_striped or options.keeps_layers_resident
        graded = [p.target for p in network.projections if network.code(p.source).kind == "graded"]
        return {
            "neuron_programs": [p.name for p in network.populations],
            "graded_spikes": graded,
            "synapse_writes": [*network.writes, *network.accumulated, *network.edges],
            "coded_messages": list(network.synaptic) if options.messages == "huffman" else [],
            "shared_axons": sharing_axons(network, chip) if is_resident else [],
        }

    def cutters(self, chip: Chip, options: MappingOptions, constraints: Constraints) -> list[Cutter]:
        plans = feature_maps.allowed(self.network, chip, options, constraints)
        return [
            partial(partition_pipeline, self.network, chip, constraints, plan=plan, texts=options.texts)
            for plan in plans
        ]

    def lay_out(self, chip: Chip, options: MappingOptions, cuts: Any, guide: PipelineRun | None) -> Layout:
        layout, work = PipelineLayout(self.network, chip, options, cuts), self.work_of(self.followed(guide))
        if options.messages == "huffman":
            for name, p in (each for each in self.network.synaptic.items() if each[1].enters_rows):
                code, tables = self.network.code(p.source), layout.tilings[name].receivers[..., 0]
                levels = layout.by_axon(p, work.on(p), work.timetable)
                layout.codebooks[p] = huffman.Codebook.fitted(levels, code, tables, chip.capacity)
        layout.place(options, flows(layout, work), min(self.placed_in_full / layout.cores, 1))
        return layout

    def count(self, layout: AnyLayout, run: PipelineRun, model: ChipModel, threads: int) -> Usage:
        return usage_of(self.work_of(run), layout, model, threads)

    def work_of(self, run: Any) -> Activations:
        """What the counters are given for a run of the network."""
        return Activations.of(run)

    def _best(self, chip: Chip, options: MappingOptions, guide: AnyRun | None) -> Occupancy:
        if not chip.is_striped or options.keeps_layers_resident:
            return super()._best(chip, options, guide)
        model, work = ChipModel(chip), self.work_of(self.followed(guide))
        return stripes.best(self.network, model, options, lambda layout: usage_of(work, layout, model, 1))


class SketchMapper(PipelineMapper):
    """Maps a sketch as any pipeline is mapped. A large one on resident layers is folded first."""

    network: SketchedPipeline
    placed_in_full = MAPPED_WHOLE

    def needing(self, chip: Chip, options: MappingOptions) -> dict[str, list[str]]:
        if chip.analog:
            raise MappingError(
                f"A sketch has no levels, which the reads of {chip.name}'s analog tiles depend on. Choose a "
                "digital chip."
            )
        if options.messages == "huffman":
            raise MappingError("A sketch has no levels to fit Huffman codes to. Remove mapping.messages.")
        return super().needing(chip, options)

    def followed(self, guide: AnyRun | None) -> Sketch:
        """A short sample: at the sketch's own rates if it guides itself, or else at typical ones."""
        network = self.network
        firing = network.firing if guide else typical.firing(network, network.firing)
        return Sketch(replace(network, firing=firing), typical.lengths(network))

    def work_of(self, run: Sketch) -> Activations:
        return run.work(run.lengths)

    def _best(self, chip: Chip, options: MappingOptions, guide: AnyRun | None) -> Occupancy:
        if chip.is_striped and not options.keeps_layers_resident:
            return super()._best(chip, options, guide)
        folding = Folding.of(self.network, chip, options.texts)
        if folding.short is not self.network:
            if options.sets_limits or options.layers:
                raise MappingError(
                    f"The sketch is too large for all its blocks to be mapped on {chip.name}, so it takes "
                    "the fewest cores. Remove cores, chips and layers from the mapping."
                )
            options = options.model_copy(update={"cores": "fewest"})
        mapped = Mapper._best(SketchMapper(folding.short), chip, options, guide)
        assert isinstance(mapped, PipelineLayout)
        return FoldedLayout(folding, mapped)


def usage_of(work: Activations, layout: AnyLayout, model: ChipModel, threads: int) -> Usage:
    """Count some of a pipeline's work, and pass it through the schedule that its layout is for."""
    if isinstance(layout, StripedLayout):
        scheduled = partial(run_striped, layout, interconnect=model.interconnect, timing=model.timing)
        alone = scheduled(count_striped(layout, work))
        if not work.decodes or layout.texts == 1:
            return alone
        together = count_striped(layout, work.of_several_texts(layout.texts), layout.texts)
        return replace(alone, saturated=scheduled(together), texts=layout.texts)
    if isinstance(layout, FoldedLayout):
        return run_folded(layout, work, model.schedule, threads)
    return model.schedule.run_pipeline(layout, count_pipeline(layout, work), threads)


class CircuitMapper(Mapper):
    network: Circuit
    typical_run = staticmethod(typical.circuit_run)

    def outline(self) -> list[Any]:
        return [(part.name, part.size) for part in self.network.sources.values()]

    def needing(self, chip: Chip, options: MappingOptions) -> dict[str, list[str]]:
        if chip.analog:
            raise MappingError(
                f"{chip.name} is analog, and takes only converted transformers. Choose another chip."
            )
        circuit = self.network
        plastic = [(p.target, p.plasticity) for p in circuit.projections if p.plasticity]
        senders = [(p.source, p.target) for p in circuit.projections]
        senders += [(rule.modulator, target) for target, rule in plastic if rule.modulator is not None]
        return {
            "neuron_programs": [p.name for p in circuit.populations if p.operations],
            "graded_spikes": [target for source, target in senders if circuit.sources[source].payload_bits],
            "learning": [target for target, _ in plastic],
            "coded_messages": [target for _, target in senders if options.messages == "huffman"],
        }

    def cutters(self, chip: Chip, options: MappingOptions, constraints: Constraints) -> list[Cutter]:
        if options.asks_for_space:
            raise MappingError(
                "A circuit has a neuron for every pixel already. Remove tokens_per_slot and copies."
            )
        return [partial(partition_circuit, self.network, chip, constraints)]

    def lay_out(self, chip: Chip, options: MappingOptions, cuts: Any, guide: CircuitRun | None) -> Layout:
        return CircuitLayout(self.network, chip, options, cuts, typical.spike_counts(self.network, guide))

    def count(self, layout: CircuitLayout, run: CircuitRun, model: ChipModel, threads: int) -> Usage:
        return model.schedule.run_circuit(layout, count_circuit(layout, run))

    def price(self, layout: CircuitLayout, run: CircuitRun, model: ChipModel, threads: int) -> Ledger:
        """Bill the time of a long run a stretch at a time, so that its ticks need not all be held."""
        earlier: list[Ledger] = []  # at most one, the sum so far

        def settle(stretch: Usage) -> None:
            earlier[:] = [sum(earlier, model.price(stretch))]

        last = model.schedule.run_circuit(layout, count_circuit(layout, run), settle)
        return sum(earlier, model.price(last))


_MAPPERS: dict[type, type[Mapper]] = {
    Pipeline: PipelineMapper,
    Programmed: PipelineMapper,
    SketchedPipeline: SketchMapper,
    Circuit: CircuitMapper,
}


def of(network: Pipeline | Circuit) -> Mapper:
    """The mapper for a network's form."""
    return _MAPPERS[type(network)](network)


def forget_layouts(network: Network) -> None:
    """Drop the layouts that a network keeps, so that memory does not grow with the chips that it meets."""
    network.derived("layouts", dict).clear()
    network.derived("halos", dict).clear()
    network.derived("guided", WeakKeyDictionary).clear()
