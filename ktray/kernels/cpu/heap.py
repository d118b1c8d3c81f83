"""Stop glibc's allocator from returning memory that the next training step will need again."""

import ctypes
import platform

# Parameters of mallopt, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1  # free memory beyond this many bytes goes back to the system
# a larger allocation bypasses the heap, and goes back as soon as it is freed
_M_MMAP_THRESHOLD = -3

_MEGABYTE = 2**20


def keep_freed_memory() -> None:
    """Let glibc hold on to 256 MB of freed memory, for the whole process.

    By default it hands a step's activations back to the system, and the next step spends a
    tenth of its time faulting them in again.
    """
    libc_name, _version = platform.libc_ver()
    if libc_name == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * _MEGABYTE)
        mallopt(_M_TRIM_THRESHOLD, 256 * _MEGABYTE)
