"""What a client may send, and what it means."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, StrictBool, TypeAdapter, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request

from footprint import Approve, Completed, Deny, Retry
from footprint.pauses import Pause
from footprint.records import Status

from ...messages import File, Image, Part

T = TypeVar("T")


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class Source(BaseModel):
    """Bytes only: a URL would have the model's provider fetch whatever a client names."""

    type: Literal["data"] = "data"
    value: Base64Bytes
    mime_type: str = Field(alias="mimeType", pattern=r"^[\w.+-]+/[\w.+-]+$")


class MediaPart(BaseModel):
    type: Literal["image", "document"]
    source: Source


Content = str | list[Annotated[TextPart | MediaPart, Field(discriminator="type")]]


class Listing(BaseModel):
    status: Status | None = None
    after: str | None = None
    limit: int = Field(100, ge=1, le=1000)


class Answers(Closed):
    answers: dict[str, Any] = Field(min_length=1)


class Verdict(Closed):
    approved: StrictBool
    reason: str = ""
    args: dict[str, Any] | None = None


class Finding(Closed):
    action: Literal["retry", "deny", "completed"]
    reason: str = ""
    value: Any = None


ANSWER_TYPES: dict[str, TypeAdapter[Any]] = {
    "approval": TypeAdapter(Verdict),
    "in_doubt": TypeAdapter(Finding),
}


async def read(request: Request, kind: TypeAdapter[T], limit: int) -> T:
    # A page on another site can post forms and plain text with the user's cookies, but not JSON.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send JSON, with the header Content-Type: application/json.")
    too_large = HTTPException(413, f"The body is over the limit of {limit:,} bytes.")
    if (length := request.headers.get("content-length", "")).isdecimal() and float(length) > limit:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    try:
        return kind.validate_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        raise refusal("The body", error) from None


def checked(kind: TypeAdapter[T], value: Any, what: str) -> T:
    try:
        return kind.validate_python(value)
    except ValidationError as error:
        raise refusal(what, error) from None


def refusal(what: str, error: ValidationError) -> HTTPException:
    faults = [f"{'.'.join(map(str, e['loc'])):.80} {e['msg']:.200}".strip() for e in error.errors()[:3]]
    return HTTPException(422, f"{what} is invalid: {'; '.join(faults)}.")


def user_message(content: Content) -> str | list[Part]:
    """Text and media only, so that nothing in it can pass for another role's message."""
    parts: list[Part] = [content] if isinstance(content, str) else [_part(part) for part in content]
    if not (parts := [part for part in parts if not isinstance(part, str) or part.strip()]):
        raise HTTPException(422, "The message is empty.")
    return content if isinstance(content, str) else parts


def _part(part: TextPart | MediaPart) -> Part:
    if isinstance(part, TextPart):
        return part.text
    return (Image if part.type == "image" else File)(part.source.value, part.source.mime_type)


def answer_of(pause: Pause, given: Any) -> Any:
    """A JSON answer as `resume` takes it."""
    if pause.kind == "question" or (pause.kind == "approval" and isinstance(given, bool)):
        return given
    match checked(ANSWER_TYPES[pause.kind], given, f"The answer to pause {pause.id!r}"):
        case Verdict(approved=True, args=args):
            return True if args is None else Approve(args)
        case Finding(action="retry"):
            return Retry()
        case Finding(action="completed", value=value):
            return Completed(value)
        case refused:
            return Deny(refused.reason)


def pauses_named(ids: Sequence[str] | Mapping[str, Any], pauses: Sequence[Pause]) -> dict[str, Pause]:
    waiting = {pause.id: pause for pause in pauses}
    if unknown := [id for id in ids if id not in waiting]:
        raise HTTPException(409, f"Pause {unknown[0]!r:.80} isn't open. Open: {list(waiting)}.")
    return {id: waiting[id] for id in ids}


def plain_answers_only(request: Request, pause: Pause, answer: Any) -> bool:
    """A client may say yes or no, and answer questions. It may not write a call's arguments or its result."""
    return not isinstance(answer, Approve | Completed)
