"""The limits that a store is opened with."""

import resource
from dataclasses import dataclass

from fifokv.buffers import MIN_BUDGET_BYTES
from fifokv.disk import PAGE

_MOST_OPEN_FILES = 8192


@dataclass(frozen=True)
class Options:
    max_bytes: int | None = None
    buffer_bytes: int = 96 * 2**20
    file_bytes: int = 256 * 2**20
    index_cache_bytes: int = 32 * 2**20
    max_open_files: int | None = None

    def __post_init__(self) -> None:
        least = {"buffer_bytes": MIN_BUDGET_BYTES, "file_bytes": PAGE}
        for name, value in vars(self).items():
            if value is None and name in ("max_bytes", "max_open_files"):
                continue
            if not isinstance(value, int):
                raise TypeError(f"{name} must be an integer, not {type(value).__name__}.")
            if value < least.get(name, 1):
                raise ValueError(f"{name} is {value:,}, and must be at least {least.get(name, 1):,}.")

    @property
    def open_files(self) -> int:
        """`max_open_files`, or else a quarter of what the process may have."""
        allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if allowed == resource.RLIM_INFINITY:
            allowed = 4 * _MOST_OPEN_FILES
        return self.max_open_files or min(allowed // 4, _MOST_OPEN_FILES)
