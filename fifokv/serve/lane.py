"""One thread that stands in for the threads of many connections, while their work never has to wait.

Fifty threads that take turns at the GIL and at the store's writer spend most of their time waking each other.
"""

import selectors
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future


class Lane:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        threading.Thread(target=self._loop, name="lane", daemon=True).start()

    def run(self, sock: socket.socket, step: Callable[[], bool]) -> None:
        """Has `step` called whenever the socket is readable, until it returns False or raises."""
        outcome: Future[None] = Future()
        self._selector.register(sock, selectors.EVENT_READ, (step, outcome))
        outcome.result()

    def _loop(self) -> None:
        while True:
            for key, _ in self._selector.select():
                step, outcome = key.data
                try:
                    if step():
                        continue
                except BaseException as error:
                    self._selector.unregister(key.fileobj)
                    outcome.set_exception(error)
                else:
                    self._selector.unregister(key.fileobj)
                    outcome.set_result(None)
