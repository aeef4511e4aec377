"""Sets this process up for a steady flow of large records."""

import ctypes
import gc
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_process() -> None:
    # By default glibc gives each fetch buffer back to the kernel, and then faults in every page of the next.
    with suppress(AttributeError):  # Other C libraries have no mallopt.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)
    # A batch makes thousands of short-lived objects and no cycles.
    gc.freeze()
    gc.set_threshold(50_000)
