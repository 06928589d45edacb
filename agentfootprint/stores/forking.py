"""Keeping connections whole across `os.fork`, as under a server that loads the app and then forks workers.

A child mustn't use or close its parent's socket. And SQLite's locks break in a child that inherits an open
connection, even one that it never uses, so those are closed first.
"""

import os
import sys
import threading
import weakref
from functools import partial
from typing import Protocol


class ForkAware(Protocol):
    def before_fork(self) -> None: ...

    def after_fork(self, in_child: bool) -> None: ...


_watched: weakref.WeakSet[ForkAware] = weakref.WeakSet()
_forking: list[ForkAware] = []
_lock = threading.Lock()

inherited: list[object] = []
"""In a child, its parent's connections. They are kept, so that no finalizer closes them."""


def watch_forks(holder: ForkAware) -> None:
    with _lock:
        _watched.add(holder)


def _before() -> None:
    _lock.acquire()
    for holder in list(_watched):
        holder.before_fork()
        _forking.append(holder)


def _after(in_child: bool) -> None:
    try:
        while _forking:
            _forking.pop().after_fork(in_child)
    finally:
        _lock.release()


if sys.platform not in ("win32", "emscripten"):
    os.register_at_fork(
        before=_before, after_in_parent=partial(_after, False), after_in_child=partial(_after, True)
    )
