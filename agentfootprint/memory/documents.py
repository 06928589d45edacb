"""Texts and folders, indexed so that an agent can quote and cite them."""

from __future__ import annotations

import codecs
import hashlib
import os
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal

from footprint.blocking import block_on
from footprint.errors import InvalidUsage
from footprint.identity import NOBODY, Identity
from footprint.threads import off_loop

from .collection import MIN_SIMILARITY, Collection, SearchMode, check_similarity
from .embedders import Embedder, embedder_for
from .events import logger
from .extras import load
from .files import FORMATS, check_size, files_under, read_file
from .passages import Format, Passage, UnreadableDocument, split
from .scopes import SCOPES, Sharing, shared_by
from .store import MemoryRecord, MemoryStoreLike, Shelf, digest, open_memory_store


@dataclass
class IndexReport:
    """Sources, by what became of them."""

    indexed: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """Each with the reason. What was indexed from it before stays."""


class Documents:
    """A searchable set of documents. With a `scope`, each tenant, user or conversation has its own."""

    def __init__(
        self,
        store: MemoryStoreLike = "memory://",
        *,
        embedder: Embedder | str | None = None,
        name: str = "documents",
        scope: Sharing | Literal["everyone"] = "everyone",
        passage_size: int = 1000,
        min_similarity: float = MIN_SIMILARITY,
        reembed: bool = False,
    ) -> None:
        if scope not in (*SCOPES, "everyone"):
            raise InvalidUsage(f"scope is everyone, {', '.join(SCOPES)}; not {scope!r}.")
        if not isinstance(passage_size, int) or passage_size < 50:
            raise InvalidUsage(f"passage_size is a number of characters, 50 or more; not {passage_size!r}.")
        check_similarity(min_similarity)
        self.store, self.name = open_memory_store(store), name
        self._embedder, self._scope = embedder_for(embedder), scope
        self._size, self._min_similarity, self._reembed = passage_size, min_similarity, reembed

    async def add(
        self, text: str, *, source: str | None = None, format: Format = "text", identity: Identity = NOBODY
    ) -> str:
        """Index `text`, in place of whatever `source` held before. Returns the source, to cite or remove."""
        if not isinstance(text, str) or format not in ("text", "markdown", "html"):
            raise InvalidUsage("add() takes a string of text, markdown or html. For files, use index().")
        source = source or f"text-{digest(text)[:12]}"
        shelves = self._writable(identity)
        try:
            check_size(len(text))
            await shelves.update(source, await shelves.entry(source), text, format, self._size)
        except UnreadableDocument as error:
            raise UnreadableDocument(f"{source} can't be indexed: {error}.") from error
        return source

    async def index(
        self,
        path: str | os.PathLike[str],
        *,
        source: str | None = None,
        identity: Identity = NOBODY,
        encoding: str = "utf-8-sig",
        progress: bool | None = None,
    ) -> IndexReport:
        """Bring the index up to date with a file or folder, which is cited by its name or as `source`.

        The progress bar shows on a terminal, unless `progress` says otherwise.
        """
        root = Path(path).expanduser().resolve()
        if not root.exists():
            raise InvalidUsage(f"There is no file or folder at {root}. To index a string, use add().")
        try:
            codecs.lookup(encoding)
        except LookupError:
            raise InvalidUsage(f"Unknown encoding {encoding!r}.") from None
        shelves, name, report = self._writable(identity), source or root.name, IndexReport()
        known = {entry.id: entry for entry in await self.store.recent(shelves.sources, None, f"root {name}")}
        for other in {entry.data["root"] for entry in known.values()} - {str(root)}:
            if source is None and os.path.exists(other):
                raise InvalidUsage(
                    f"{name!r} was indexed from {other}. Pass source={name!r} to replace it with {root}, "
                    "or another source= to keep both."
                )
        files: list[Path] = await off_loop(lambda: sorted(files_under(root))) if root.is_dir() else [root]
        hidden = None if progress is None else not progress
        for file in load("tqdm", "rag").tqdm(files, desc=f"Indexing {name}", unit="file", disable=hidden):
            cited = name if file == root else f"{name}/{file.relative_to(root).as_posix()}"
            entry = known.pop(cited, None) or await shelves.entry(cited)
            try:
                content, format = await off_loop(read_file, file)
                changed = await shelves.update(
                    cited, entry, content, format, self._size, encoding, (name, root)
                )
            except UnreadableDocument as error:
                if file == root:
                    raise UnreadableDocument(f"{file} can't be indexed: {error}.") from error
                report.skipped[cited] = str(error)
                if file.suffix.lower() in FORMATS:
                    logger.warning("Skipped %s: %s.", file, error)
            else:
                (report.indexed if changed else report.unchanged).append(cited)
        for entry in known.values():
            await shelves.remove(entry)
        report.removed = sorted(known)
        return report

    async def remove(self, source: str, *, identity: Identity = NOBODY) -> None:
        """Remove a text, a file, or a whole folder, by the name that it is cited under."""
        shelves = self._writable(identity)
        folder = source.rstrip("/")
        entries = await self.store.get(shelves.sources, [source])
        for root in accumulate(folder.split("/"), "{}/{}".format):  # it may lie inside what was indexed
            indexed = await self.store.recent(shelves.sources, None, f"root {root}")
            entries += [entry for entry in indexed if entry.id.startswith(f"{folder}/")]
        for entry in entries:
            await shelves.remove(entry)

    async def search(
        self, query: str, k: int = 5, *, mode: SearchMode = "hybrid", identity: Identity = NOBODY
    ) -> list[Passage]:
        check_count(k)
        if (shelves := self._shelves(identity)) is None:
            return []
        matches = await shelves.passages.search(query, k, mode)
        return [_passage(match.record, match.score) for match in matches]

    def index_sync(self, path: str | os.PathLike[str], **options: Any) -> IndexReport:
        return block_on(self.index(path, **options))

    def _shelves(self, identity: Identity) -> _Shelves | None:
        owner = NOBODY if self._scope == "everyone" else shared_by(identity, self._scope)
        if owner is None:
            return None
        shelf = Shelf(f"passages/{self.name}", owner)
        passages = Collection(self.store, shelf, self._embedder, self._reembed, self._min_similarity)
        return _Shelves(passages, Shelf(f"sources/{self.name}", owner))

    def _writable(self, identity: Identity) -> _Shelves:
        if self._scope == "everyone" and identity != NOBODY:
            raise InvalidUsage('Everyone can search these documents. To keep them apart, set scope="tenant".')
        if (shelves := self._shelves(identity)) is None:
            raise InvalidUsage(
                f"These documents belong to a {self._scope}, so pass an identity= that has one."
            )
        return shelves


