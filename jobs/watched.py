"""Record formats that let a program see, or stand in for, the building of each example."""

from collections.abc import Callable, Sequence

from pipeline.model import Formats, Pieces, Request, Subject

# Takes the request and the arguments of its `examples`.
Build = Callable[[Request, bytes, int, Sequence[Subject]], Sequence[Pieces | None]]


class _WatchedRequest:
    def __init__(self, request: Request, build: Build) -> None:
        self._request, self._build = request, build
        self.items = request.items

    def examples(self, key: bytes, time_ms: int, subjects: Sequence[Subject]) -> Sequence[Pieces | None]:
        return self._build(self._request, key, time_ms, subjects)


class WatchedFormats:
    def __init__(self, formats: Formats, build: Build) -> None:
        self._formats, self._build = formats, build
        self.identify, self.action = formats.identify, formats.action

    def request(self, value: bytes) -> Request:
        return _WatchedRequest(self._formats.request(value), self._build)
