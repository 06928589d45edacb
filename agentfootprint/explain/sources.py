"""Where runs are read from: a store, or recordings at hand. A store's runs are read one at a time."""

from __future__ import annotations

import os
import shutil
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any, TypeAlias, get_args

import footprint
from footprint import Identity, InvalidUsage, Store
from footprint.conversation import Conversations
from footprint.records import Status
from footprint.store import Log, StoreLike, open_store, scan

from ..result import Trace
from ..stores.location import is_sqlite_file
from .listing import last_position

Recording: TypeAlias = footprint.Trace | footprint.Result[Any] | Mapping[str, Any]
Stored: TypeAlias = StoreLike | footprint.Runnable[Any]
"""A store, its path or URL, or a runnable that has one."""
Source: TypeAlias = Stored | Recording | Iterable[Recording]
Target: TypeAlias = str | os.PathLike[str] | IO[bytes]
Ref: TypeAlias = Log | Trace


def trace_of(recording: Recording) -> Trace:
    if isinstance(recording, footprint.Trace | footprint.Result):
        return recording if isinstance(recording, Trace) else Trace(recording.journal)
    return Trace.from_dict(recording)


def store_of(stored: Stored) -> Store:
    if isinstance(stored, footprint.Runnable):
        return stored.store
    path = os.path.expanduser(stored) if isinstance(stored, str | os.PathLike) else None
    if path and "://" not in path and not os.path.exists(path):
        raise InvalidUsage(f"There is no store at {path!r}.")
    return open_store(stored)


class Runs:
    """The runs of a source that pass the filters. A runnable stands for its own runs in its store."""

    def __init__(
        self, source: Source, tenant: str | None = None, status: str | None = None, name: str | None = None
    ) -> None:
        if status not in (None, *get_args(Status)):
            raise InvalidUsage(f"status is running, paused, stopped, failed or done, not {status!r}.")
        self._tenant, self._status = tenant, status
        self._name = source.name if isinstance(source, footprint.Runnable) else name
        self.store: Store | None = None
        self._recordings: Iterable[Recording] = ()
        if isinstance(source, footprint.Trace | footprint.Result | Mapping):
            self._recordings = [source]
        elif isinstance(source, str | os.PathLike | footprint.Runnable | Store):
            self.store = store_of(source)
            self._conversations = Conversations(self.store)
        else:
            self._recordings = source

    async def refs(self) -> AsyncIterator[Ref]:
        for recording in self._recordings:
            trace = trace_of(recording)
            facts = trace.journal.owner.tenant, trace.status, trace.name
            wanted = self._tenant, self._status, self._name
            if all(want in (None, fact) for want, fact in zip(wanted, facts, strict=True)):
                yield trace
        if self.store:
            within = None if self._tenant is None else Identity(self._tenant)
            # Fixed first, or a scorer that adds runs to this store would never let the walk end.
            last = await last_position(self.store, within)
            async for info in scan(
                self.store, "run", within=within, status=self._status, runnable=self._name
            ):
                if info.position > last:
                    break
                yield info.log

    async def load(self, ref: Ref) -> Trace | None:
        """None if the run was deleted meanwhile."""
        if isinstance(ref, Trace):
            return ref
        journal = await self._conversations.load(ref)
        return Trace(journal) if journal else None


@contextmanager
def writing(target: Target) -> Iterator[IO[bytes]]:
    """An open binary file. A path is replaced only once all is written."""
    if not isinstance(target, str | os.PathLike):
        yield target
        return
    if os.path.exists(target) and not os.path.isfile(target):  # such as a pipe, which can't be replaced
        with open(target, "wb") as file:
            yield file
        return
    if os.path.exists(target) and is_sqlite_file(target):
        raise InvalidUsage(f"This would overwrite the database {os.fspath(target)!r}. Name another file.")
    draft = f"{os.path.realpath(target)}.{os.getpid()}.tmp"
    try:
        with open(draft, "wb") as file:
            if os.path.exists(target):
                shutil.copymode(target, draft)  # a private file stays private
            yield file
        os.replace(draft, os.path.realpath(target))
    finally:
        if os.path.exists(draft):
            os.remove(draft)
