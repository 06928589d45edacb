"""Keeps two processes racing on each of a few runs, and strikes them until its counts are used up."""

import asyncio
import gc
import os
import random
import signal
import time
import traceback
from collections import Counter
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from footprint import DamagedRecord, InMemoryStore, NotFound
from footprint.blocking import block_on
from footprint.store import open_store
from tests.stores.children import with_settings

from . import workers
from .checker import faults_of, repeats_in
from .world import Facts, Witness, build, identity_of

INTERRUPTED, STALL_SECONDS = 130, 90


@dataclass(frozen=True)
class Plan:
    kills: int = 0
    freezes: int = 0
    interrupts: int = 0
    restarts: int = 0
    lanes: int = 3
    seed: int = 1
    careless: bool = False
    """Answer `Retry()` to every call in doubt, which the checker must catch."""


@dataclass
class Process:
    run: str | None
    """None for a Temporal worker, which takes any."""
    strike: str | None
    frozen_at: float | None = None


class Storm:
    """It forks, so it keeps to one thread, and opens the store only at the end."""

    def __init__(self, plan, location, server=None, temporal=None):
        self.plan, self.server, self.temporal = plan, server, temporal
        self.random = random.Random(plan.seed)
        self.store = open_store(with_settings(location, lease_seconds=0.3))
        self.witness = Witness(self.store)
        self.agent = build(self.witness)
        self.strikes = ["SIGKILL"] * plan.kills + ["SIGSTOP"] * plan.freezes + ["SIGINT"] * plan.interrupts
        self.random.shuffle(self.strikes)
        self.total = len(self.strikes)
        self.lanes = [map(f"lane{lane}-{{}}".format, count()) for lane in range(plan.lanes)]
        self.current = [next(lane) for lane in self.lanes]
        self.runs = list(self.current)
        self.processes, self.counts, self.faults = {}, Counter(), []
        self.progress = time.monotonic()

    def blow(self):
        _warm_up()
        try:
            for run in [*self.current, *self.current, *[None, None] * bool(self.temporal)]:
                self._start(run)
            while any(self.current) and time.monotonic() < self.progress + STALL_SECONDS:
                time.sleep(0.02)
                for pid in list(self.processes):
                    self._tend(pid)
                self._restart_store_if_due()
        finally:
            for pid in self.processes:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
        return self._report()

    def _start(self, run):
        can_hold_runs = run is None or not self.temporal
        strike = self.strikes.pop() if self.strikes and can_hold_runs else None
        seed = self.random.getrandbits(64)
        if pid := os.fork():
            self.processes[pid] = Process(run, strike)
            return
        try:
            os._exit(self._exit_code_of(run, strike, seed))
        finally:  # a second Ctrl-C must not send the child on into its parent's code
            os._exit(INTERRUPTED)

    def _exit_code_of(self, run, strike, seed):
        try:
            os.closerange(3, 256)  # a server's lifeline must close when its parent closes it
            signal.signal(signal.SIGINT, signal.default_int_handler)
            random.seed(seed)
            self._work(run, strike)
            with workers.striking:
                return 0
        except KeyboardInterrupt:
            return INTERRUPTED
        except BaseException:
            traceback.print_exc()
            return 1

    def _work(self, run, strike):
        if strike:
            workers.light_fuse(self.witness, strike)
        if run is None:
            return workers.serve_temporal(self.agent, self.temporal.url, Path.cwd().name)
        verbs, wait = self.agent, random.choice([asyncio.run, workers.with_run_sync])
        if self.temporal:
            from agentfootprint.integrations.temporal import Fleet

            verbs = Fleet(self.agent, self.temporal.url, task_queue=Path.cwd().name, heartbeat_seconds=2)
            wait = block_on
        return workers.see_through(run, self.agent, verbs, wait, self.plan.careless)

    def _tend(self, pid):
        process = self.processes[pid]
        changed, status = os.waitpid(pid, os.WNOHANG | os.WUNTRACED)
        if changed and os.WIFSTOPPED(status):
            process.frozen_at = time.monotonic()
        elif changed:
            self._replace(pid, os.waitstatus_to_exitcode(status))
        elif process.frozen_at:
            self._thaw_if_due(pid, process)

    def _thaw_if_due(self, pid, process):
        """Once another has taken over. One that froze with SQLite's write lock can't be, and wakes anyway."""
        held = [Facts(run).of("holds", "struck") for run in filter(None, self.current)]
        taken_over = any(
            fact["kind"] == "struck" and fact["pid"] == pid and facts[n + 1 :]
            for facts in held
            for n, fact in enumerate(facts)
        )
        patience = 8 if self.temporal else 2
        if (taken_over and self.random.random() < 0.2) or time.monotonic() > process.frozen_at + patience:
            self.counts.update(["freezes", *["takeovers"] * taken_over])
            if process.run is None and self.strikes:  # a worker lives on and has only one fuse
                self._start(None)
            process.frozen_at = process.strike = None
            os.kill(pid, signal.SIGCONT)

    def _replace(self, pid, code):
        process = self.processes.pop(pid)
        self.progress = time.monotonic()
        struck = process.strike and any(
            fact["pid"] == pid for run in filter(None, self.current) for fact in Facts(run).of("struck")
        )
        if struck:
            self.counts["interrupts" if process.strike == "SIGINT" else "kills"] += 1
        elif process.strike:
            self.strikes.append(process.strike)
        expected = [-signal.SIGKILL, INTERRUPTED if struck else 0]
        if code not in expected:
            self.faults.append(("errors", f"a process of {process.run} exited with {code}"))
        if code and len(self.faults) < 20:
            return self._start(process.run)
        if process.run and all(other.run != process.run for other in self.processes.values()):
            if any(repeats_in(process.run)):  # the verdict is in
                self.strikes.clear()
            lane = self.current.index(process.run)
            more = self.strikes or any(other.strike for other in self.processes.values() if not other.run)
            self.current[lane] = run = next(self.lanes[lane]) if more and not self.faults else None
            if run:
                self.runs.append(run)
                self._start(run)
                self._start(run)

    def _restart_store_if_due(self):
        share = (self.counts["restarts"] + 1) / (self.plan.restarts + 1)
        struck = sum(self.counts[kind] for kind in ("kills", "freezes", "interrupts"))
        if share < 1 and struck >= share * self.total:
            self.counts["restarts"] += 1
            if self.server:
                self.server.kill()
                self.server.start()
            else:  # SQLite has no server: all that have the file open die at once
                for pid in self.processes:
                    os.kill(pid, signal.SIGKILL)

    def _report(self):
        for run, output in zip(self.runs, asyncio.run(self._outputs()), strict=True):
            self.faults += faults_of(run, output)
        facts = [fact for run in self.runs for fact in Facts(run).of("act", "doubt", "refused", "struck")]
        return {
            **{
                kind: self.counts[kind]
                for kind in ("kills", "freezes", "takeovers", "interrupts", "restarts")
            },
            "runs": len(self.runs),
            "places": len({fact["where"] for fact in facts if fact["kind"] == "struck"}),
            "effects": sum(fact["kind"] == "act" for fact in facts),
            "doubts": len({(fact["order"], fact["pause"]) for fact in facts if fact["kind"] == "doubt"}),
            "refused": sum(fact["kind"] == "refused" for fact in facts),
            "faults": self.faults,
        }

    async def _outputs(self):
        async def output(run):
            try:
                result = await self.agent.get(run, identity=identity_of(run))
            except (NotFound, DamagedRecord):
                return None
            return result.output if result.status == "done" else None

        async with self.store:
            return [await output(run) for run in self.runs]


def _warm_up():
    """One whole run, so that no child pays for an import or a first use."""
    agent = build(InMemoryStore())
    workers.see_through("warm-3", agent, agent, asyncio.run)
    gc.freeze()
