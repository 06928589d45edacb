"""Which replies counted. A request's recorded reply is the model's last, which a hook may have set aside."""

from __future__ import annotations

from collections.abc import Iterator

from footprint.imported import suspecting_damage
from footprint.records import Note

from ..events import ModelReplaced
from ..messages import Message, message_of
from ..requests import SentRequest
from ..result import Trace


def exchanges(trace: Trace) -> Iterator[tuple[SentRequest, Message | None]]:
    """Each request, and the reply that a hook put in place of the recorded one, if they differ."""
    with suspecting_damage(trace.journal.imported):
        chosen = {
            r.path.rpartition("/")[0]: message_of(
                {"role": "assistant", "content": r.data["text"], "calls": r.data["calls"]}
            )
            for r in trace.records
            if type(r) is Note and r.type == ModelReplaced.type
        }
    for sent in trace.requests():
        reply = chosen.get(f"{sent.path}/call_model#{sent.iteration}".lstrip("/"))
        is_same = reply and sent.reply and (reply.text, reply.calls) == (sent.reply.text, sent.reply.calls)
        yield sent, None if is_same else reply
