"""Keeps a long computation's memory from growing."""

import ctypes
import sys


def return_freed_memory() -> None:
    """Large arrays that come and go between small lasting ones leave holes in glibc's heap."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
