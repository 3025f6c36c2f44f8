"""Compiles LLVM code for the CPU at hand, and keeps the machine code on disk beside Numba's kernels."""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import numba
from llvmlite import binding
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from neuro.engine.cpu import Cpu, target
from neuro.files.store import code_digest

_CHECKSUM_BYTES = 32


class MachineFunction(NamedTuple):
    address: int
    owner: Any  # the code lives as long as this does


def compile_function(assembly: str, name: str) -> MachineFunction:
    """Compile a module of LLVM assembly, load it, and find the function called `name`."""
    with global_compiler_lock:
        cpu_target.target_context.refresh()  # so that LLVM finds the C library's functions
    return compiled(assembly, lambda: assembly, name, target())


def compiled(recipe: object, assembly: Callable[[], str], name: str, cpu: Cpu) -> MachineFunction:
    """Load the function called `name` of a module that calls no library.

    The module's `assembly` is written and compiled only if no code is stored under the `repr` of `recipe`.
    """
    key = sha256(repr((recipe, cpu, llvmlite.__version__, code_digest())).encode()).hexdigest()
    with global_compiler_lock:  # Numba uses the same LLVM context, perhaps on another thread
        machine = _machine(cpu)
        if not (code := _fetch(key)):
            _store(key, code := _object_code(assembly(), machine))
        engine = binding.create_mcjit_compiler(_module("", machine), machine)
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
        engine.finalize_object()
        return MachineFunction(engine.get_function_address(name), (engine, code))


def as_callable(code: MachineFunction, arguments: Sequence[Any]) -> Callable[..., int]:
    """A Python function that calls machine code with arguments of these ctypes, and releases the GIL."""
    function = ctypes.CFUNCTYPE(ctypes.c_int64, *arguments)(code.address)
    vars(function)["code"] = code  # so that it lives as long
    return function


def _machine(cpu: Cpu) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_triple(cpu.triple).create_target_machine(
        cpu.name, cpu.features, opt=2, jit=True
    )


def _module(assembly: str, machine: Any) -> Any:
    module = binding.parse_assembly(assembly)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    return module


def _object_code(assembly: str, machine: Any) -> bytes:
    module, tuning = _module(assembly, machine), binding.create_pipeline_tuning_options(speed_level=1)
    tuning.loop_unrolling = False
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


@cache
def _folder() -> Path | None:
    """The folder of Numba's cache for this file, or None if no folder can be written."""
    try:
        return Path(numba.njit(_module, cache=True).stats.cache_path)
    except RuntimeError:
        return None


def _fetch(key: str) -> bytes:
    """The stored object code, or nothing if it is absent, damaged or still being written."""
    with suppress(OSError):
        if folder := _folder():
            stored = (folder / f"{key}.o").read_bytes()
            checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if sha256(code).digest() == checksum:
                return code
    return b""


def _store(key: str, code: bytes) -> None:
    with suppress(OSError):  # a cache may fail to write
        if folder := _folder():
            (folder / f"{key}.o").write_bytes(sha256(code).digest() + code)
