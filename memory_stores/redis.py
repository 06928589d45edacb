"""Memories in Redis: a sorted set for each word, and a vector set (Redis 8) for each embedder."""

from __future__ import annotations

import json
import math
import struct
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from agentfootprint.memory.store import DERIVED, Match, MemoryRecord, Shelf, digest
from agentfootprint.memory.words import keywords, words
from agentfootprint.stores.location import split_setting, without_password
from footprint.errors import InvalidUsage, MissingExtra
from footprint.identity import Identity

from .blocking import TIMEOUT_SECONDS, BlockingMemoryStore

try:
    import redis
    import snowballstemmer  # type: ignore[import-untyped]
    from redis.backoff import NoBackoff
    from redis.retry import Retry
except ImportError as error:
    raise MissingExtra("The Redis memory store", "redis") from error

_BATCH = 200
_SEARCH_WIDTH = 1000  # with Redis's default, a walk of a large graph often misses the nearest vector
_TYPICAL_WORDS = 60  # stands in for BM25's mean length, since a word's weight is fixed when it is written

# A record's address is "<shelf>:<id>". Its hash lists the sets that hold it, so that removal misses none.
_REMOVE = """
local function remove(key)
    local address, sets, vectors = unpack(redis.call('HMGET', key, 'address', 'sets', 'vectors'))
    if not address then return 0 end
    for _, set in ipairs(cjson.decode(sets)) do redis.call('ZREM', set, address) end
    if vectors ~= '' then redis.call('VREM', vectors, address) end
    return redis.call('DEL', key)
end
"""
_DELETE = f"""{_REMOVE}
local count = 0
for _, key in ipairs(KEYS) do count = count + remove(key) end
return count
"""
_PUT = f"""{_REMOVE}
local address, body, sets, scores, vectors, vector = unpack(ARGV)
if vectors ~= '' then redis.call('VCARD', vectors) end -- fails before any write if there are no vector sets
remove(KEYS[1])
if vectors ~= '' then redis.call('VADD', vectors, 'FP32', vector, address) end
redis.call('HSET', KEYS[1], 'address', address, 'body', body, 'sets', sets, 'vectors', vectors)
scores = cjson.decode(scores)
for i, set in ipairs(cjson.decode(sets)) do redis.call('ZADD', set, scores[i], address) end
"""


@lru_cache(maxsize=50_000)
def _stem(word: str) -> str:
    return str(snowballstemmer.stemmer("english").stemWord(word))  # a stemmer can't be shared by threads


def _packed(vector: Sequence[float]) -> bytes:
    return struct.pack(f"<{len(vector)}f", *vector)


