"""The CPU that kernels are compiled for. It is this machine's, unless Numba's settings name another."""

import sys
from functools import cache
from typing import NamedTuple

from llvmlite import binding
from numba.core import codegen, config


class Cpu(NamedTuple):
    """A CPU as LLVM describes it.

    Attributes:
        triple: The architecture and system, such as `aarch64-unknown-linux-gnu`.
        name: The model whose timings order the instructions, such as `znver5`.
        features: The extensions that are on or off, such as `+avx2,-avx512f`.
    """

    triple: str
    name: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}," in f"{self.features},"

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def vector_bytes(self) -> int:
        """The width of a vector register."""
        return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16

    @property
    def registers(self) -> int:
        """The number of vector registers."""
        return 32 if self.is_arm or self.has("avx512bw") else 16

    def __str__(self) -> str:
        """The name, with the extensions that kernels choose by."""
        used = "avx2", "avx512bw", "avxvnni", "avx512vnni", "avx512vpopcntdq", "neon", "dotprod"
        return f"{self.name} ({', '.join(filter(self.has, used)) or 'no extensions'})"


@cache
def target() -> Cpu:
    """This machine's CPU, or the one that `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` describe."""
    features = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    cpu = Cpu(binding.get_process_triple(), config.CPU_NAME or binding.get_host_cpu_name(), features)
    is_silent_mac = cpu.is_arm and sys.platform == "darwin" and not features  # LLVM may list none there
    return cpu._replace(features="+neon,+dotprod") if is_silent_mac else cpu
