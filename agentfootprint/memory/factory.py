"""`Memory`: an injection that recalls, and a turn hook that writes."""

from __future__ import annotations

from typing import Any, Literal

from footprint import Identity, InvalidUsage, Scope, Store
from footprint.identity import check_id

from .. import keys
from ..builder import AgentBuilder
from ..context.context import Context
from ..context.injection import Injection
from ..middleware.hooks import AgentContext, Next, TurnContext
from .causal import Causal
from .collection import MIN_SIMILARITY, Collection, check_similarity
from .embedders import Embedder, embedder_for
from .events import MemoryRecalled, logger, surviving_outages
from .placement import Placement
from .reading import Reader, present
from .scopes import SCOPES, Sharing, shared_by
from .snapshot import Projection
from .store import MemoryRecord, MemoryStoreLike, Shelf
from .strategies import Strategy
from .turn import Turn, gist
from .types import Episodic, MemoryType, Narrative, Semantic
from .writing import Changes, Writer

_TYPES = {kind.name: kind for kind in (Episodic, Semantic, Narrative, Causal)}


class Memory:
    """Add it to an agent with `.memory(...)`. Agents share a memory if its store and `name` are the same."""

    def __init__(
        self,
        type: Literal["episodic", "semantic", "narrative", "causal"] | MemoryType,
        strategy: Strategy | None = None,
        *,
        store: MemoryStoreLike | Store | None = None,
        embedder: Embedder | str | None = None,
        scope: Sharing = "user",
        name: str | None = None,
        projection: Projection | None = None,
        read_only: bool = False,
        min_similarity: float = MIN_SIMILARITY,
        reembed: bool = False,
        compact: bool = True,
    ) -> None:
        if not isinstance(type, MemoryType) and not (isinstance(type, str) and type in _TYPES):
            raise InvalidUsage(f"A memory's type is one of {', '.join(_TYPES)}; not {type!r:.80}.")
        if not isinstance(strategy, Strategy | None):
            raise InvalidUsage(
                f"A strategy is an instance, such as Window(10) or TopK(); not {strategy!r:.80}."
            )
        if scope not in SCOPES:
            raise InvalidUsage(f"A memory's scope is one of {', '.join(SCOPES)}; not {scope!r:.80}.")
        if projection and type != "causal":
            raise InvalidUsage("projection= is for causal memory.")
        made = Causal(projection) if projection else _TYPES[type]() if isinstance(type, str) else type
        self.type: MemoryType = made
        self.strategy, self.scope, self.name = strategy or made.default_strategy, scope, name or made.name
        self._compacts = compact and isinstance(made, Episodic) and self.strategy != made.default_strategy
        if not (self._compacts or self.strategy.recalls):
            raise InvalidUsage(f'{strategy!r} only compacts. Use it as Memory("episodic", strategy=...).')
        check_id("A memory's name", self.name)
        check_similarity(min_similarity)
        self.id = f"memory:{self.name}" if scope == "user" else f"memory:{self.name}:{scope}"
        """Of its injection, as in `fork(without=[...])`."""
        self._placement, self._embedder = Placement(store), embedder_for(embedder)
        self._read_only, self._min_similarity, self._reembed = read_only, min_similarity, reembed
        self._has_warned = False
        self._last_problems: list[str] = []
        self._open_blocks = 0

    def attach(self, builder: AgentBuilder[Any, Any]) -> None:
        builder.use(self._close_at_the_end, level="agent")
        if self._compacts:
            self.strategy.compact(builder)
        if not self.strategy.recalls:
            return
        own_store = builder.run_store
        self._placement.store_for(own_store)

        async def recall(ctx: Context[Any]) -> str | None:
            collection = self._collection(ctx.state, own_store)
            return await self._recall(ctx, collection) if collection else None

        async def remember(ctx: TurnContext[Any], next: Next) -> Any:
            output = await next()
            # A fork is a what-if, which mustn't be recalled later as something that happened.
            # Nor is a turn remembered that a hook answered alone, as when a check blocks the message.
            scope, frame = ctx.state, ctx.state.frame
            happened = not frame.run.journal.fork and keys.OUTPUT in frame.state
            if happened and (collection := self._collection(scope, own_store)):
                answer = frame.output() if output is None else output
                await self._remember(scope, Turn.ending_in(scope, answer), collection)
            return output

        builder.inject(
            Injection(self.id, messages=recall, refresh="run", cache="while-active", kind="memory")
        )
        if not self._read_only:
            builder.outer_hooks.append(("turn", remember))  # any other may yet refuse or change the answer

    async def _close_at_the_end(self, ctx: AgentContext, next: Next) -> None:
        """Of the last `async with`, since blocks may nest and agents may share a memory."""
        self._open_blocks += 1
        try:
            await next()
        finally:
            self._open_blocks -= 1
            if not self._open_blocks:
                await self.strategy.aclose()

    async def records(self, identity: Identity, limit: int | None = None) -> list[MemoryRecord]:
        """What a run with this identity could recall, newest first."""
        shelf = self._shelf(identity)
        return await self._placement.latest.recent(shelf, limit) if shelf else []

    async def forget(self, identity: Identity, run_id: str | None = None) -> int:
        """Delete all that the identity's runs, or one of them, left in this store, under any name."""
        return sum([await store.forget(identity, run_id) for store in self._placement.used])

    def _shelf(self, identity: Identity) -> Shelf | None:
        owner = shared_by(identity, self.scope)
        return Shelf(f"{self.type.name}/{self.name}", owner) if owner else None

    def _collection(self, scope: Scope, own_store: Store | None) -> Collection | None:
        run = scope.frame.run
        if (shelf := self._shelf(run.journal.owner)) is None:
            if not self._has_warned:
                logger.info("%s keeps nothing for a run whose identity names no %s.", self.id, self.scope)
            self._has_warned = True
            return None
        store = self._placement.store_for(own_store, run.store)
        return Collection(store, shelf, self._embedder, self._reembed, self._min_similarity)

    async def _recall(self, ctx: Context[Any], collection: Collection) -> str | None:
        with surviving_outages(ctx.state, self.id):
            message = gist(ctx.message)
            matching = await self.type.matching(collection, message)
            reader = Reader(collection, message, matching)
            records = await self.strategy.recall(reader)
            if lines := present(ctx, self.id, self.type, reader, records):
                runs = {record.id: record.run_id for record in records}
                ctx.emit(MemoryRecalled.type, memory=self.id, ids=[*lines], runs=[runs[id] for id in lines])
                return "\n".join([f"{self.type.heading} (times are UTC):", *lines.values()])
        return None

    async def _remember(self, scope: Scope, turn: Turn, collection: Collection) -> None:
        writer = Writer(scope, turn, self.id, self.type, collection, self._last_problems)
        try:
            await writer.apply(await self.strategy.revise(Changes(self.type.capture(writer)), writer))
        except Exception as error:
            writer.report(error)
        self._last_problems = writer.problems
