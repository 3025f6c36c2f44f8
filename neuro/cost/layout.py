"""What every mapping of a network onto chips has, and the check that a chip can run it at all."""

from collections.abc import Hashable

from neuro.cost.devices import Chip
from neuro.cost.mesh import Mesh
from neuro.cost.partition import Tiling, total_cores
from neuro.errors import MappingError

SUM_BITS = 64  # partial sums and reductions are exact


class Layout:
    """Where populations lie on chips of one shape. Unit costs play no part in it.

    Attributes:
        features: What it needs of a chip, each with the first layer that needs it.
        identity: Equal for two networks only if their ledgers may be added.
    """

    def __init__(
        self, chip: Chip, tilings: dict[str, Tiling], features: dict[str, str], identity: Hashable
    ) -> None:
        self.mesh = Mesh.of(chip.capacity)
        self.address_bits = chip.capacity.address_bits.value
        self.tilings, self.features, self.identity = tilings, features, identity
        self.cores = total_cores(tilings)
        self.chips = -(-self.cores // self.mesh.cores_per_chip)

    def words(self, payload_bits: int) -> int:
        """The 32-bit words of a message."""
        return -(-(self.address_bits + payload_bits) // 32)


def require_support(chip: Chip, features: dict[str, str]) -> None:
    for feature, layer in features.items():
        support = getattr(chip.supports, feature)
        if not support or not support.value:
            raise MappingError(
                f"{chip.name} does not support {feature}, which layer {layer!r} needs. Choose another "
                f"chip, or set supports.{feature} to true with kind: assumed in a copy of the chip's file."
            )
