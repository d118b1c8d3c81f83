"""Stop glibc's allocator from returning memory that the next training step will need again."""

import ctypes
import platform
import sys

# Parameters of mallopt, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1  # free memory beyond this many bytes goes back to the system
_M_MMAP_THRESHOLD = -3

_MEGABYTE = 2**20


def keep_freed_memory() -> None:
    """Let glibc hold on to 256 MB of freed memory, for the whole process.

    By default it hands a training step's activations back to the system, and the next step spends a
    tenth of its time on page faults to get that memory again.
    """
    # Elsewhere `libc_ver` reads Python's executable, which fails if it is a Microsoft Store alias.
    if sys.platform != "linux":
        return
    libc_name, _version = platform.libc_ver()
    if libc_name == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        # Allocations above this size bypass the heap, and go back to the system when freed.
        mallopt(_M_MMAP_THRESHOLD, 32 * _MEGABYTE)
        mallopt(_M_TRIM_THRESHOLD, 256 * _MEGABYTE)
