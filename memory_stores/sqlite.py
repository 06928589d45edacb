"""Memories in a SQLite file: FTS5 for words, and Faiss for vectors."""

from __future__ import annotations

import json
import os
import re
import sqlite3
import threading
import time
import weakref
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from agentfootprint.memory.store import DERIVED, Match, MemoryRecord, Shelf, digest
from agentfootprint.memory.words import keywords, words
from agentfootprint.stores.forking import watch_forks
from footprint.identity import Identity

from .blocking import TIMEOUT_SECONDS, BlockingMemoryStore, origin_of, owned_by
from .vector_index import VectorIndex

# A row's number is its shelf's number times SPAN, plus a count that never repeats. So a shelf is a range of
# rows in every table, which FTS5 can seek to, and a vector index catches up by reading past its last row.
_SPAN = 2**32
_CACHED_INDEXES = 64

_SCHEMA = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS memory_shelves (
    number INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL UNIQUE, written INTEGER NOT NULL DEFAULT 0);
CREATE TABLE IF NOT EXISTS memory_records (
    number INTEGER PRIMARY KEY, shelf INTEGER NOT NULL, id TEXT NOT NULL, created REAL NOT NULL,
    owner_tenant TEXT, owner_user TEXT, owner_conversation TEXT, run_id TEXT, body TEXT NOT NULL,
    UNIQUE (shelf, id));
CREATE INDEX IF NOT EXISTS memory_by_time ON memory_records (shelf, created);
CREATE INDEX IF NOT EXISTS memory_by_owner ON memory_records (owner_tenant, owner_user, owner_conversation);
CREATE INDEX IF NOT EXISTS memory_by_run ON memory_records (run_id, owner_tenant, owner_user);
CREATE TABLE IF NOT EXISTS memory_vectors (number INTEGER PRIMARY KEY, embedder TEXT, vector BLOB);
CREATE VIRTUAL TABLE IF NOT EXISTS memory_words USING fts5(words, tokenize='porter ascii');
CREATE VIRTUAL TABLE IF NOT EXISTS memory_tags USING fts5(tags, tokenize='ascii', detail=none, columnsize=0);
CREATE TRIGGER IF NOT EXISTS memory_unindex AFTER DELETE ON memory_records BEGIN
    DELETE FROM memory_vectors WHERE number = old.number;
    DELETE FROM memory_words WHERE rowid = old.number;
    DELETE FROM memory_tags WHERE rowid = old.number;
