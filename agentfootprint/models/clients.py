"""Blocking SDK clients, which threads may share and processes may not."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from ..stores.forking import inherited, watch_forks


class LazyClient:
    """The user's client, or else one that is made at its first use in each process.

    On a connection that they shared, a parent and its forked child would read each other's replies.
    """

    def __init__(self, given: Any = None) -> None:
        self._given = given
        self._made: Any = None
        self._lock = threading.Lock()
        watch_forks(self)

    def get(self, make: Callable[[], Any]) -> Any:
        if self._given is not None:
            return self._given
        with self._lock:
            if self._made is None:
                self._made = make()
            return self._made

    def close(self) -> None:
        """A client that was given is its owner's to close."""
        made, self._made = self._made, None
        if made is not None:
            made.close()

    def before_fork(self) -> None:
        """It doesn't wait for the lock, whose holder may be downloading a model."""

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            inherited.append(self._made)
            self._made, self._lock = None, threading.Lock()
