"""The prompt as a fold of the transcript. Each entry is folded once, however long the run.

Besides user, assistant and tool messages, a transcript has these entries:

- `{"role": "system" | "user", "context": id, "content": text | None, "passing"?}`: an injection's text.
- `{"role": "user", "data": id, "content": ... | None}`: an injection's data. None withdraws either.
- `{"role": "tools", "add": [spec], "remove": [name], "hidden": [name]}`: the tools changed.
- `{"role": "rewrite", "cause": ...}`: the prefix changed, and context and tool entries before it are void.
  It may have a new `head`; `keep`, how many of the last messages stay, with a `summary` of the others
  and the positions of those to `spare`; and `replace`, new contents for tool results by call id.
- `{"role": "shorten", "replace": ...}`: the same for results that no reply has followed, so the prefix holds.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, Protocol

from footprint import Scope
from footprint.state import Growing

from .. import keys
from ..messages import Content, Entry, Message, ToolSpec, content_of, message_of, unforged_text
from ..models.protocol import Capabilities, Request

WITHDRAWN = "This no longer applies. Disregard it from now on."
SUMMARY = "earlier messages"


class Derived(Protocol):
    """Something that is worked out from a prompt as it grows, and kept in its `memo`."""

    def rewind(self, intact: int) -> None:
        """A rewrite has left only the first `intact` entries of `kept` as they were."""


_REMEMBERED_TOOLS = 2048
_TOOL_SPECS: dict[int, tuple[Mapping[str, Any], ToolSpec]] = {}


class Prompt:
    has_edited_reasoning = False
    """Whether a model has reasoned over a request that hooks had changed."""

    def __init__(self) -> None:
        self.folded = 0
        self.head: Mapping[str, Any] = {}
        """`model`, `system`, `tools`; and maybe `messages`, `deferred`, `hidden`, `output`, `bound`."""
        self.history: list[Message] = []
        """What user, model and tools said, whatever was compacted since."""
        self._originals: list[Entry] = []
        self.kept: list[Entry] = []
        """The messages and data that are still in the prompt."""
        self.call_ids: set[str] = set()
        self.abridged = False
        """Whether compaction has taken any part of a tool result out."""
        self._anchors: list[int] = []
        self._anchored_at = self._kept_by_rewrite = 0
        self.shown: list[Message] = []
        """The message for each entry of `kept`."""
        self.data: dict[str, Any] = {}
        self.memo: dict[type[Derived], Any] = {}
        self._restart(0)

    def fold(self, entries: Iterable[Entry]) -> Prompt:
        for entry in entries:
            self.folded += 1
            role = entry["role"]
            if role == "rewrite":
                self._rewrite(entry)
            elif role == "shorten":
                self._shorten(entry["replace"])
            elif role == "tools":
                self._change_tools(entry)
            elif "context" in entry:
                self._pin(entry)
            else:
                self.kept.append(entry)
                message = self._say(entry)
                if "data" not in entry:
                    self.history.append(message)
                    self._originals.append(entry)
                    if message.native and "edits" in message.native:
                        self.has_edited_reasoning = True
                    if message.calls:
                        self.call_ids.update([call.id for call in message.calls])
        return self

    def request(self, passing: Sequence[Entry], capabilities: Capabilities, iteration: int) -> Request:
        return Request(
            system=self.head.get("system", ""),  # the run that set it may have been deleted
            messages=[*self.messages, *map(context_message, passing)] if passing else self.messages[:],
            tools=self.tools,
            declared=self._declared,
            deferred=self._deferred,
            restricted=bool(self.hidden),
            output_schema=self.head.get("output"),
            iteration=iteration,
            capabilities=capabilities,
            anchors=self._anchors[: 2 if self._anchored_at == len(self.history) else 1],
        )

    def _restart(self, intact: int) -> None:
        head = self.head
        self.messages: list[Message] = [
            _data_message(entry) if "data" in entry else message_of(entry)
            for entry in head.get("messages", ())
        ]
        del self.shown[intact:]
        self.messages += self.shown
        self.pinned: dict[str, str] = {}
        if not intact:
            self.data = {}
        for derived in self.memo.values():
            derived.rewind(intact)
        self._declared = [_tool_spec(spec) for spec in head.get("tools", ())]
        self._deferred = [_tool_spec(spec) for spec in head.get("deferred", ())]
        self.visible: dict[str, Mapping[str, Any]] = {spec["name"]: spec for spec in head.get("tools", ())}
        self._offer(head.get("hidden", ()))

    def _offer(self, hidden: Sequence[str]) -> None:
        self.hidden = set(hidden)
        self.tools = [_tool_spec(spec) for name, spec in self.visible.items() if name not in self.hidden]
        self.settled: object = None
        """What the layout last found this head and these tools to match."""

    def _say(self, entry: Entry) -> Message:
        if "data" in entry:
            self.data[entry["data"]] = entry["content"]
            said = shown = _data_message(entry)
        else:
            said = shown = message_of(entry)
            if said.role != "assistant" and (safe := _unforged(said.content)) != said.content:
                shown = replace(said, content=safe)
        messages, at = self.messages, len(self.messages)
        if said.role != "assistant":  # context that no reply followed stays last, where APIs want it
            while at and messages[at - 1].role in ("system", "tools"):
                at -= 1
            if at < len(messages):  # but passing text has expired
                messages[at:] = [message for message in messages[at:] if not message.passing]
        messages.insert(at, shown)
        self.shown.append(shown)
        return said

    def _pin(self, entry: Entry) -> None:
        id, text = entry["context"], entry["content"]
        self.messages.append(context_message(entry, replaces=id in self.pinned))
        if text is None:
            self.pinned.pop(id, None)
        elif not entry.get("passing"):
            self.pinned[id] = text

    def _change_tools(self, entry: Entry) -> None:
        added, removed = entry.get("add", ()), entry.get("remove", ())
        self.visible = {name: spec for name, spec in self.visible.items() if name not in removed}
        self.visible |= {spec["name"]: spec for spec in added}
        self._offer(entry.get("hidden", ()))
        if added or removed:
            self.messages.append(
                Message("tools", added=[_tool_spec(spec) for spec in added], removed=removed)
            )

    def _shorten(self, new: Mapping[str, str]) -> None:
        self.abridged = True
        for at in _since_reply(self.shown):
            self.kept[at : at + 1] = _with_results(self.kept[at : at + 1], new)
        for messages in self.shown, self.messages:
            for at in _since_reply(messages):
                if messages[at].call_id in new:
                    messages[at] = replace(messages[at], content=_unforged(new[messages[at].call_id]))

    def _rewrite(self, entry: Entry) -> None:
        intact = self._left_intact_by(entry)
        kept, was_bound = self.kept[intact:], self.head.get("bound")
        self.head = entry.get("head", self.head)
        if entry.get("cause") == "deleted":  # summaries, recalled data and reasoning may tell of what is gone
            kept, was_bound, self._anchors = list(self._originals), True, []
        if "keep" in entry:
            cut = max(len(kept) - entry["keep"], 0)
            kept = [*(kept[at] for at in entry.get("spare", ()) if at < cut), *kept[cut:]]
            self.abridged, self._anchors = self.abridged or bool(self.call_ids), []
        if entry.get("summary"):
            kept = [{"role": "user", "data": SUMMARY, "content": entry["summary"]}, *kept]
        if new := entry.get("replace"):
            kept = _with_results(kept, new)
            last = max((at for at, e in enumerate(kept, intact) if e.get("id") in new), default=0)
            self._anchors = [len(self.head.get("messages", ())) + last, *self._anchors[:1]]
            self.abridged, self._anchored_at = True, len(self.history)
        if was_bound or self.head.get("bound"):
            kept = [{k: v for k, v in e.items() if k != "native"} if "native" in e else e for e in kept]
        # An unchanged entry keeps its message, and with it the message's encoding for the wire.
        known = dict(zip(map(id, self.kept[intact:]), self.shown[intact:], strict=True))
        self.kept[intact:] = kept
        self._kept_by_rewrite = len(self.kept)
        self._restart(intact)
        for earlier in kept:
            if "data" not in earlier and (message := known.get(id(earlier))):
                self.messages.append(message)
                self.shown.append(message)
            else:
                self._say(earlier)

    def _left_intact_by(self, entry: Entry) -> int:
        """How many entries precede the first that changes, so that clearing costs no more as a run grows."""
        if entry.keys() != {"role", "cause", "replace"}:
            return 0
        at, wanted = len(self.kept), set(entry["replace"])
        while at and wanted:
            at -= 1
            wanted.discard(self.kept[at].get("id"))
        # Bound reasoning goes too, and there is none before the end of the last rewrite.
        return min(at, self._kept_by_rewrite) if self.head.get("bound") else at


def _since_reply(messages: Sequence[Message]) -> Iterator[int]:
    return takewhile(lambda at: messages[at].role != "assistant", reversed(range(len(messages))))


def _with_results(entries: Sequence[Entry], new: Mapping[str, Any]) -> list[Entry]:
    return [{**e, "content": new[e["id"]]} if e["role"] == "tool" and e["id"] in new else e for e in entries]


def _tool_spec(spec: Mapping[str, Any]) -> ToolSpec:
    """The same object from run to run, so that adapters encode each tool only once."""
    if (known := _TOOL_SPECS.get(id(spec))) is None:
        if len(_TOOL_SPECS) >= _REMEMBERED_TOOLS:
            _TOOL_SPECS.clear()
        known = _TOOL_SPECS[id(spec)] = spec, ToolSpec(**spec)  # holding the spec keeps its id taken
    return known[1]


def prompt_of(scope: Scope) -> Prompt:
    """The prompt for the transcript as this scope sees it. Don't change it."""
    transcript = scope.held(keys.TRANSCRIPT)
    if type(transcript) is not Growing:
        return Prompt().fold(transcript if isinstance(transcript, list) else ())
    buffer, length = transcript.buffer, transcript.length
    prompt: Prompt | None = buffer.memo
    if prompt is None or prompt.folded > length:
        prompt = buffer.memo = Prompt()
    return prompt if prompt.folded == length else prompt.fold(buffer[prompt.folded : length])


def context_message(entry: Entry, replaces: bool = False) -> Message:
    id, text = entry["context"], entry["content"]
    if replaces and text is not None:
        text = f"This replaces the earlier text with this id.\n{text}"
    return Message(
        entry["role"], _tagged("context", id, text), injection=id, passing=bool(entry.get("passing"))
    )


def _data_message(entry: Entry) -> Message:
    return Message("user", _tagged("data", entry["data"], entry["content"]), injection=entry["data"])


def _tagged(tag: str, id: str, stored: Any) -> Content:
    from html import escape

    opening, closing = f'<agent-{tag} id="{escape(id)}">', f"</agent-{tag}>"
    content = WITHDRAWN if stored is None else _unforged(content_of(stored))
    return f"{opening}\n{content}\n{closing}" if isinstance(content, str) else (opening, *content, closing)


def _unforged(content: Content) -> Content:
    if isinstance(content, str):
        return unforged_text(content)
    return tuple(unforged_text(part) if isinstance(part, str) else part for part in content)
