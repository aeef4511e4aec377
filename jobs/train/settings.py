"""A trainer's settings."""

from typing import NamedTuple


class Settings(NamedTuple):
    stop_at_end: bool = False
    batch_size: int = 256
    learning_rate: float = 0.005
    export_every_s: float = 600.0
