"""A forked child never speaks on its parent's connection, where each could read the other's reply."""

import pytest

from tests.memory.services import serving
from tests.stores.children import child
from tests.support.standins import Converse

FORKS = """
    from agentfootprint import Message, Request
    from agentfootprint.memory import OllamaEmbedder, Shelf, open_memory_store
    from agentfootprint.providers import Bedrock
    from footprint.blocking import block_on

    made = {}
    await made.{}
    if not os.fork():
        try:
            block_on(made.{})
        finally:
            os._exit(0)
    os.wait()
    await made.{}
    say("done")
"""


async def use_around_a_fork(make, use):
    async with child(FORKS.format(make, use, use, use), "") as worker:
        assert await worker.said() == "done"


async def test_bedrock_connects_again_in_a_child(serve):
    service = serve(Converse(["One.", "Two.", "Three."]))
    await use_around_a_fork("Bedrock('nova')", "complete(Request(messages=[Message('user', 'Hi')]))")
    before, in_child, after = (request.connection for request in service.requests)
    assert before == after != in_child


@pytest.mark.parametrize(
    ("make", "use"),
    [
        ("OllamaEmbedder()", "embed(['text'])"),
        ("open_memory_store('agentcore://memories-0123456789?region=us-east-1')", "recent(Shelf('s'), 1)"),
    ],
)
async def test_an_embedder_or_a_store_connects_again_in_a_child(make, use, monkeypatch):
    with serving(lambda _: (200, {"embeddings": [[1.0]], "events": []})) as (url, requests):
        for name in ("OLLAMA_HOST", "AWS_ENDPOINT_URL"):
            monkeypatch.setenv(name, url)
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.setenv(name, "dummy")
        await use_around_a_fork(make, use)
    before, in_child, after = (request.port for request in requests)
    assert before == after != in_child
