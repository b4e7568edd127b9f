"""How the hot loops are compiled."""

import contextlib
from collections.abc import Callable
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
