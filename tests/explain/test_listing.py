"""A store's latest runs are found without reading the rest."""

import random

import pytest

from agentfootprint import Identity
from agentfootprint.explain.listing import latest_runs
from footprint import InMemoryStore
from footprint.store import Log


@pytest.mark.parametrize("size", [0, 1, 2, 9, 700])
async def test_the_latest_runs_are_the_end_of_the_whole_list(size):
    rng, store = random.Random(size), InMemoryStore()
    for n in range(size):
        log = Log(rng.choice(["run", "run", "inbox"]), str(n), Identity(rng.choice("aab")))
        await store.append(log, 0, [n], "paused" if rng.random() < 0.03 else "done")
        if rng.random() < 0.2:
            await store.delete(log)
    for _ in range(40):
        count, before = rng.choice([None, 1, 5, 600]), rng.choice([None, rng.randint(1, size + 1)])
        filters = {"within": rng.choice([None, Identity("b")]), "status": rng.choice([None, "paused"])}
        every = [i for i in await store.find("run", **filters) if before is None or i.position < before]
        assert await latest_runs(store, count, before=before, **filters) == every[::-1][:count]


async def test_a_page_reads_few_of_many_runs():
    read = []

    class Counting(InMemoryStore):
        async def find(self, *args, **filters):
            read.extend(found := await super().find(*args, **filters))
            return found

    store = Counting()
    for n in range(5000):
        await store.append(Log("run", str(n)), 0, [n])
    assert [info.log.id for info in await latest_runs(store, 2)] == ["4999", "4998"]
    assert len(read) < 50
