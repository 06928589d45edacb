"""The tree of spans for one hold on a run. Paths give the nesting, so concurrency can't confuse it."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from time import time
from typing import Any

from opentelemetry import context, metrics, trace
from opentelemetry.trace import SpanKind, StatusCode

from footprint import Event
from footprint.frozen import FrozenDict
from footprint.listeners import Watched
from footprint.records import Note

from ..transcript import text_of
from .facts import Outline, error_type, facts, subject
from .logs import level_of
from .span_content import reply_attributes, request_attributes
from .telemetry import SpanOpened

SPAN_NOTE = SpanOpened.type
_OPERATION = "gen_ai.operation.name"
_PROVIDERS = {
    "openai-chat": "openai",
    "bedrock": "aws.bedrock",
    "azure": "azure.ai.openai",
    "google": "gcp.gemini",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
_SECONDS = [0.01 * 2**n for n in range(14)]
_TOKENS = [4**n for n in range(14)]


class Instruments:
    def __init__(
        self, tracers: trace.TracerProvider | None, meters: metrics.MeterProvider | None, content: bool
    ) -> None:
        self.content = content
        self.tracer = trace.get_tracer("agentfootprint", tracer_provider=tracers)
        meter = metrics.get_meter("agentfootprint", meter_provider=meters)

        def histogram(name: str, unit: str, about: str) -> metrics.Histogram:
            bounds = _SECONDS if unit == "s" else _TOKENS
            return meter.create_histogram(name, unit, about, explicit_bucket_boundaries_advisory=bounds)

        self.tokens = histogram("gen_ai.client.token.usage", "{token}", "Tokens of a model call")
        self.duration = histogram("gen_ai.client.operation.duration", "s", "Time of a call or a run")
        self.first_chunk = histogram(
            "gen_ai.client.operation.time_to_first_chunk", "s", "Time until a reply's first text"
        )
        self.cost = meter.create_counter("agentfootprint.cost", "{USD}", "Cost of model calls, where known")


@dataclass(slots=True, eq=False)
class _Open:
    path: str
    span: trace.Span
    labels: dict[str, str]
    """The attributes that have few values, and so suit metrics."""
    began: float
    parent: _Open | None
    children: dict[str, _Open] = field(default_factory=dict)
    token: Any = None
    heard: bool = False


class Spans:
    def __init__(self, instruments: Instruments, watched: Watched) -> None:
        self._use, self._journal = instruments, watched.journal
        self._outline, self._start_seq = Outline(watched), watched.start
        self._open: dict[str, _Open] = {}
        self._root = self._invoke(watched.path, watched.name, watched.kind, None)
        self._root.span.set_attribute("agentfootprint.run.id", watched.journal.run_id)

    def hear(self, event: Event) -> None:
        if event.seq is None:
            return self._streamed(event)
        self._outline.catch_up(event)
        path = subject(event.path)
        match event.type:
            case "subflow.start":
                self._at(path)
            case "model.start":
                self._activate(call := self._start_chat(event))
                if self._use.content and call.span.is_recording():
                    call.span.set_attributes(request_attributes(self._journal.records[event.seq]))
            case "tool.start" if path != event.path:
                self._at(path)
            case "tool.start":
                self._activate(self._start_tool(path, event.name, event.call_id, event.args))
            case "model.end":
                self._end_chat(event)
            case "tool.end":
                call = self._call(event)
                if self._use.content:
                    call.span.set_attribute("gen_ai.tool.call.result", text_of(event.result))
                self._end(call)
            case "error.model" | "error.tool" | "tool.retry":
                self._end(self._call(event), event.error)
            case "subflow.end" if path in self._open and self._open[path] is not self._root:
                self._end(self._open[path])
            case "run.end":
                self._root.span.set_attribute("agentfootprint.run.status", event.status)
                self._end(self._root, event.reason if event.status == "failed" else None)
            case _ if level_of(event.type) > logging.DEBUG and event.type not in ("run.start", "error.run"):
                self._at(path).span.add_event(*self._as_span_event(event))

    def close(self) -> None:
        if self._open:
            self._end(self._root)

    def _at(self, path: str) -> _Open:
        """The innermost span at or around `path`. After a pause, those of sub-agents are opened anew."""
        while len(path) > len(self._root.path) and path not in self._open:
            if frame := self._outline.frames.get(path):
                return self._invoke(path, frame.name, frame.info["kind"], self._around(path))
            if note := self._outline.delegations.get(path):
                return self._start_tool(path, note.data["name"], note.data["call_id"], note.data["args"])
            path = path.rpartition("/")[0]
        return self._open.get(path, self._root)

    def _call(self, event: Event) -> _Open:
        """The span that this event ends. A call in doubt that a person settles ends without a new start."""
        if (call := self._at(path := subject(event.path))).path == path:
            return call
        if event.type in ("model.end", "error.model"):
            return self._start_chat(event)
        return self._start_tool(path, event.name, event.call_id, None)

    def _around(self, path: str) -> _Open:
        return self._at(path.rpartition("/")[0])

    def _invoke(self, path: str, name: str, kind: str, parent: _Open | None) -> _Open:
        noun = "agent" if kind == "agent" else "workflow"
        labels = {_OPERATION: f"invoke_{noun}", f"gen_ai.{noun}.name": name}
        if parent:
            return self._start(path, name, labels, parent)
        root = self._start(path, name, labels, None, links=self._earlier_holds(path))
        if (ids := root.span.get_span_context()).is_valid:  # for the next holder, in whatever process
            data = FrozenDict(at=path, trace_id=f"{ids.trace_id:032x}", span_id=f"{ids.span_id:016x}")
            self._journal.add(Note(f"@watch#1/!{SPAN_NOTE}", time(), SPAN_NOTE, data))
        return root

    def _earlier_holds(self, path: str) -> list[trace.Link]:
        for record in reversed(self._journal.records[self._start_seq :]):
            if type(record) is Note and record.type == SPAN_NOTE and record.data["at"] == path:
                ids = int(record.data["trace_id"], 16), int(record.data["span_id"], 16)
                return [trace.Link(trace.SpanContext(*ids, is_remote=True))]
        return []

    def _start_tool(self, path: str, name: str, call_id: str, args: Mapping[str, Any] | None) -> _Open:
        labels = {_OPERATION: "execute_tool", "gen_ai.tool.name": name}
        call = self._start(path, name, labels, self._around(path))
        call.span.set_attributes({"gen_ai.tool.call.id": call_id, "gen_ai.tool.type": "function"})
        if self._use.content and args is not None:
            call.span.set_attribute("gen_ai.tool.call.arguments", text_of(args))
        return call

    def _start_chat(self, event: Event) -> _Open:
        provider, model = _split(self._outline.model(event))
        labels = {_OPERATION: "chat", "gen_ai.provider.name": provider, "gen_ai.request.model": model}
        call = self._start(event.path, model, labels, self._around(event.path), kind=SpanKind.CLIENT)
        if call.parent and "gen_ai.agent.name" in call.parent.labels:
            call.parent.span.set_attribute("gen_ai.provider.name", provider)
        return call

    def _end_chat(self, event: Event) -> None:
        call, usage = self._call(event), event.usage
        reason = {"end": "tool_call" if event.calls else "stop", "length": "length"}.get(
            event.stop, "content_filter"
        )
        call.labels["gen_ai.response.model"] = model = _split(self._outline.answerer(event))[1]
        call.span.set_attributes({"gen_ai.response.model": model, "gen_ai.response.finish_reasons": [reason]})
        if usage.total_tokens:  # else the provider didn't say
            counts = {"input": usage.input_tokens, "output": usage.output_tokens}
            for kind, count in counts.items():
                self._use.tokens.record(count, {**call.labels, "gen_ai.token.type": kind})
            counts["cache_read.input"] = usage.cache_read_tokens
            counts["cache_creation.input"] = usage.cache_write_tokens
            call.span.set_attributes({f"gen_ai.usage.{kind}_tokens": count for kind, count in counts.items()})
        if usage.cost is not None:
            call.span.set_attribute("agentfootprint.cost", float(usage.cost))
            self._use.cost.add(usage.cost, call.labels)
        if self._use.content:
            call.span.set_attributes(reply_attributes(event, reason))
        self._end(call)

    def _streamed(self, event: Event) -> None:
        if event.type != "stream.reset" and (call := self._open.get(event.path)) and not call.heard:
            call.heard = True
            self._use.first_chunk.record(max(event.time - call.began, 0), call.labels)

    def _start(
        self, path: str, name: str, labels: dict[str, str], parent: _Open | None, **more: Any
    ) -> _Open:
        if stale := self._open.get(path):  # an attempt that never ended
            self._end(stale)
        conversation = self._journal.owner.conversation
        span = self._use.tracer.start_span(
            f"{labels[_OPERATION]} {name}",
            trace.set_span_in_context(parent.span) if parent else None,
            attributes={**labels, "gen_ai.conversation.id": conversation} if conversation else labels,
            **more,
        )
        opened = self._open[path] = _Open(path, span, labels, time(), parent)
        if parent:
            parent.children[path] = opened
        return opened

    def _activate(self, call: _Open) -> None:
        """An effect begins, runs and ends in the task that tells us so. Its own spans will nest in ours."""
        call.token = context.attach(trace.set_span_in_context(call.span))

    def _end(self, opened: _Open, error: str | None = None, *, cut_off: bool = False) -> None:
        for child in list(opened.children.values()):
            self._end(child, error, cut_off=True)
        if opened.token and not cut_off and trace.get_current_span() is opened.span:
            context.detach(opened.token)
        if error is not None:
            opened.labels["error.type"] = kind = error_type(error)
            opened.span.set_attribute("error.type", kind)
            opened.span.set_status(StatusCode.ERROR, error if self._use.content else kind)
        elif cut_off:
            opened.span.set_attribute("agentfootprint.unfinished", True)
        if error is not None or not cut_off:
            self._use.duration.record(max(time() - opened.began, 0), opened.labels)
        opened.span.end()
        del self._open[opened.path]
        if opened.parent:
            del opened.parent.children[opened.path]

    def _as_span_event(self, event: Event) -> tuple[str, dict[str, Any]]:
        fields = facts(event, self._use.content)
        if event.type == "eval.score":
            fields["label"] = "pass" if fields.pop("passed") else "fail"
            names = {
                "scorer": "name",
                "score": "score.value",
                "label": "score.label",
                "reason": "explanation",
            }
            return "gen_ai.evaluation.result", {f"gen_ai.evaluation.{names[k]}": v for k, v in fields.items()}
        return event.type, {
            k: v if isinstance(v, str | int | float) else json.dumps(v) for k, v in fields.items()
        }


def _split(name: str) -> tuple[str, str]:
    provider, _, model = name.partition("/")
    return _PROVIDERS.get(provider, provider), model or provider
