"""Every back end keeps the same promises, on real servers where there are any."""

import random
import sqlite3
from contextlib import closing

import boto3
import numpy
import pytest
from agentfootprint.memory_stores.agentcore import AgentCoreMemoryStore
from agentfootprint.memory_stores.in_memory import InMemoryMemoryStore
from moto import mock_aws

from agentfootprint.memory import MemoryRecord, Shelf, open_memory_store
from agentfootprint.testing.memory_stores import INDEX_CHECKS, MEMORY_STORE_CHECKS, check_memory_store
from footprint.errors import DamagedRecord, InvalidUsage, StoreError
from footprint.identity import Identity
from tests.memory.services import AgentCore, aws_client, serving
from tests.stores.children import child
from tests.support.servers import RedisServer

ANN = Identity("acme", "ann")
SHELF = Shelf("notes", ANN)


@pytest.fixture(scope="module", params=["memory", "sqlite", "redis", "postgres"])
def pair(request, tmp_path_factory):
    location = "memory://"
    if request.param == "sqlite":
        location = tmp_path_factory.mktemp("memories") / "memories.db"
    elif request.param == "redis":
        location = request.getfixturevalue("redis_server").url + "?prefix=conformance&lease_seconds=3"
    elif request.param == "postgres":
        server = request.getfixturevalue("postgres_server")
        server.require_pgvector()
        location = server.new_database()
    with closing(open_memory_store(location)) as store, closing(open_memory_store(location)) as other:
        yield store, store if request.param == "memory" else other


@pytest.fixture(scope="module")
def agentcore():
    service = AgentCore()
    with serving(service) as (url, _):
        yield service, aws_client("bedrock-agentcore", url)


@pytest.mark.parametrize("check", MEMORY_STORE_CHECKS + INDEX_CHECKS)
async def test_a_back_end_conforms(pair, check):
    await check_memory_store(*pair, checks=[check])


@pytest.mark.parametrize("check", MEMORY_STORE_CHECKS)
async def test_agentcore_conforms_and_leaves_nothing_behind(agentcore, check):
    service, client = agentcore
    await check_memory_store(AgentCoreMemoryStore(service.MEMORY, client=client), checks=[check])
    assert not service.events and not service.records


async def test_the_suite_names_what_a_store_gets_wrong():
    class Leaky(InMemoryMemoryStore):
        async def forget(self, within, run_id=None):
            return await super().forget(Identity(within.tenant), run_id)

    with pytest.raises(AssertionError, match="forget reaches exactly what its identity owns"):
        await check_memory_store(Leaky())


async def test_random_operations_agree_with_a_dictionary(pair):
    (store, other), chance, model = pair, random.Random(5), {}
    shelf = Shelf("random", Identity("random"))
    for step in range(60):
        id, who = str(chance.randrange(8)), Identity("random", chance.choice("ab"))
        if (roll := chance.random()) < 0.7:
            text = chance.choice(["walrus", "heron"])
            model[id] = MemoryRecord(id, text, owner=who, created=step, embedder="e", vector=[0.6, 0.8])
            await store.put(shelf, [model[id]])
        elif roll < 0.9:
            model.pop(id, None)
            await store.delete(shelf, [id])
        else:
            model = {id: record for id, record in model.items() if record.owner != who}
            await store.forget(who)
        assert await other.recent(shelf, None) == sorted(model.values(), key=lambda record: -record.created)
        walruses = {id for id, record in model.items() if record.text == "walrus"}
        assert {match.record.id for match in await other.search_text(shelf, "walrus", 10)} == walruses
        assert {match.record.id for match in await other.search_vector(shelf, "e", [1, 0], 10)} == set(model)


async def test_forgetting_leaves_no_key_in_redis(redis_server):
    import redis

    with (
        closing(open_memory_store(f"{redis_server.url}?prefix=tidy")) as store,
        redis.from_url(redis_server.url) as raw,
    ):
        await store.put(
            SHELF, [MemoryRecord("a", "walrus", {}, ("t",), ANN, "r", embedder="e", vector=[1, 0])]
        )
        await store.search_text(SHELF, "walrus", 1)
        assert raw.keys("tidy:*")
        await store.forget(ANN)
        assert raw.keys("tidy:*") == []


async def test_scrubbing_leaves_no_byte_of_a_forgotten_memory_in_sqlite(tmp_path):
    with closing(open_memory_store(tmp_path / "m.db")) as store:
        await store.put(
            SHELF, [MemoryRecord("a", "zyzzyva", owner=ANN, run_id="r"), MemoryRecord("b", "walrus")]
        )
        await store.forget(ANN, "r")
        await store.scrub()
        stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"walrus" in stored and b"zyzzyva" not in stored


async def test_postgres_needs_pgvector_only_for_vectors(postgres_server):
    import psycopg

    url = postgres_server.new_database()
    with closing(open_memory_store(url)) as store, psycopg.connect(url) as raw:
        await store.put(SHELF, [MemoryRecord("a", "walrus")])
        assert await store.search_text(SHELF, "walrus", 1)
        assert raw.execute("SELECT 1 FROM pg_extension WHERE extname = 'vector'").fetchall() == []


async def test_an_outage_is_a_store_error_without_the_password_and_the_store_recovers():
    with RedisServer() as server, closing(open_memory_store(server.url)) as store:
        await store.put(SHELF, [MemoryRecord("a", "walrus")])
        server.kill()
        for scheme in ("redis", "postgresql"):
            with pytest.raises(StoreError, match=server.address) as caught:
                await open_memory_store(f"{scheme}://ann:hunter2@{server.address}/0").recent(SHELF, 1)
            assert "hunter2" not in str(caught.value)
        server.start()
        assert len(await store.recent(SHELF, 1)) == 1