END;
COMMIT;
"""
# FTS5 keeps deleted words until it next merges its segments.
_DROP_DELETED_WORDS = "INSERT INTO memory_words (memory_words) VALUES ('optimize')"
_LISTED = "(SELECT value FROM json_each(?))"
_TAGGED = "(SELECT rowid FROM memory_tags WHERE memory_tags MATCH ? AND rowid BETWEEN ? AND ?)"


class SQLiteMemoryStore(BlockingMemoryStore):
    """`location` is a path or a `sqlite:///` URL. The file may be a run store's, and shared by processes."""

    driver_errors = (sqlite3.Error, OSError)

    def __init__(self, location: str | os.PathLike[str]) -> None:
        super().__init__(os.fspath(location))
        self.location = _path_of(self.location)
        self._lock = threading.Lock()
        self._db: sqlite3.Connection | None = None
        self._indexes: dict[tuple[int, str, int], VectorIndex] = {}
        watch_forks(self)

    def close(self) -> None:
        with self._lock:
            self._disconnect()
            self._indexes.clear()

    def before_fork(self) -> None:
        self._lock.acquire()
        if self.location != ":memory:":
            self._disconnect()

    def after_fork(self, in_child: bool) -> None:
        self._lock.release()

    def _disconnect(self) -> None:
        if self._db is not None:
            self._db.close()
        self._db = None

    def _connect(self) -> sqlite3.Connection:
        if not os.path.isdir(folder := os.path.dirname(self.location) or os.curdir):
            raise FileNotFoundError(f"create the folder {folder} first")
        db = sqlite3.connect(self.location, TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False)
        try:
            _use_write_ahead_log(db)
            if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'memory_unindex'").fetchall():
                db.executescript(_SCHEMA)
        except sqlite3.Error:
            db.close()
            raise
        weakref.finalize(self, db.close).atexit = False
        return db

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            self._db = self._db or self._connect()
            yield self._db

    @contextmanager
    def _transaction(self, mode: str = "DEFERRED") -> Iterator[sqlite3.Connection]:
        with self._connection() as db:
            db.execute(f"BEGIN {mode}")
            with db:
                yield db

    def _put(self, shelf: Shelf, records: Sequence[MemoryRecord]) -> None:
        with self._transaction("IMMEDIATE") as db:
            db.execute("INSERT OR IGNORE INTO memory_shelves (key) VALUES (?)", [shelf.key])
            number = _number_of(db, shelf)
            [[written]] = db.execute("SELECT written FROM memory_shelves WHERE number = ?", [number])
            db.execute(
                "UPDATE memory_shelves SET written = ? WHERE number = ?", [written + len(records), number]
            )
            _remove(db, number, [record.id for record in records])
            rows = list(enumerate(records, number * _SPAN + written))
            db.executemany(
                "INSERT INTO memory_records VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                ((row, number, digest(r.id), r.created, *origin_of(r), r.dumps()) for row, r in rows),
            )
            db.executemany(
                "INSERT INTO memory_words (rowid, words) VALUES (?, ?)",
                ((row, " ".join(words(r.text))) for row, r in rows),
            )
            db.executemany(
                "INSERT INTO memory_tags (rowid, tags) VALUES (?, ?)",
                ((row, " ".join(map(digest, r.tags))) for row, r in rows if r.tags),
            )
            db.executemany(
                "INSERT INTO memory_vectors VALUES (?, ?, ?)",
                (
                    (row, r.embedder, array("f", r.vector).tobytes())
                    for row, r in rows
                    if r.vector is not None
                ),
            )

    def _get(self, shelf: Shelf, ids: Sequence[str]) -> list[MemoryRecord]:
        with self._transaction() as db:
            query = f"SELECT body FROM memory_records WHERE shelf = ? AND id IN {_LISTED}"
            rows = db.execute(query, [_number_of(db, shelf), json.dumps([*map(digest, ids)])])
            return [MemoryRecord.loads(body) for (body,) in rows]

    def _recent(self, shelf: Shelf, limit: int | None, tag: str | None) -> list[MemoryRecord]:
        with self._transaction() as db:
            number = _number_of(db, shelf)
            where = "shelf = ?" if tag is None else f"number IN {_TAGGED}"
            values = [number] if tag is None else [digest(tag), *_rows_of(number)]
            query = (
                f"SELECT body FROM memory_records WHERE {where} ORDER BY created DESC, number DESC LIMIT ?"
            )
            return [MemoryRecord.loads(body) for (body,) in db.execute(query, [*values, limit or -1])]

    def _search_text(self, shelf: Shelf, text: str, limit: int) -> list[Match]:
        if not (any_word := " OR ".join(f'"{word}"' for word in keywords(text))):
            return []
        with self._transaction() as db:
            scores = db.execute(
                "SELECT rowid, -bm25(memory_words) AS score FROM memory_words"
                " WHERE memory_words MATCH ? AND rowid BETWEEN ? AND ?"
                " ORDER BY score DESC, rowid DESC LIMIT ?",
                [any_word, *_rows_of(_number_of(db, shelf)), limit],
            )
            return list(_matches(db, dict(scores)).values())

    def _search_vector(self, shelf: Shelf, embedder: str, vector: Sequence[float], limit: int) -> list[Match]:
        with self._transaction() as db:
            index = self._index(db, _number_of(db, shelf), embedder, len(vector))
            wanted = limit
            while True:  # rows that any process has deleted leave the index when a search meets them
                scores = index.nearest(vector, wanted)
                matches = _matches(db, scores)
                index.remove(scores.keys() - matches.keys())
                if len(matches) >= min(limit, len(scores)):
                    return list(matches.values())[:limit]
                wanted *= 4

    def _index(self, db: sqlite3.Connection, number: int, embedder: str, size: int) -> VectorIndex:
        key = number, embedder, size
        index = self._indexes.pop(key) if key in self._indexes else VectorIndex(size)
        self._indexes[key] = index
        if len(self._indexes) > _CACHED_INDEXES:
            del self._indexes[next(iter(self._indexes))]
        first, last = _rows_of(number)
        new = db.execute(
            "SELECT number, vector FROM memory_vectors"
            " WHERE number BETWEEN ? AND ? AND embedder = ? AND length(vector) = ? ORDER BY number",
            [max(first, index.last_row + 1), last, embedder, 4 * size],
        )
        while rows := new.fetchmany(4096):
            index.add(rows)
        return index

    def _delete(self, shelf: Shelf, ids: Sequence[str]) -> None:
        with self._transaction("IMMEDIATE") as db:
            _remove(db, _number_of(db, shelf), ids)

    def _forget(self, within: Identity, run_id: str | None) -> int:
        owned, values = owned_by(within, run_id, "?")
        with self._transaction("IMMEDIATE") as db:
            shelves = db.execute(
                f"SELECT DISTINCT shelf FROM memory_records WHERE {owned}", values
            ).fetchall()
            count = db.execute(f"DELETE FROM memory_records WHERE {owned}", values).rowcount
            for (number,) in shelves:
                derived = [digest(DERIVED), *_rows_of(number)]
                count += db.execute(f"DELETE FROM memory_records WHERE number IN {_TAGGED}", derived).rowcount
            if count and run_id is None:
                db.execute(_DROP_DELETED_WORDS)
                self._indexes.clear()
        return count

    async def scrub(self) -> None:
        """Rewrite the file and empty its write-ahead log, so that neither holds a byte of deleted data."""
        await self._call(self._scrub)

    def _scrub(self) -> None:
        with self._connection() as db:
            db.execute(_DROP_DELETED_WORDS)
            db.execute("VACUUM")
            if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise TimeoutError("another connection is reading deleted data in the write-ahead log")


