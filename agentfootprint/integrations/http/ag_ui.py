"""AG-UI: its request, and a feed's entries as its events."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, TypeAdapter
from pydantic.alias_generators import to_camel
from starlette.exceptions import HTTPException

from ...messages import Part
from .bodies import ANSWER_TYPES, Content, checked, user_message
from .feed import START, Entry, Feed, Position
from .public import Json
from .sse import dumps

_CONTENT: TypeAdapter[Content] = TypeAdapter(Content)
_OUTCOMES = {
    "tool.end": "Done.",
    "error.tool": "The tool failed.",
    "tool.reject": "The call was invalid, and didn't run.",
    "permission.deny": "The call was denied.",
}
_IN_DOUBT = "The call was interrupted, and may or may not have taken effect."
_HANDLED = "The call was answered without running the tool."


class _Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class ResumeEntry(_Camel):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class RunInput(_Camel):
    """The server holds the thread, so the client's history, state, tools and context reach no model."""

    thread_id: str
    run_id: str
    messages: list[dict[str, Any]] = []
    resume: list[ResumeEntry] | None = None

    def new_message(self) -> str | list[Part]:
        if not self.messages or self.messages[-1].get("role") != "user":
            raise HTTPException(422, "The last message must be the user's, unless the request has `resume`.")
        return user_message(checked(_CONTENT, self.messages[-1].get("content"), "The last message"))