async def test_bad_locations_and_damaged_data_get_clear_errors(tmp_path):
    with pytest.raises(InvalidUsage, match="Known: agentcore"):
        open_memory_store("mongodb://127.0.0.1")
    with pytest.raises(StoreError, match="create the folder"):
        await open_memory_store(tmp_path / "missing" / "m.db").recent(SHELF, 1)
    with closing(open_memory_store(f"SQLite:///{tmp_path}/m.db")) as store:
        with pytest.raises(InvalidUsage, match="must be JSON"):
            await store.put(SHELF, [MemoryRecord("a", "walrus", {"set": {1}})])
        await store.put(SHELF, [MemoryRecord("a", "walrus")])
        with closing(sqlite3.connect(tmp_path / "m.db")) as raw, raw:
            raw.execute("UPDATE memory_records SET body = '[1,'")
        with pytest.raises(DamagedRecord):
            await store.recent(SHELF, 1)


async def test_agentcore_reports_refusals_and_takes_no_vectors():
    service = AgentCore()
    with serving(service) as (url, _):
        client = aws_client("bedrock-agentcore", url)
        store = AgentCoreMemoryStore(f"agentcore://{service.MEMORY}", client=client)
        await store.put(SHELF, [MemoryRecord("long", "walrus " * 5000)])
        assert [match.record.id for match in await store.search_text(SHELF, "walrus " * 5000, 500)] == [
            "long"
        ]
        with pytest.raises(StoreError, match="Memory not found"):
            await AgentCoreMemoryStore("mistyped-0123456789", client=client).recent(SHELF, 1)
        with pytest.raises(InvalidUsage, match="leave out embedder"):
            await store.put(SHELF, [MemoryRecord("a", "walrus", vector=[1])])
        service.refuse_records = True
        with pytest.raises(StoreError, match="over quota"):
            await store.put(SHELF, [MemoryRecord("a", "walrus")])


async def test_agentcore_events_work_on_moto():
    """Moto has events but no memory records, so these records have no text to index."""
    with mock_aws():
        control = boto3.client("bedrock-agentcore-control", "us-east-1")
        memory = control.create_memory(name="memories", eventExpiryDuration=30)["memory"]["id"]
        store = open_memory_store(f"agentcore://{memory}?region=us-east-1")
        records = [MemoryRecord(id, "", {"n": n}, (id,), ANN, created=n) for n, id in enumerate("ab")]
        await store.put(SHELF, records)
        assert await store.recent(SHELF, None) == records[::-1]
        assert await store.get(SHELF, ["a"]) == await store.recent(SHELF, 5, "a") == records[:1]
        assert await store.recent(Shelf("notes", Identity("acme", "bob")), None) == []


async def test_a_closed_store_connects_again(pair):
    store, shelf = pair[1], Shelf("closed", ANN)
    store.close()
    await store.put(shelf, [MemoryRecord("a", "walrus")])
    assert len(await store.recent(shelf, 1)) == 1


async def test_parent_and_child_both_go_on_after_a_fork(pair):
    forks = """
        from agentfootprint.memory import MemoryRecord, Shelf, open_memory_store
        from footprint.blocking import block_on

        store, shelf = open_memory_store(location), Shelf("forks")
        await store.put(shelf, [MemoryRecord("before", "")])
        (in_child, to_child), (in_parent, to_parent) = os.pipe(), os.pipe()
        if not os.fork():
            try:
                block_on(store.put(shelf, [MemoryRecord("child", "")]))
                os.write(to_parent, b".")
                os.read(in_child, 1)
                block_on(store.put(shelf, [MemoryRecord("child, after its parent closed", "")]))
            finally:
                os._exit(0)
        os.close(to_parent)
        os.read(in_parent, 1)
        await store.put(shelf, [MemoryRecord("parent", "")])
        store.close()
        os.write(to_child, b".")
        os.wait()
        say(len(await open_memory_store(location).recent(shelf, None)))
    """
    if isinstance(pair[0], InMemoryMemoryStore):
        pytest.skip("Each process has its own.")
    for store in pair:  # or SQLite would know that the parent's connection isn't the last
        store.close()
    async with child(forks, pair[0].location) as worker:
        assert await worker.said() == 4


async def test_a_vector_search_is_wide_enough_to_find_the_true_neighbours(pair):
    """Random vectors are the hardest kind for a graph: a walk of the default width misses many."""
    store, shelf = pair[0], Shelf("wide", ANN)
    vectors = numpy.random.default_rng(1).normal(size=(2560, 192))
    vectors /= numpy.linalg.norm(vectors, axis=1, keepdims=True)
    queries, stored = vectors[:60], vectors[60:]
    await store.put(
        shelf, [MemoryRecord(str(n), "", embedder="e", vector=v) for n, v in enumerate(stored.tolist())]
    )
    if store.location.startswith("postgresql"):
        import psycopg

        with psycopg.connect(store.location) as raw:
            raw.execute("ANALYZE")  # so that the planner takes the index
    found = 0
    for query in queries:
        nearest = {str(n) for n in numpy.argsort(stored @ query)[-5:]}
        found += len(
            nearest & {m.record.id for m in await store.search_vector(shelf, "e", query.tolist(), 10)}
        )
    assert found >= 297  # of 300
