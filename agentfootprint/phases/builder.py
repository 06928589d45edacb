"""A phase is an agent, and a pipeline is a chart with a stage for each."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from footprint import InvalidChart, InvalidUsage, Scope

from ..agent import Agent
from ..builder import AgentBuilder
from ..compositions.base import CompositionBuilder, Part
from ..context.injection import Injection
from ..messages import message_of
from ..models.protocol import Provider
from ..runnable import Runnable
from ..tools import Tool, ToolLike
from ..transcript import input_entries, text_of
from .gates import Extend, checklist_gate, require_text, review_gate, turn_budget

DEFAULT_TURNS = 20
Model = str | Provider


@dataclass(frozen=True, slots=True)
class SideQuest:
    """A detour that a model may propose. Once approved, it runs afresh and returns its deliverable."""

    name: str
    description: str
    _: KW_ONLY
    prompt: str = ""
    output_type: Any = str
    tools: Sequence[ToolLike] = ()
    model: Model | None = None

    def as_tool(self, model: Model) -> Tool:
        worker = Agent.create(self.model or model, name=self.name, output_type=self.output_type)
        worker.system(self.prompt or self.description).tool(*self.tools).validate(require_text)
        description = f"Propose a side quest, which the user must approve. {self.description}"
        return worker.build().as_tool(description=description, approval=True)


class Phases(CompositionBuilder):
    """Each phase sees the task and the earlier deliverables, never their chat. The last one is the output."""

    kind = "phases"

    def __init__(self, model: Model, name: str | None, deps_type: Any) -> None:
        super().__init__(name)
        self._model, self._deps_type = model, deps_type
        self._system: list[str] = []
        self._quests: dict[str, SideQuest] = {}
        self._phases: list[tuple[AgentBuilder[Any, Any], str, Model, Sequence[str] | None]] = []

    @classmethod
    def create(cls, model: Model, *, name: str | None = None, deps_type: Any = None) -> Self:  # type: ignore[override]
        """`model` serves each phase, judge and side quest that names no other."""
        return cls(model, name, deps_type)

    @classmethod
    def from_data(
        cls,
        data: Mapping[str, Any],
        *,
        tools: Mapping[str, Any] | None = None,
        models: Mapping[str, Model] | None = None,
        deps_type: Any = None,
    ) -> Phases:
        """A pipeline from plain data, checked whole. It names `tools` (sub-agents too) and `models`."""
        from .data import from_data

        return from_data(data, tools or {}, models or {}, deps_type)

    def system(self, text: str) -> Self:
        """Text that opens every phase's system prompt."""
        self._system.append(text)
        return self

    def side_quest(self, quest: SideQuest) -> Self:
        """Add to the catalogue."""
        if self._quests.setdefault(quest.name, quest) is not quest:
            raise InvalidChart(f"Two side quests are called {quest.name!r}.")
        return self

    def phase(
        self,
        name: str,
        prompt: str,
        *,
        output_type: Any = str,
        tools: Sequence[ToolLike] = (),
        agents: Sequence[Runnable[Any]] = (),
        injections: Sequence[Injection[Any]] = (),
        model: Model | None = None,
        turns: int = DEFAULT_TURNS,
        extend: Extend | None = None,
        checklist: Sequence[str] = (),
        judge: Model | None = None,
        review: bool = False,
        side_quests: Sequence[str] | None = None,
    ) -> Self:
        """`output_type` is a type or a JSON Schema. `side_quests` picks from the catalogue (default: all).

        When its `turns` run out, `extend(ctx)` may grant more. Otherwise the run stops, and `recover`
        grants as many again. `judge` tests the `checklist`; then with `review` a person has the last word.
        """
        if name in self._names:
            raise InvalidChart(f"In {self.name!r}, the name {name!r} is taken. Use another.")
        if not isinstance(turns, int) or turns < 1:
            raise InvalidUsage(f"Phase {name!r} needs turns= of 1 or more.")
        lists = {"tools": tools, "agents": agents, "injections": injections, "checklist": checklist}
        for option, value in {**lists, "side_quests": side_quests or ()}.items():
            if isinstance(value, str) or not isinstance(value, Collection):
                raise InvalidUsage(f"Phase {name!r} needs its {option}= as a list.")
        if not all(isinstance(each, Runnable) for each in agents):
            raise InvalidUsage(f"Phase {name!r} takes built agents in agents=. Call .build() on each.")
        if judge and not checklist:
            raise InvalidUsage(f"Phase {name!r} has a judge with nothing to check. Give it a checklist.")
        model = model or self._model
        agent = Agent.create(model, name=name, output_type=output_type, deps_type=self._deps_type)
        agent.tool(*tools, *(each.as_tool() for each in agents)).inject(*injections).validate(require_text)
        agent.limits(iterations=2**31).use(turn_budget(turns, extend), level="model")
        if checklist:
            agent.validate(checklist_gate(name, prompt, checklist, judge or self._model))
        if review:
            agent.validate(review_gate(name))
        self._names.add(name)
        self._phases.append((agent, prompt, model, side_quests))
        return self

    def build(self) -> Runnable[Any]:
        if not self._phases:
            raise self._missing("a .phase()")
        agents = [self._agent(*phase) for phase in self._phases]
        chart = self._chart({agent.name: agent.plan.output_type for agent in agents})
        for position, agent in enumerate(agents):
            chart.stage(agent, input=_brief([earlier.name for earlier in agents[:position]]))
        return self._finish(chart, agents[-1].name, {each.name: [Part(each, each.name)] for each in agents})

    def _agent(
        self, builder: AgentBuilder[Any, Any], prompt: str, model: Model, quests: Sequence[str] | None
    ) -> Agent[Any, Any]:
        if unknown := [name for name in quests or () if name not in self._quests]:
            raise InvalidChart(
                f"Phase {builder.name!r} names the side quest {unknown[0]!r}, which isn't declared."
            )
        offered = [self._quests[name].as_tool(model) for name in (self._quests if quests is None else quests)]
        draft = builder.copy().tool(*offered)
        draft.injections.insert(
            0, Injection("phase", system="\n\n".join([*self._system, prompt]), kind="system")
        )
        return draft.build()


def _brief(earlier: Sequence[str]) -> Callable[[Scope], Any]:
    def brief(scope: Scope) -> Any:
        given = [message_of(entry) for entry in input_entries(scope["input"], lambda same: same)]
        task = [
            f"{message.role}: {part}" if isinstance(part, str) and len(given) > 1 else part
            for message in given
            for part in message.parts
            if part
        ]
        parts = [*task, *(f"## Deliverable of {name}\n{text_of(scope[name])}" for name in earlier)]
        texts = [part for part in parts if isinstance(part, str)]
        return "\n\n".join(texts) if len(texts) == len(parts) else parts

    return brief