class Translator:
    """One response. It keeps the client's list of messages, since only a snapshot can take one back."""

    def __init__(self, request: RunInput, feed: Feed, after: Position = START) -> None:
        self._ids = {"threadId": request.thread_id, "runId": request.run_id}
        self._feed, self._messages = feed, list[Json]()
        self._open: dict[str, tuple[str, str, list[str]]] = {}
        """By path: a message's id, the start of a frame of its text, and the pieces sent."""
        self._answers: dict[str, Json] = {}
        """By agent: its last message, if that called no tool."""
        self._paths: dict[str, str] = {}
        """By id: the path that each whole message came from."""
        self._waiting: dict[str, dict[str, None]] = defaultdict(dict)
        """By agent: the calls of its last message that have no result yet."""
        self._started = self._ended = False
        self._recall(after, request.messages)

    def _recall(self, after: Position, messages: Sequence[Json]) -> None:
        """Go on from the responses before a pause, whose messages the client has sent back."""
        for seq, nth, live, path, data in self._feed.entries:
            if (seq, nth, live) <= after and not isinstance(data, str) and data["type"] != "run.end":
                list(self._events(f"{seq}-{nth}-{live}", path, data))
        self._messages, self._paths = list(messages), {}
        theirs = [message for message in messages if message.get("role") == "assistant"]
        self._answers = {
            agent: message
            for agent, answer in self._answers.items()
            for message in theirs
            if message.get("content") == answer["content"]
        }

    def __call__(self, entries: Sequence[Entry]) -> str:
        frames = []
        if not self._started:
            self._started = True
            ours = {"agentfootprint": {"runId": self._feed.run_id}}
            frames.append(_frame({"type": "RUN_STARTED", **self._ids, "metadata": ours}))
        for seq, nth, live, path, data in entries:
            if self._ended:
                break
            if not isinstance(data, str):
                frames += map(_frame, self._events(f"{self._feed.run_id}-{seq}-{nth}-{live}", path, data))
                continue
            if path not in self._open:
                id = f"{self._feed.run_id}-{seq}-{nth}-{live}"
                frames += map(_frame, self._settle(id, self._feed.view.speaker(path) or ""))
                frames.append(_frame(self._begin(id, path)))
            _, head, pieces = self._open[path]
            pieces.append(data)
            frames.append(f"{head}{dumps(data)}}}\n\n")
        return "".join(frames)

    def _events(self, id: str, path: str, event: Json) -> Iterator[Json]:
        kind = event["type"]
        if kind == "model.end":
            yield from self._settle(id, event["agent"])
            yield from self._message(id, path, event["agent"], event["text"], event["calls"])
        elif kind == "stream.reset":
            yield from self._abandon(path)
        elif kind == "agent.revise":
            yield from self._retract(event["agent"])
        elif kind in _OUTCOMES:
            result = event.get("result", _IN_DOUBT if event.get("in_doubt") else _OUTCOMES[kind])
            yield from self._result(id, event["agent"], event["call_id"], result)
        elif kind == "run.end":
            self._ended = True
            yield from self._end(id, event)
        elif "time" in event:  # only an event that the host exposes has all its fields
            yield {"type": "CUSTOM", "name": kind, "value": event}

    def _result(self, id: str, agent: str, call_id: str, result: Any) -> Iterator[Json]:
        fields = {"role": "tool", "toolCallId": self._call_id(agent, call_id)}
        if self._waiting[agent].pop(call_id, True) and (stale := self._last_result(fields["toolCallId"])):
            self._messages.remove(stale)  # a hook has made the call again
            yield self._snapshot()
        fields["content"] = result if isinstance(result, str) else dumps(result)
        self._messages.append({"id": id, **fields})
        yield {"type": "TOOL_CALL_RESULT", "messageId": id, **fields}

    def _last_result(self, call_id: str) -> Json | None:
        return next((each for each in reversed(self._messages) if each.get("toolCallId") == call_id), None)

    def _settle(self, id: str, agent: str) -> Iterator[Json]:
        """A call that a hook refused or answered has no event, and a client would wait for it for ever."""
        for n, call_id in enumerate(list(self._waiting[agent])):
            yield from self._result(f"{id}-{n}", agent, call_id, _HANDLED)

    def _begin(self, id: str, path: str) -> Json:
        empty = _frame({"type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": ""})
        self._open[path] = id, empty.removesuffix('""}\n\n'), []
        return {"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant"}

    def _message(self, id: str, path: str, agent: str, text: str, calls: Sequence[Json]) -> Iterator[Json]:
        if path in self._open and not text.startswith("".join(self._open[path][2])):
            yield from self._abandon(path)
        if text and path not in self._open:
            yield self._begin(id, path)
        if path in self._open:
            id, _, pieces = self._open.pop(path)
            if rest := text[sum(map(len, pieces)) :]:
                yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": rest}
            yield {"type": "TEXT_MESSAGE_END", "messageId": id}
        message: Json = {"id": id, "role": "assistant", "content": text}
        self._messages += [message] if text or calls else []
        self._answers[agent], self._paths[id] = message, path
        for call in calls:
            self._answers.pop(agent, None)
            self._waiting[agent][call["id"]] = None
            call_id, name, args = self._call_id(agent, call["id"]), call["name"], dumps(call["args"])
            made = {"id": call_id, "type": "function", "function": {"name": name, "arguments": args}}
            message.setdefault("toolCalls", []).append(made)
            which = {"toolCallId": call_id}
            yield {"type": "TOOL_CALL_START", **which, "toolCallName": name, "parentMessageId": id}
            yield {"type": "TOOL_CALL_ARGS", **which, "delta": args}
            yield {"type": "TOOL_CALL_END", **which}

    def _abandon(self, path: str) -> Iterator[Json]:
        if path in self._open:
            yield {"type": "TEXT_MESSAGE_END", "messageId": self._open.pop(path)[0]}
            yield self._snapshot()
        elif void := [id for id, inner in self._paths.items() if inner.startswith(path + "/")]:
            self._messages = [message for message in self._messages if message.get("id") not in void]
            self._waiting.pop(self._feed.view.speaker(path) or "", None)
            yield self._snapshot()  # a hook is asking the model again

    def _retract(self, agent: str) -> Iterator[Json]:
        if answer := self._answers.pop(agent, None):
            self._messages = [message for message in self._messages if message is not answer]
            yield self._snapshot()

    def _snapshot(self) -> Json:
        unfinished = [
            {"id": id, "role": "assistant", "content": "".join(p)} for id, _, p in self._open.values()
        ]
        return {"type": "MESSAGES_SNAPSHOT", "messages": [*self._messages, *unfinished]}

    def _end(self, id: str, event: Json) -> Iterator[Json]:
        for path, (_, _, pieces) in list(self._open.items()):  # cut off, or a hook's own reply
            yield from self._message(id, path, self._feed.view.speaker(path) or "", "".join(pieces), ())
        status, reason, output = event["status"], event["reason"], event.get("output")
        finished = {"type": "RUN_FINISHED", **self._ids}
        if status == "done":
            if isinstance(output, str) and all(a["content"] != output for a in self._answers.values()):
                yield from self._retract("")  # a hook or a validator replaced the model's words
                yield from self._message(id, "", "", output, ())
            yield {**finished, "outcome": {"type": "success"}} | (
                {} if output is None else {"result": output}
            )
        elif status == "paused" and event.get("pauses"):
            interrupts = [self._interrupt(pause) for pause in event["pauses"]]
            yield {**finished, "outcome": {"type": "interrupt", "interrupts": interrupts}}
        elif status == "paused":  # and someone else has answered since
            yield finished
        elif reason == "cancelled":
            yield {**finished, "outcome": {"type": "cancelled"}}
        else:
            message = f"The run stopped: {reason}." if reason else "The run failed."
            if "retry_after" in event:
                message += f" Try again in {event['retry_after']} s."
            yield {"type": "RUN_ERROR", "message": message, "code": reason or status}

    def _interrupt(self, pause: Json) -> Json:
        interrupt = {"id": pause["id"], "metadata": {"pause": pause}}
        if pause["kind"] == "question":
            question = pause["question"]
            message = question if isinstance(question, str) else dumps(question)
            return interrupt | {
                "reason": "input_required",
                "message": message,
                "responseSchema": pause["schema"],
            }
        if pause["call_id"] and (agent := self._feed.view.speaker(pause["path"])) is not None:
            interrupt["toolCallId"] = self._call_id(agent, pause["call_id"])
        interrupt["responseSchema"] = ANSWER_TYPES[pause["kind"]].json_schema()
        if pause["kind"] == "in_doubt":
            return interrupt | {"reason": "in_doubt", "message": f"{pause['tool']} may or may not have run."}
        reason = "tool_call" if "toolCallId" in interrupt else "confirmation"
        return interrupt | {"reason": reason, "message": f"Allow {pause['tool']}?"}

    def _call_id(self, agent: str, call_id: str) -> str:
        """Ids are unique only within one agent's transcript."""
        return f"{self._feed.run_id}/{agent}/{call_id}" if agent else call_id


def _frame(event: Json) -> str:
    return f"data: {dumps(event)}\n\n"
