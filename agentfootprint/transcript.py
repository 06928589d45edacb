"""Making transcript entries from inputs, replies and results."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping, MappingView
from typing import Any, cast

from pydantic_core import to_json

from footprint import InvalidUsage, InvalidValue
from footprint.codec import described
from footprint.frozen import FrozenDict, FrozenList, freeze, plain

from .messages import MAX_ARGUMENT_CHARACTERS, Entry, Media, Message, content_of, entry_of, stored_content
from .models.protocol import Reply

Scrub = Callable[[Any], Any]

NOT_RUN = "This call was not run."
MAY_HAVE_RUN = "This call was interrupted, and may or may not have taken effect. Check before repeating it."


def text_of(value: Any) -> str:
    """Any value as a model should read it. It never fails, since a tool's result can't be refused."""
    if isinstance(value, str):
        return str.__str__(value)
    try:
        return to_json(value, fallback=_as_data, bytes_mode="base64", inf_nan_mode="strings").decode()
    except Exception:
        try:
            return repr(value)
        except Exception:
            return f"<a {type(value).__name__}>"


def _as_data(value: Any) -> Any:
    """What an array, a table or a row holds, since its text would abridge that or give only an address."""
    if isinstance(value, Collection) and hasattr(value, "to_dict"):
        return value.to_dict()
    if hasattr(value, "tolist"):
        return value.tolist()
    # One with a text of its own may be hiding a secret there, as headers do.
    is_mute = (text := str(value)) == object.__repr__(value)
    is_row = is_mute and hasattr(value, "keys") and not isinstance(value, Mapping)
    if isinstance(value, Collection) and (is_row or isinstance(value, MappingView)):
        return dict(cast(Mapping[Any, Any], value)) if is_row else list(value)
    return text


def result_content(value: Any, scrub: Scrub, redacting: bool) -> Any:
    """A tool's result in stored form: text, or a list of text and media."""
    if type(value) is str:
        return scrub(value)
    parts = [value] if isinstance(value, Media) else value if isinstance(value, list | tuple) else ()
    if any(isinstance(part, Media) for part in parts):
        return _scrubbed(stored_content([p if isinstance(p, Media) else text_of(p) for p in parts]), scrub)
    text = text_of(value)
    if redacting and not isinstance(value, str) and text.startswith(("{", "[", '"')):
        try:  # JSON's escapes could hide a match
            text = text_of(scrub(freeze(json.loads(text))))
        except (ValueError, RecursionError, InvalidValue):
            return scrub(text)
    return scrub(text)


def tool_entry(call: Mapping[str, Any], content: Any, is_error: bool = False) -> Entry:
    entry = FrozenDict(role="tool", id=call["id"], name=call["name"], content=content)
    return FrozenDict(entry, error=True) if is_error else entry


def reply_entry(reply: Reply, taken: Collection[str], scrub: Scrub) -> Entry:
    """`taken` holds the ids of the earlier calls."""
    entry: dict[str, Any] = {"role": "assistant", "content": scrub(reply.text)}
    if reply.stop != "end":
        return FrozenDict(entry, stop=reply.stop)
    if reply.calls:
        calls: dict[str, Entry] = {}
        count = len(taken)
        for call in reply.calls:
            id = call.id
            while not id or id in taken or id in calls:
                id = f"call_{(count := count + 1)}"
            calls[id] = FrozenDict(id=id, name=scrub(call.name), args=scrub(_arguments(call.args)))
        entry["calls"] = FrozenList(calls.values())
    if (
        reply.native and scrub(native := plain(reply.native)) == native
    ):  # it is signed, so it can't be redacted
        entry["native"] = native
    if reply.model:
        entry["model"] = reply.model
    return FrozenDict(entry)


def _arguments(args: Any) -> Any:
    """An object wherever the model's text leaves no doubt; else that text."""
    if isinstance(args, str) and len(args) > MAX_ARGUMENT_CHARACTERS:
        return f"(left out: more than {MAX_ARGUMENT_CHARACTERS:,} characters)"
    parsed = args
    try:
        if type(args) is dict:
            return plain(args)
        for _ in range(2):  # some models encode the object twice
            if isinstance(parsed, str):
                parsed = json.loads(parsed) if parsed.strip() else None
        return plain(parsed or {}) if isinstance(parsed, Mapping | None) else text_of(args)
    except (ValueError, RecursionError, InvalidValue):
        return text_of(args)


