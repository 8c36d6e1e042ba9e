"""Loops that are written once, and run by Python when the work is small and by numba when it is not.

Loading numba takes longer than judging a few texts, so a kernel is interpreted until it has done
`INTERPRETED_STEPS` of work. Both ways must give the same bits: integer code uses `u64` values and
constants throughout, because numba turns a mix of signed and unsigned integers into floats.
"""

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

P = ParamSpec("P")
R = TypeVar("R")

Floats = NDArray[np.float64]
Indexes = NDArray[np.int64]
Symbols = NDArray[np.uint32]
Hashes = NDArray[np.uint64]
Flags = NDArray[np.bool_]

u64: Callable[[Any], Any] = np.uint64
LOW = u64(0xFFFFFFFF)
INTERPRETED_STEPS = 60_000

_unregistered: list[Callable[..., Any]] = []
_compiling = threading.Lock()


def helper(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a function that kernels call."""
    _unregistered.append(function)
    return function


def kernel(steps: Callable[..., int]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Mark a loop. `steps` takes its arguments and says roughly how many microseconds Python needs."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        compiled: Callable[P, R] | None = None
        spent = 0

        @wraps(function)
        def run(*args: P.args, **kwargs: P.kwargs) -> R:
            nonlocal compiled, spent
            if compiled is None:
                spent += steps(*args)
                if spent <= INTERPRETED_STEPS:
                    with np.errstate(over="ignore"):
                        return function(*args, **kwargs)
                compiled = _compile(function)
            return compiled(*args, **kwargs)

        return run

    return decorate


def _compile(function: Callable[P, R]) -> Callable[P, R]:
    import numba
    from numba.extending import register_jitable

    with _compiling:
        while _unregistered:
            register_jitable(error_model="numpy", forceinline=True)(_unregistered.pop())
    compiled: Callable[P, R] = numba.njit(cache=True, nogil=True, error_model="numpy")(function)
    return compiled


@helper
def mix(z: Any) -> Any:
    """The SplitMix64 finaliser: an unkeyed bijection on 64 bits."""
    z = (z ^ (z >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> u64(27))) * u64(0x94D049BB133111EB)
    return z ^ (z >> u64(31))


@helper
def absorb(state: Any, symbol: Any) -> Any:
    """Add one symbol to a running 64-bit hash."""
    return mix((state ^ u64(symbol)) + u64(0x9E3779B97F4A7C15))
