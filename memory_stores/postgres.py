"""Memories in PostgreSQL: its full-text index for words, and pgvector's HNSW for vectors."""

from __future__ import annotations

import json
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from agentfootprint.memory.store import DERIVED, Match, MemoryRecord, Shelf, digest
from agentfootprint.memory.words import keywords, words
from agentfootprint.stores.forking import inherited, watch_forks
from footprint.errors import MissingExtra
from footprint.identity import Identity

from .blocking import TIMEOUT_SECONDS, BlockingMemoryStore, origin_of, owned_by

try:
    import psycopg
    from psycopg_pool import ConnectionPool
except ImportError as error:
    raise MissingExtra("The PostgreSQL memory store", "postgres") from error

_MAX_INDEXED_DIMENSIONS = 4000  # pgvector's limit; longer vectors are searched exactly
_MAX_INDEXED_CHARACTERS = 250_000  # a tsvector holds 1 MB
# The widest walk that pgvector allows. The outer query sorts, and a strict order would drop late finds.
_WIDE_SEARCH = "SET LOCAL hnsw.ef_search = 1000; SET LOCAL hnsw.iterative_scan = relaxed_order"

_RECORDS = """
CREATE TABLE memory_records (
    shelf text, id text, created double precision NOT NULL,
    owner_tenant text, owner_user text, owner_conversation text, run_id text,
    body text NOT NULL, tags text[] NOT NULL, words tsvector NOT NULL, PRIMARY KEY (shelf, id));
CREATE INDEX ON memory_records (shelf, created);
CREATE INDEX ON memory_records (owner_tenant, owner_user, owner_conversation);
CREATE INDEX ON memory_records (run_id);
CREATE INDEX ON memory_records USING gin (tags);
CREATE INDEX ON memory_records USING gin (words);
"""
# Made on the first use of a vector, so that lexical search needs no extension.
_VECTORS = """
CREATE EXTENSION IF NOT EXISTS vector;
CREATE TABLE memory_vectors (
    shelf text, id text, embedder text NOT NULL, size integer NOT NULL, embedding halfvec NOT NULL,
    PRIMARY KEY (shelf, id), FOREIGN KEY (shelf, id) REFERENCES memory_records ON DELETE CASCADE);
"""
# ts_rank doesn't know how rare a word is, so each word is ranked alone and weighted by its rarity.
_SEARCH = """
WITH terms AS (
    SELECT quote_literal(term)::tsquery AS term
    FROM unnest(tsvector_to_array(to_tsvector('english', %(words)s))) term
), hits AS (
    SELECT id, ts_rank(words, term, 1) AS weight, count(*) OVER (PARTITION BY term::text) AS found
    FROM terms, LATERAL (
        SELECT id, words FROM memory_records WHERE shelf = %(shelf)s AND words @@ term OFFSET 0
    ) having_term
), best AS (
    SELECT id, sum(weight * ln(
        ((SELECT count(*) FROM memory_records WHERE shelf = %(shelf)s) + 1)::float / (found + 0.5)::float
    )) AS score
    FROM hits GROUP BY id ORDER BY score DESC LIMIT %(limit)s
)
SELECT body, score FROM best JOIN memory_records USING (id) WHERE shelf = %(shelf)s ORDER BY score DESC
"""


