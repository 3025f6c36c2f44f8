"""Runs emitted kernels as other CPUs would: on this one if it has their extensions, and ARM's under QEMU."""

import ctypes
from contextlib import contextmanager

import pytest
from llvmlite import binding

from neuro.engine import llvm
from neuro.engine.cpu import Cpu, target
from neuro.engine.emitter import writer
from neuro.engine.pipeline import synapses

_X86, _ARM = target().triple, "aarch64-unknown-linux-gnu"
_AVX2 = "+avx,+avx2,+bmi,+bmi2,+lzcnt,+popcnt"
_AVX512 = f"{_AVX2},+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"
_PAGE = 2**16

_VARIANTS = {
    "sse2": Cpu(_X86, "x86-64", "+sse2"),
    "avx2": Cpu(_X86, "x86-64", _AVX2),
    "avx-vnni": Cpu(_X86, "x86-64", f"{_AVX2},+avxvnni"),
    "avx512": Cpu(_X86, "x86-64", _AVX512),
    "avx512-vnni": Cpu(_X86, "x86-64", f"{_AVX512},+avx512vnni"),
    "neon": Cpu(_ARM, "cortex-a72", "+neon"),
    "dotprod": Cpu(_ARM, "neoverse-n1", "+neon,+dotprod"),
}
CPUS = {
    name: cpu
    for name, cpu in _VARIANTS.items()
    if cpu.is_arm or all(target().has(f[1:]) for f in cpu.features.split(","))
}


@contextmanager
def running_on(cpu):
    with pytest.MonkeyPatch.context() as patch:
        if cpu.is_arm:
            binding.initialize_all_targets()
            binding.initialize_all_asmprinters()
            patch.setattr(llvm, "as_callable", _emulated)
        for module in writer, synapses:
            patch.setattr(module, "target", lambda: cpu)
        yield


def _emulated(code, kinds):
    """Call ARM code in Unicorn, which is QEMU as a library. It sees this process's memory, page by page."""
    import unicorn
    from unicorn import arm64_const as arm

    def share_page(machine, _access, address, size, *_):
        for page in {address // _PAGE * _PAGE, (address + size - 1) // _PAGE * _PAGE} - shared:
            machine.mem_map_ptr(page, _PAGE, unicorn.UC_PROT_ALL, page)
            shared.add(page)
        return True

    machine, shared = unicorn.Uc(unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM), set()
    machine.ctl_set_cpu_model(arm.UC_CPU_ARM64_MAX)
    machine.reg_write(arm.UC_ARM64_REG_CPACR_EL1, 3 << 20)  # turns the vector unit on
    machine.hook_add(unicorn.UC_HOOK_MEM_UNMAPPED, share_page)
    stack = (ctypes.c_int64 * 2**14)()
    top = (ctypes.addressof(stack) + ctypes.sizeof(stack) - 1024) // 16 * 16

    def call(*arguments):
        numbers = [
            id(each) if kind is ctypes.py_object else int(each)
            for each, kind in zip(arguments, kinds, strict=True)
        ]
        for register, number in enumerate(numbers[:8]):
            machine.reg_write(arm.UC_ARM64_REG_X0 + register, number % 2**64)
        (ctypes.c_int64 * len(numbers[8:])).from_address(top)[:] = numbers[8:]
        machine.reg_write(arm.UC_ARM64_REG_SP, top)
        machine.reg_write(arm.UC_ARM64_REG_LR, end := ctypes.addressof(stack))
        machine.emu_start(code.address, end)
        return ctypes.c_int64(machine.reg_read(arm.UC_ARM64_REG_X0)).value

    return call
