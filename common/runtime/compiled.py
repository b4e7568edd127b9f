"""Compiling the hot loops, and returning the memory that this takes (on Linux only)."""

import contextlib
import ctypes
import mmap
import re
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Plane = NDArray[np.float32]

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def kernel(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Compile to machine code that releases the GIL and is cached on disk.

    Without `fastmath` and NumPy's error model, sums and divisions keep loops from being vectorised.
    """
    compiled = numba.njit(nogil=True, fastmath=True, error_model="numpy")(function)
    # numba raises this where it finds no folder to write to. Each start then compiles anew.
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return cast("Callable[_Arguments, _Result]", compiled)


# A mapping of the compiler's library that this process has never written to.
_CLEAN_COMPILER = re.compile(
    r"^(\w+)-(\w+) r-[x-]p .*libllvmlite.*\n(?:(?!Anonymous:).*\n)*Anonymous: +0 kB", re.MULTILINE
)


def release_freed_memory() -> None:
    """Compiling a kernel or making a clip frees tens of megabytes, which glibc would keep."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def release_compiler() -> None:
    """Loading the kernels reads in 70 MB of LLVM, which is idle from then on.

    The pages are unchanged parts of a file, so they come back by themselves if they are needed.
    """
    with contextlib.suppress(OSError):
        for start, end in _CLEAN_COMPILER.findall(Path("/proc/self/smaps").read_text("latin-1")):
            address, size = int(start, 16), int(end, 16) - int(start, 16)
            ctypes.CDLL(None).madvise(
                ctypes.c_void_p(address), ctypes.c_size_t(size), mmap.MADV_DONTNEED
            )
