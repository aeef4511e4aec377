"""Many reads in flight at once, through Linux's native asynchronous I/O, which Python does not wrap.

Two system calls serve a whole batch. Beside one call a read, that saves most of the CPU time, and the batch
waits only once for the disk's queue and for the GIL.
"""

import ctypes
import errno
import os
import struct
import sys
from collections.abc import Sequence

DEPTH = 64

# The numbers of io_setup, io_destroy, io_submit and io_getevents.
_CALLS = {"x86_64": (206, 207, 209, 208), "aarch64": (0, 1, 2, 4)}.get(os.uname().machine)
_SETUP, _DESTROY, _SUBMIT, _GET_EVENTS = _CALLS or (-1, -1, -1, -1)
_REQUEST = struct.Struct(
    "=Q12xIQQq16x"
)  # struct iocb: data, descriptor, address, size, offset. Opcode 0 reads.
_EVENT = struct.Struct("=Q8xq8x")  # struct io_event: data, result.

_syscall = ctypes.CDLL(None, use_errno=True).syscall
_syscall.restype = ctypes.c_long
_syscall.argtypes = [ctypes.c_long] * 6
_available = sys.platform == "linux" and _CALLS is not None and sys.maxsize > 2**32


class _Queue:
    def __init__(self, context: int) -> None:
        self.context = context
        self.requests = ctypes.create_string_buffer(DEPTH * _REQUEST.size)
        self.events = ctypes.create_string_buffer(DEPTH * _EVENT.size)
        first = ctypes.addressof(self.requests)
        self.pointers = (ctypes.c_uint64 * DEPTH)(*range(first, first + len(self.requests), _REQUEST.size))

    def run(self, count: int) -> list[int]:
        results = [-1] * count
        waiting = _syscall(_SUBMIT, self.context, count, ctypes.addressof(self.pointers), 0, 0)
        while waiting > 0:
            done = _syscall(_GET_EVENTS, self.context, waiting, waiting, ctypes.addressof(self.events), 0)
            if done < 0 and (code := ctypes.get_errno()) != errno.EINTR:
                raise OSError(code, os.strerror(code))
            for at in range(done):
                number, result = _EVENT.unpack_from(self.events, at * _EVENT.size)
                results[number] = result
                waiting -= 1
        return results


# Queues are kept for the life of the process, because destroying one takes tens of milliseconds.
_idle: list[_Queue] = []
os.register_at_fork(after_in_child=_idle.clear)


def read_into(memory: memoryview, reads: Sequence[tuple[int, int, int, int]]) -> list[int]:
    """Do up to DEPTH reads, each (descriptor, offset, size, place in memory), and give their byte counts.

    A count is negative where the read failed, or where the system would not take it.
    """
    if (queue := _take_queue()) is None:
        return [-1] * len(reads)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for number, (descriptor, offset, size, place) in enumerate(reads):
        if place + size > len(memory):
            raise ValueError("A read would run past the end of its memory.")
        _REQUEST.pack_into(
            queue.requests, number * _REQUEST.size, number, descriptor, address + place, size, offset
        )
    try:
        counts = queue.run(len(reads))
    except BaseException:
        _syscall(_DESTROY, queue.context, 0, 0, 0, 0)  # Waits for the reads, which still write to memory.
        raise
    _idle.append(queue)
    return counts


def _take_queue() -> _Queue | None:
    try:
        return _idle.pop()
    except IndexError:
        context = ctypes.c_ulong()
        if _available and _syscall(_SETUP, DEPTH, ctypes.addressof(context), 0, 0, 0) == 0:
            return _Queue(context.value)
        return None