def _path_of(location: str) -> str:
    location = re.sub("^sqlite:///?", "", location)
    return ":memory:" if location in ("", ":memory:") else os.path.abspath(os.path.expanduser(location))


def _use_write_ahead_log(db: sqlite3.Connection) -> None:
    """This switch ignores the busy timeout, so processes that open a new file together must take turns."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _number_of(db: sqlite3.Connection, shelf: Shelf) -> int:
    """0, which has no rows, for a shelf that was never written."""
    row = db.execute("SELECT number FROM memory_shelves WHERE key = ?", [shelf.key]).fetchone()
    return int(row[0]) if row else 0


def _rows_of(number: int) -> tuple[int, int]:
    return number * _SPAN, (number + 1) * _SPAN - 1


def _remove(db: sqlite3.Connection, number: int, ids: Sequence[str]) -> None:
    query = f"DELETE FROM memory_records WHERE shelf = ? AND id IN {_LISTED}"
    db.execute(query, [number, json.dumps([*map(digest, ids)])])


def _matches(db: sqlite3.Connection, scores: dict[int, float]) -> dict[int, Match]:
    query = f"SELECT number, body FROM memory_records WHERE number IN {_LISTED}"
    bodies = dict(db.execute(query, [json.dumps(list(scores))]))
    return {
        row: Match(MemoryRecord.loads(bodies[row]), score) for row, score in scores.items() if row in bodies
    }