class PostgresMemoryStore(BlockingMemoryStore):
    """Makes its tables when first used. Vectors need pgvector 0.8 or later."""

    driver_errors = (psycopg.Error, OSError)

    def __init__(self, location: str, *, connections: int = 4) -> None:
        super().__init__(location)
        self._connections, self._lock = connections, threading.Lock()
        self._pool: ConnectionPool[Any] | None = None
        self._made: set[str] = set()
        watch_forks(self)

    def close(self) -> None:
        with self._lock:
            if self._pool:
                self._close_pool()
            self._pool = None

    def before_fork(self) -> None:
        self._lock.acquire()

    def after_fork(self, in_child: bool) -> None:
        if in_child and self._pool:
            inherited.append(self._pool)
            self._close_pool.detach()
            self._pool = None
        self._lock.release()

    def _opened(self) -> ConnectionPool[Any]:
        with self._lock:
            if self._pool is None:
                self._pool = ConnectionPool(
                    self.location,
                    min_size=0,
                    max_size=self._connections,
                    open=True,
                    timeout=TIMEOUT_SECONDS,
                    reconnect_timeout=TIMEOUT_SECONDS,
                    check=ConnectionPool.check_connection,
                    # Shelves differ too much in size for one prepared plan to suit them all.
                    kwargs={"connect_timeout": TIMEOUT_SECONDS, "prepare_threshold": None},
                )
                self._close_pool = weakref.finalize(self, self._pool.close, 1)
            return self._pool

    def _make(self, relation: str, statements: str) -> None:
        """On a connection of its own, whose error says what is wrong; the pool's only says that it waited."""
        if relation not in self._made:
            with psycopg.connect(self.location, connect_timeout=TIMEOUT_SECONDS) as db:
                db.execute("SELECT pg_advisory_xact_lock(hashtext('agentfootprint memory'))")
                if db.execute("SELECT to_regclass(%s)", [relation]).fetchall() == [(None,)]:
                    db.execute(statements)
            self._made.add(relation)

    @contextmanager
    def _transaction(self, *vector_sizes: int) -> Iterator[psycopg.Connection[Any]]:
        self._make("memory_records", _RECORDS)
        for size in vector_sizes:
            self._make("memory_vectors", _VECTORS)
            if size <= _MAX_INDEXED_DIMENSIONS:
                self._make(
                    f"memory_vectors_{size}",
                    f"CREATE INDEX memory_vectors_{size} ON memory_vectors"
                    f" USING hnsw ((embedding::halfvec({size})) halfvec_ip_ops) WHERE size = {size}",
                )
        with self._opened().connection() as db:
            yield db

    def _put(self, shelf: Shelf, records: Sequence[MemoryRecord]) -> None:
        key = shelf.key
        vectors = [
            (key, digest(r.id), r.embedder, len(r.vector), _literal(r.vector))
            for r in records
            if r.vector is not None
        ]
        with self._transaction(*{row[3] for row in vectors}) as db:
            _remove(db, shelf, [record.id for record in records])
            db.cursor().executemany(
                "INSERT INTO memory_records"
                " VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s, to_tsvector('english', %s))",
                [
                    (
                        key,
                        digest(r.id),
                        r.created,
                        *origin_of(r),
                        r.dumps(),
                        [*map(digest, r.tags)],
                        _indexed(r),
                    )
                    for r in records
                ],
            )
            if vectors:
                db.cursor().executemany("INSERT INTO memory_vectors VALUES (%s, %s, %s, %s, %s)", vectors)

    def _select(self, clauses: str, *values: object) -> list[MemoryRecord]:
        with self._transaction() as db:
            rows = db.execute(f"SELECT body FROM memory_records WHERE {clauses}", values)
            return [MemoryRecord.loads(body) for (body,) in rows]

    def _get(self, shelf: Shelf, ids: Sequence[str]) -> list[MemoryRecord]:
        return self._select("shelf = %s AND id = ANY(%s)", shelf.key, [*map(digest, ids)])

    def _recent(self, shelf: Shelf, limit: int | None, tag: str | None) -> list[MemoryRecord]:
        if tag is None:
            return self._select("shelf = %s ORDER BY created DESC LIMIT %s", shelf.key, limit)
        # "+ 0" keeps the planner from walking the whole shelf by time in search of a rare tag.
        tagged = "shelf = %s AND tags @> %s::text[] ORDER BY created + 0 DESC LIMIT %s"
        return self._select(tagged, shelf.key, [digest(tag)], limit)

    def _search_text(self, shelf: Shelf, text: str, limit: int) -> list[Match]:
        with self._transaction() as db:
            rows = db.execute(
                _SEARCH, {"words": " ".join(keywords(text)), "shelf": shelf.key, "limit": limit}
            )
            return [Match(MemoryRecord.loads(body), score) for body, score in rows]

    def _search_vector(self, shelf: Shelf, embedder: str, vector: Sequence[float], limit: int) -> list[Match]:
        size = len(vector)
        with self._transaction(size) as db:
            db.execute(_WIDE_SEARCH)
            # All shelves share one graph, whose walk can give up before it finds a small shelf's rows.
            # The second form doesn't match the index, so it compares that shelf's rows exactly.
            for column in (f"embedding::halfvec({size})", "embedding::vector"):
                rows = db.execute(
                    "SELECT body, -distance FROM memory_records"
                    f" JOIN (SELECT shelf, id, {column} <#> %s AS distance"
                    f" FROM memory_vectors WHERE shelf = %s AND embedder = %s AND size = {size}"
                    " ORDER BY distance LIMIT %s) nearest USING (shelf, id) ORDER BY distance",
                    [_literal(vector), shelf.key, embedder, limit],
                ).fetchall()
                if len(rows) == limit:
                    break
            return [Match(MemoryRecord.loads(body), score) for body, score in rows]

    def _delete(self, shelf: Shelf, ids: Sequence[str]) -> None:
        with self._transaction() as db:
            _remove(db, shelf, ids)

    def _forget(self, within: Identity, run_id: str | None) -> int:
        owned, values = owned_by(within, run_id, "%s")
        with self._transaction() as db:
            gone = db.execute(f"DELETE FROM memory_records WHERE {owned} RETURNING shelf", values).fetchall()
            derived = db.execute(
                "DELETE FROM memory_records WHERE shelf = ANY(%s) AND tags @> %s::text[]",
                [list({shelf for (shelf,) in gone}), [digest(DERIVED)]],
            )
            return len(gone) + derived.rowcount


def _remove(db: psycopg.Connection[Any], shelf: Shelf, ids: Sequence[str]) -> None:
    db.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [shelf.key])  # a shelf's writers take turns
    db.execute(
        "DELETE FROM memory_records WHERE shelf = %s AND id = ANY(%s)", [shelf.key, [*map(digest, ids)]]
    )


def _indexed(record: MemoryRecord) -> str:
    return " ".join(words(record.text))[:_MAX_INDEXED_CHARACTERS]


def _literal(vector: Sequence[float]) -> str:
    return json.dumps([float(value) for value in vector])
