"""The limits that a store is opened with."""

from dataclasses import dataclass

from fifokv.buffers import MIN_BUDGET_BYTES
from fifokv.disk import PAGE


@dataclass(frozen=True)
class Options:
    max_bytes: int | None = None
    buffer_bytes: int = 96 * 2**20
    file_bytes: int = 256 * 2**20
    index_cache_bytes: int = 32 * 2**20
    max_open_files: int = 256

    def __post_init__(self) -> None:
        least = {"buffer_bytes": MIN_BUDGET_BYTES, "file_bytes": PAGE}
        for name, value in vars(self).items():
            if value is None and name == "max_bytes":
                continue
            if not isinstance(value, int):
                raise TypeError(f"{name} must be an integer, not {type(value).__name__}.")
            if value < least.get(name, 1):
                raise ValueError(f"{name} is {value:,}, and must be at least {least.get(name, 1):,}.")