def is_messages(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return bool(items) and all(
        isinstance(item, Message) or (isinstance(item, Mapping) and "role" in item and "content" in item)
        for item in items
    )


def input_entries(value: Any, scrub: Scrub) -> FrozenList:
    """Text, parts or messages as entries. Other data, such as an earlier step's output, becomes JSON."""
    if value is None or (isinstance(value, str) and not value.strip()):
        raise InvalidUsage("An agent's input is text, parts or a list of messages, and can't be empty.")
    if isinstance(value, list | tuple) and any(isinstance(item, Message) for item in value):
        value = [
            {"role": "user", "content": [item] if isinstance(item, Media) else item}
            if isinstance(item, str | Media)
            else item
            for item in value
        ]
    if not is_messages(value):
        is_parts = (
            isinstance(value, list | tuple) and value and all(isinstance(part, str | Media) for part in value)
        )
        content = _scrubbed(stored_content(value), scrub) if is_parts else result_content(value, scrub, True)
        return FrozenList([FrozenDict(role="user", content=content)])
    entries: list[Entry] = []
    waiting: dict[str, Entry] = {}
    for item in value if isinstance(value, list | tuple) else [value]:
        entry = _given_entry(item, scrub)
        if entry["role"] != "tool":
            entries += [tool_entry(call, MAY_HAVE_RUN, True) for call in waiting.values()]
            waiting = {call["id"]: call for call in entry.get("calls", ())}
        elif call := waiting.pop(entry.get("id", ""), None):
            entry = tool_entry(call, entry["content"], entry.get("error", False))
        else:
            raise InvalidUsage(f"The tool message {entry.get('id')!r} answers no call just before it.")
        entries.append(entry)
    entries += [tool_entry(call, MAY_HAVE_RUN, True) for call in waiting.values()]
    if entries[-1]["role"] == "assistant":
        raise InvalidUsage(
            "A list of messages must end with something to answer, not with an assistant message."
        )
    return FrozenList(entries)


def _given_entry(item: Message | Mapping[str, Any], scrub: Scrub) -> Entry:
    entry = entry_of(item) if isinstance(item, Message) else dict(item)
    if entry["role"] not in ("user", "assistant", "tool"):
        raise InvalidUsage(
            f"Input has user, assistant and tool messages, not {entry['role']!r}. Use .system()."
        )
    if unknown := set(entry) - {"role", "content", "calls", "id", "name", "error", "native"}:
        raise InvalidUsage(
            f"A message has no {min(unknown)!r}. Use Message(role, content, calls=, call_id=)."
        )
    entry.pop("native", None)  # it may be bound to a prefix that we don't have
    content = entry["content"]
    if isinstance(content, list | tuple):
        content = [content_of([part])[0] if _is_stored_media(part) else part for part in content]
    entry["content"] = _scrubbed(stored_content(content), scrub)
    if "calls" in entry:
        entry["calls"] = [{**call, "args": scrub(_arguments(call["args"]))} for call in entry["calls"]]
    frozen: Entry = freeze(entry)
    return frozen


def _is_stored_media(part: Any) -> bool:
    fields = {"type", "data", "media_type", "url", "name"}
    return isinstance(part, Mapping) and part.get("type") in ("image", "file") and set(part) <= fields


def _scrubbed(content: Any, scrub: Scrub) -> Any:
    if isinstance(content, str):
        return scrub(content)
    return freeze(
        [
            scrub(p) if isinstance(p, str) else p | {k: scrub(p[k]) for k in ("url", "name") if k in p}
            for p in content
        ]
    )


def portable(value: Any) -> Any:
    """An input as plain data that any agent or function can be handed later."""
    parts = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(part, Media | Message) for part in parts):
        return input_entries(value, lambda same: same)
    try:
        return plain(value)
    except InvalidValue as error:
        raise InvalidValue(f"Can't record the input {described(value)!r:.80}: {error}.") from None
