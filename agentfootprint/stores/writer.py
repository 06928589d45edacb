"""The thread that owns a store's connection. It shares commits, renews leases and rides out short outages."""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import logging
import math
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, Protocol

from footprint.errors import FootprintError, StoreError

from .database import Database, Lease
from .forking import watch_forks

logger = logging.getLogger("agentfootprint.stores")

_IDLE_SECONDS = 60
_LARGEST_BATCH = 256
_SHARED = ("append", "lease", "delete", "read")


class Driver(Protocol):
    """How to reach one database."""

    embedded: bool

    def connect(self) -> Database:
        """A new connection, with the schema in place."""

    def is_outage(self, error: Exception) -> bool:
        """Whether the database as a whole is out of reach, in a way that may pass."""


@dataclass(slots=True)
class Job:
    """One item for a `Database` method that takes batches, or "call" and a function of the database."""

    method: str
    item: Any
    future: asyncio.Future[Any] | None = None
    outcome: Any = None


class Writer:
    def __init__(self, driver: Driver, describe: Callable[[str], str], lease: float, timeout: float) -> None:
        self._driver, self._describe = driver, describe
        self._renew_every, self._timeout = lease / 3, timeout
        self._database: Database | None = None
        self._ever_reached = driver.embedded
        self._reset()
        _writers.add(self)
        watch_forks(self)

    def _reset(self) -> None:
        self._queue: SimpleQueue[Job] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._starting, self._connection_lock = threading.Lock(), threading.Lock()
        self._held: dict[tuple[bytes, str], Lease] = {}
        self._unreleased: dict[tuple[bytes, str], Lease] = {}
        self._renew_at = self._down_since = math.inf

    def holds(self, lease: Lease) -> bool:
        return (lease.key, lease.holder) in self._held

    async def ask(self, method: str, item: Any) -> Any:
        """Do a job. It goes ahead even if the caller is cancelled."""
        loop = asyncio.get_running_loop()
        job = Job(method, item, future := loop.create_future())
        self.submit(job)
        # A server that has frozen still holds its connections open, so a driver may never give up on it.
        timer = None if self._driver.embedded else loop.call_later(3 * self._timeout, self._give_up, future)
        try:
            outcome = await future
        finally:
            if timer:
                timer.cancel()
        if isinstance(outcome, FootprintError):
            raise type(outcome)(*outcome.args)  # a copy, since a whole batch may share it
        return outcome

    def submit(self, job: Job) -> None:
        with self._starting:
            self._queue.put(job)
            if self._thread is None:
                thread = threading.Thread(target=self._serve, name="agentfootprint-store", daemon=True)
                thread.start()
                self._thread = thread

    def retire(self) -> None:
        """Let the thread end. This takes no lock, so the garbage collector may call it at any point."""
        self._queue.put(Job("close", None))

    def before_fork(self) -> None:
        if self._driver.embedded:
            self._connection_lock.acquire()
            self._drop_connection()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._database = None  # the servers' drivers leave a parent's connection open
            self._reset()
        elif self._driver.embedded:
            self._connection_lock.release()

    def _give_up(self, future: asyncio.Future[Any]) -> None:
        if not future.done():
            future.set_result(StoreError(self._describe(f"no answer in {3 * self._timeout:g} s")))

    def _serve(self) -> None:
        jobs: deque[Job] = deque()
        while True:
            if not jobs:
                wait = max(0, self._renew_at - time.monotonic()) if self._held else _IDLE_SECONDS
                try:
                    jobs.append(self._queue.get(timeout=wait))
                except Empty:
                    if not self._held:
                        jobs.append(Job("close", None))
            while not self._queue.empty():
                jobs.append(self._queue.get())
            if self._held and time.monotonic() >= self._renew_at:
                self._renew()
            if jobs and self._work(jobs) == "close":
                with self._starting:
                    if not jobs and self._queue.empty():
                        self._thread = None
                        return

    def _work(self, jobs: deque[Job]) -> str:
        """Do the first job, with those that can share its commit."""
        batch = _next_batch(jobs)
        method, items = batch[0].method, [job.item for job in batch]
        if method == "lease" and self._unreleased:  # so that recovery needn't wait for them to lapse
            self._send_leases(self._unreleased)
        outcomes = self._close() if method == "close" else self._apply(method, items)
        for job, outcome in zip(batch, outcomes, strict=True):
            job.outcome = outcome
        if self._down_since < math.inf and isinstance(outcomes[0], StoreError):
            # The jobs behind these have waited through the same outage.
            while jobs and jobs[0].method != "close":
                batch.append(jobs.popleft())
                batch[-1].outcome = outcomes[0]
        for job in batch:
            if job.method == "lease":
                self._track(job.item, job.outcome)
        _report(batch)
        return method

    def _apply(self, method: str, items: list[Any]) -> Sequence[Any]:
        """An outcome for each item: its result, or a `FootprintError`."""
        delay = 0.01
        while True:
            began = time.monotonic()
            try:
                with self._connection_lock:
                    self._database = database = self._database or self._driver.connect()
                    self._ever_reached = True
                    outcomes = getattr(database, method)(items) if method in _SHARED else [items[0](database)]
                self._down_since = math.inf
                return outcomes
            except FootprintError as error:
                return [error] * len(items)
            except Exception as error:
                failure = StoreError(self._describe(f"{type(error).__name__}: {error}"))
                connected, outage = self._database is not None, self._driver.is_outage(error)
            if not outage:
                self._down_since = math.inf
                if connected and len(items) > 1:  # one bad item must not fail the rest
                    return [self._apply(method, [item])[0] for item in items]
                return [failure] * len(items)
            self._disconnect()
            self._down_since = min(self._down_since, began)
            if not self._ever_reached or time.monotonic() >= self._down_since + self._timeout:
                return [failure] * len(items)
            time.sleep(delay)
            delay = min(2 * delay, 0.25)

    def _track(self, lease: Lease, outcome: Any) -> None:
        name, answered = (lease.key, lease.holder), isinstance(outcome, bool)
        if answered:
            self._unreleased.pop(name, None)
        elif lease.action == "release" and name in self._held:
            self._unreleased[name] = lease
        if lease.action == "release" or outcome is False:
            self._held.pop(name, None)
        elif outcome is True:
            if not self._held:
                self._renew_at = time.monotonic() + self._renew_every
            self._held[name] = lease._replace(action="renew")

    def _renew(self) -> None:
        if isinstance(outcome := self._send_leases(self._held), FootprintError):
            logger.warning("Leases were not renewed. %s", outcome)
        self._renew_at = time.monotonic() + self._renew_every

    def _send_leases(self, by_name: dict[tuple[bytes, str], Lease]) -> Any:
        leases = list(by_name.values())
        outcomes = self._apply("lease", leases)
        for lease, outcome in zip(leases, outcomes, strict=True):
            self._track(lease, outcome)
        return outcomes[0]

    def _close(self) -> list[None]:
        if self._held and self._down_since == math.inf:
            self._apply("lease", [lease._replace(action="release") for lease in self._held.values()])
        self._held.clear()
        self._disconnect()
        return [None]

    def _disconnect(self) -> None:
        with self._connection_lock:
            self._drop_connection()

    def _drop_connection(self) -> None:
        database, self._database = self._database, None
        if database:
            with contextlib.suppress(Exception):
                database.close()


