"""Memories in Amazon Bedrock AgentCore.

A tenant is an actor, a shelf is a session, and a record is an event. Its text is also a memory record, in a
namespace named for its shelf and id, which AgentCore embeds and retrieves.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qs

from agentfootprint.memory.store import DERIVED, Match, MemoryRecord, Shelf, digest
from agentfootprint.models.clients import LazyClient
from footprint.errors import InvalidUsage, MissingExtra, StoreError
from footprint.identity import Identity

from .blocking import TIMEOUT_SECONDS, BlockingMemoryStore

try:
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError
except ImportError as error:
    raise MissingExtra("The AgentCore memory store", "bedrock") from error

# The service's limits.
_PAGE = 100
_TEXT_CHARACTERS = 16_000
_QUERY_CHARACTERS = 10_000
_TAGS = 12  # of 15 metadata keys

_MORE_TAGS = "more-tags"


@dataclass(frozen=True)
class _Event:
    session: dict[str, str]
    id: str
    record: MemoryRecord


class AgentCoreMemoryStore(BlockingMemoryStore):
    """`location` is a memory's id or ARN, or `agentcore://<id>?region=<region>`. It takes no embedder."""

    driver_errors = (BotoCoreError, ClientError)

    def __init__(self, location: str, *, client: Any = None) -> None:
        super().__init__(location)
        self._memory_id, _, options = location.split("://")[-1].partition("?")
        self._region = parse_qs(options).get("region", [None])[0]
        self._client = LazyClient(client)

    def close(self) -> None:
        self._client.close()

    def _connect(self) -> Any:
        config = Config(connect_timeout=TIMEOUT_SECONDS, read_timeout=TIMEOUT_SECONDS)
        return boto3.Session().client("bedrock-agentcore", self._region, config=config)

    def _send(self, operation: str, **request: Any) -> Any:
        answer = getattr(self._client.get(self._connect), operation)(memoryId=self._memory_id, **request)
        if failed := [each for each in answer.get("failedRecords", ()) if each.get("errorCode") != 404]:
            raise StoreError(f"AgentCore refused {operation}: {failed[0].get('errorMessage')}")
        return answer

    def _pages(self, operation: str, field: str, **request: Any) -> Iterator[Any]:
        while True:
            try:
                page = self._send(operation, maxResults=_PAGE, **request)
            except ClientError as error:
                # An actor or a session exists only once it has an event. A missing memory is still an error.
                if error.response["Error"]["Code"] != "ResourceNotFoundException" or "actorId" not in request:
                    raise
                self._send("list_actors", maxResults=1)
                return
            yield from page[field]
            if not page.get("nextToken"):
                return
            request["nextToken"] = page["nextToken"]

    def _events(self, session: dict[str, str], having: str | None = None) -> list[_Event]:
        """Oldest first. `having` is a metadata key."""
        condition = {"eventMetadata": [{"left": {"metadataKey": having}, "operator": "EXISTS"}]}
        request = {**session, "includePayloads": True, **({"filter": condition} if having else {})}
        events = [
            _Event(session, event["eventId"], MemoryRecord.loads(event["payload"][0]["blob"]))
            for event in self._pages("list_events", "events", **request)
            if having is None or having in event["metadata"]  # emulators ignore the filter
        ]
        return sorted(events, key=lambda event: event.record.created)

    def _with_id(self, shelf: Shelf, id_digest: str) -> list[_Event]:
        return self._events(_session(shelf), f"id-{id_digest}")

    def _tagged(self, session: dict[str, str], tag: str) -> list[_Event]:
        events = self._events(session, f"tag-{digest(tag)}") + self._events(session, _MORE_TAGS)
        return list({event.id: event for event in events if tag in event.record.tags}.values())

    def _unindex(self, session: dict[str, str], id: str) -> None:
        namespace = _namespace(session, digest(id))
        for indexed in list(self._pages("list_memory_records", "memoryRecordSummaries", namespace=namespace)):
            self._send("batch_delete_memory_records", records=[{"memoryRecordId": indexed["memoryRecordId"]}])

    def _remove(self, events: Sequence[_Event]) -> None:
        for event in events:  # the event goes last, since only it leads to the rest
            if event.record.text.strip():
                self._unindex(event.session, event.record.id)
            missing = self._client.get(self._connect).exceptions.ResourceNotFoundException
            with suppress(missing):  # another writer was first
                self._send("delete_event", **event.session, eventId=event.id)

    def _put(self, shelf: Shelf, records: Sequence[MemoryRecord]) -> None:
        if any(record.vector is not None for record in records):
            raise _no_vectors()
        session = _session(shelf)
        for record in records:
            id, now = digest(record.id), datetime.now(UTC)
            replaced = self._with_id(shelf, id)
            keys = [
                f"id-{id}",
                f"run-{digest(record.run_id)}",
                *(f"tag-{digest(t)}" for t in record.tags[:_TAGS]),
            ]
            if len(record.tags) > _TAGS:
                keys.append(_MORE_TAGS)
            self._send(
                "create_event",
                **session,
                eventTimestamp=now,
                payload=[{"blob": record.dumps()}],
                metadata={key: {"stringValue": "1"} for key in keys},
                extractionMode="SKIP",
            )
            self._remove(replaced)
            if text := record.text.strip()[:_TEXT_CHARACTERS]:
                indexed = {"requestIdentifier": id, "namespaces": [_namespace(session, id)], "timestamp": now}
                self._send("batch_create_memory_records", records=[{**indexed, "content": {"text": text}}])

    def _get(self, shelf: Shelf, ids: Sequence[str]) -> list[MemoryRecord]:
        return [event.record for id in ids for event in self._with_id(shelf, digest(id))[-1:]]

    def _recent(self, shelf: Shelf, limit: int | None, tag: str | None) -> list[MemoryRecord]:
        # The service promises no order, so every page is read.
        events = self._events(_session(shelf)) if tag is None else self._tagged(_session(shelf), tag)
        latest = {event.record.id: event.record for event in events}
        return sorted(latest.values(), key=lambda record: -record.created)[:limit]

    def _search_text(self, shelf: Shelf, text: str, limit: int) -> list[Match]:
        if not (text := text.strip()[:_QUERY_CHARACTERS]):
            return []
        hits = self._pages(
            "retrieve_memory_records",
            "memoryRecordSummaries",
            namespacePath=_namespace(_session(shelf)),
            searchCriteria={"searchQuery": text, "topK": min(limit, _PAGE)},
        )
        scores = {hit["namespaces"][0].rstrip("/").rpartition("/")[2]: hit.get("score", 0.0) for hit in hits}
        best = sorted(scores.items(), key=lambda item: -item[1])
        return [Match(event.record, score) for id, score in best for event in self._with_id(shelf, id)[-1:]]

    def _search_vector(self, shelf: Shelf, embedder: str, vector: Sequence[float], limit: int) -> list[Match]:
        raise _no_vectors()

    def _delete(self, shelf: Shelf, ids: Sequence[str]) -> None:
        self._remove([event for id in ids for event in self._with_id(shelf, digest(id))])

    def _forget(self, within: Identity, run_id: str | None) -> int:
        actor, count = digest(within.tenant), 0
        for summary in list(self._pages("list_sessions", "sessionSummaries", actorId=actor)):
            session = {"actorId": actor, "sessionId": summary["sessionId"]}
            events = self._events(session, None if run_id is None else f"run-{digest(run_id)}")
            if owned := [event for event in events if within.reaches(event.record.owner)]:
                doomed = {event.id: event for event in self._tagged(session, DERIVED) + owned}
                self._remove(list(doomed.values()))
                count += len(doomed)
        return count


def _session(shelf: Shelf) -> dict[str, str]:
    return {"actorId": digest(shelf.identity.tenant), "sessionId": shelf.key}


def _namespace(session: dict[str, str], *rest: str) -> str:
    return "/".join(["", "agentfootprint", session["sessionId"], *rest, ""])


def _no_vectors() -> InvalidUsage:
    return InvalidUsage("AgentCore embeds and retrieves text itself, so leave out embedder= with this store.")
