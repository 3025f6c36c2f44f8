"""Turns a Python function of numbers and vectors into machine code, in milliseconds.

The function runs once, to write LLVM code. Arithmetic on a `Register` writes an instruction, and a `for` over
`Writer.range` writes a loop. Ordinary Python around them unrolls, so one definition serves every CPU.
"""

from neuro.engine.emitter.arrays import ArrayRef, LaneSpan, Reduction
from neuro.engine.emitter.registers import Local, Register, joined
from neuro.engine.emitter.writer import Writer, emitted

__all__ = ["ArrayRef", "LaneSpan", "Local", "Reduction", "Register", "Writer", "emitted", "joined"]