@dataclass(frozen=True)
class _Shelves:
    """The passages, and an entry for each source that lists its passages."""

    passages: Collection
    sources: Shelf

    async def entry(self, source: str) -> MemoryRecord | None:
        return next(iter(await self.passages.store.get(self.sources, [source])), None)

    async def update(
        self,
        source: str,
        entry: MemoryRecord | None,
        content: str | bytes,
        format: Format,
        size: int,
        encoding: str = "utf-8-sig",
        root: tuple[str, Path] | None = None,
    ) -> bool:
        store, shelf, owner = self.passages.store, self.passages.shelf, self.sources.identity
        raw = content if isinstance(content, bytes) else content.encode(errors="replace")
        version = digest(hashlib.sha256(raw).hexdigest(), format, size, encoding)
        place, tags = ({"root": str(root[1])}, (f"root {root[0]}",)) if root else ({}, ())

        async def note(version: str | None, ids: list[str]) -> None:
            data = {"version": version, "passages": ids, **place}
            await store.put(self.sources, [MemoryRecord(source, "", data, tags, owner)])

        if entry and entry.data["version"] == version:
            if root and entry.data.get("root") != place["root"]:
                await note(version, entry.data["passages"])
            return False
        passages: list[Passage] = await off_loop(split, content, format, size, encoding)
        wanted = {record.id: record for record in (_record(passage, source, owner) for passage in passages)}
        before = set(entry.data["passages"] if entry else ())
        # Listed before they are written, so that whatever an interruption leaves behind can be found.
        await note(None, list(before | wanted.keys()))
        kept = {record.id for record in await store.get(shelf, list(before & wanted.keys()))}
        await self.passages.add([record for id, record in wanted.items() if id not in kept])
        await store.delete(shelf, list(before - wanted.keys()))
        await note(version, list(wanted))
        return True

    async def remove(self, entry: MemoryRecord) -> None:
        await self.passages.store.delete(self.passages.shelf, entry.data["passages"])
        await self.passages.store.delete(self.sources, [entry.id])


def check_count(k: object) -> None:
    if type(k) is not int or k < 1:
        raise InvalidUsage(f"k={k!r} must be a count above zero.")


def _record(passage: Passage, source: str, owner: Identity) -> MemoryRecord:
    text = f"{passage.section}\n{passage.text}"  # headings say what a passage is about, so they are searched
    return MemoryRecord(
        digest(source, passage.page, text), text, {"source": source, "page": passage.page}, (), owner
    )


def _passage(record: MemoryRecord, score: float) -> Passage:
    section, _, text = record.text.partition("\n")
    return Passage(text, record.data["source"], section, record.data["page"], score)