class RedisMemoryStore(BlockingMemoryStore):
    """The URL's parameter `prefix` starts every key. Needs no search module; not for Redis Cluster."""

    driver_errors = (redis.RedisError, OSError)

    def __init__(self, location: str) -> None:
        super().__init__(location)
        url, prefix = split_setting(self.location, "prefix")
        self._prefix = f"{prefix or 'agentfootprint'}:memory"
        try:
            self._redis: Any = redis.Redis.from_url(
                url,
                protocol=2,
                socket_timeout=TIMEOUT_SECONDS,
                socket_connect_timeout=TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 1),  # once, for a connection that a restart left stale
            )
        except ValueError as error:
            raise InvalidUsage(f"The Redis URL is malformed: {without_password(str(error), url)}") from None
        self._put_one = self._redis.register_script(_PUT)
        self._delete_many = self._redis.register_script(_DELETE)

    def close(self) -> None:
        self._redis.close()

    def _key(self, *parts: str) -> str:
        return ":".join([self._prefix, *parts])

    def _owner_key(self, who: Identity, run_id: str | None) -> str:
        return self._key("owner", digest(who.tenant, who.user, who.conversation, run_id))

    def _sets_of(self, shelf: str, record: MemoryRecord) -> dict[str, float]:
        owner = record.owner
        reaching = {Identity(owner.tenant), Identity(owner.tenant, owner.user), owner}
        by_time = [
            self._key(shelf, "all"),
            *(self._key(shelf, "tag", digest(tag)) for tag in record.tags),
            *(
                self._owner_key(who, run)
                for who in reaching
                if who.reaches(owner)
                for run in (None, record.run_id)
            ),
        ]
        counts = Counter(map(_stem, words(record.text)))
        damping = 1.2 * (0.25 + 0.75 * counts.total() / _TYPICAL_WORDS)
        weights = {self._key(shelf, "word", word): n / (n + damping) for word, n in counts.items()}
        return dict.fromkeys(by_time, record.created) | weights

    def _put(self, shelf: Shelf, records: Sequence[MemoryRecord]) -> None:
        key = shelf.key
        for start in range(0, len(records), _BATCH):
            batch = self._redis.pipeline(transaction=False)
            for record in records[start : start + _BATCH]:
                address, sets = f"{key}:{digest(record.id)}", self._sets_of(key, record)
                values: list[str | bytes] = [address, record.dumps(), json.dumps(list(sets))]
                values.append(json.dumps([repr(score) for score in sets.values()]))
                if record.vector is None:
                    values += ["", ""]
                else:
                    values += [self._vectors_key(key, record.embedder, record.vector), _packed(record.vector)]
                self._put_one([self._key(address)], values, batch)
            batch.execute()

    def _vectors_key(self, shelf: str, embedder: str, vector: Sequence[float]) -> str:
        return self._key(shelf, "vectors", digest(embedder, len(vector)))

    def _load(self, scores: dict[bytes, float]) -> list[Match]:
        batch = self._redis.pipeline(transaction=False)
        for address in scores:
            batch.hget(self._key(address.decode()), "body")
        found = zip(batch.execute(), scores.values(), strict=True)
        return [Match(MemoryRecord.loads(body), score) for body, score in found if body]

    def _records(self, addresses: Sequence[bytes]) -> list[MemoryRecord]:
        return [match.record for match in self._load(dict.fromkeys(addresses, 0.0))]

    def _get(self, shelf: Shelf, ids: Sequence[str]) -> list[MemoryRecord]:
        return self._records(_addresses(shelf, ids))

    def _recent(self, shelf: Shelf, limit: int | None, tag: str | None) -> list[MemoryRecord]:
        key = self._key(shelf.key, "all") if tag is None else self._key(shelf.key, "tag", digest(tag))
        return self._records(self._redis.zrevrange(key, 0, (limit or 0) - 1))

    def _search_text(self, shelf: Shelf, text: str, limit: int) -> list[Match]:
        key_of = partial(self._key, shelf.key)
        keys = list({key_of("word", _stem(word)) for word in keywords(text)})
        batch = self._redis.pipeline()
        for key in [key_of("all"), *keys]:
            batch.zcard(key)
        total, *counts = batch.execute()
        rarity = {key: math.log((total + 1) / (n + 0.5)) for key, n in zip(keys, counts, strict=True) if n}
        if not rarity:
            return []
        scratch = key_of("scratch")  # lives only inside this transaction
        batch.zunionstore(scratch, rarity).zrevrange(scratch, 0, limit - 1, withscores=True).unlink(scratch)
        return self._load(dict(batch.execute()[1]))

    def _search_vector(self, shelf: Shelf, embedder: str, vector: Sequence[float], limit: int) -> list[Match]:
        key = self._vectors_key(shelf.key, embedder, vector)
        options = "WITHSCORES", "COUNT", limit, "EF", max(limit, _SEARCH_WIDTH)
        found = self._redis.execute_command("vsim", key, "FP32", _packed(vector), *options)
        # Redis maps cosine similarity onto 0 to 1.
        return self._load(
            {address: 2 * float(s) - 1 for address, s in zip(found[::2], found[1::2], strict=True)}
        )

    def _remove(self, addresses: Sequence[bytes]) -> int:
        keys = [self._key(address.decode()) for address in addresses]
        return sum(self._delete_many(keys[start : start + _BATCH]) for start in range(0, len(keys), _BATCH))

    def _delete(self, shelf: Shelf, ids: Sequence[str]) -> None:
        self._remove(_addresses(shelf, ids))

    def _forget(self, within: Identity, run_id: str | None) -> int:
        owned = self._redis.zrange(self._owner_key(within, run_id), 0, -1)
        shelves = {address.decode().partition(":")[0] for address in owned}
        tagged = (self._redis.zrange(self._key(shelf, "tag", digest(DERIVED)), 0, -1) for shelf in shelves)
        # Derived records go first, so that a second try after a failure still finds their shelves.
        return self._remove([*(address for derived in tagged for address in derived), *owned])


def _addresses(shelf: Shelf, ids: Sequence[str]) -> list[bytes]:
    key = shelf.key
    return [f"{key}:{digest(id)}".encode() for id in ids]
