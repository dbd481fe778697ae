"""Keeps a worker's memory quick to reuse while it is busy, and gives it back when it is not."""

import ctypes
import gc

_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "gnu_get_libc_version")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def tune() -> None:
    """By default each large body is mapped afresh, and its page faults cost as much as parsing it."""
    gc.freeze()  # What exists by now lives for ever, and need not be visited by every collection.
    gc.set_threshold(10_000)
    if _IS_GLIBC:
        _LIBC.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)
        _LIBC.mallopt(_M_ARENA_MAX, 1)


def give_back() -> None:
    gc.collect()
    if _IS_GLIBC:
        _LIBC.malloc_trim(0)