def _next_batch(jobs: deque[Job]) -> list[Job]:
    """Take the first job and others of its kind. None overtakes an earlier job on the same log."""
    batch = [jobs.popleft()]
    if not jobs or batch[0].method not in _SHARED:
        return batch
    passed: list[Job] = []
    blocked: set[bytes] = set()
    while jobs and len(batch) < _LARGEST_BATCH and jobs[0].method != "close":
        job = jobs.popleft()
        key = None if job.method == "call" else job.item if job.method == "delete" else job.item.key
        if job.method == batch[0].method and key not in blocked:
            batch.append(job)
        else:
            passed.append(job)
            if key:
                blocked.add(key)
    jobs.extendleft(reversed(passed))
    return batch


def _report(batch: list[Job]) -> None:
    """Wake each loop once for the whole batch."""
    by_loop: dict[asyncio.AbstractEventLoop, list[Job]] = {}
    for job in batch:
        if job.future:
            by_loop.setdefault(job.future.get_loop(), []).append(job)
    for loop, jobs in by_loop.items():
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(_settle, jobs)


def _settle(jobs: list[Job]) -> None:
    for job in jobs:
        if job.future and not job.future.done():
            job.future.set_result(job.outcome)


_writers: weakref.WeakSet[Writer] = weakref.WeakSet()


@atexit.register
def _finish() -> None:
    """Let queued writes land, and leave a SQLite store as one file."""
    deadline = time.monotonic() + 2
    threads = {writer: thread for writer in list(_writers) if (thread := writer._thread)}
    for writer in threads:
        writer.retire()
    for thread in threads.values():
        thread.join(max(0, deadline - time.monotonic()))
