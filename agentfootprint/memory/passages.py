"""From a document's bytes to passages that can be cited."""

from __future__ import annotations

import io
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from footprint.errors import FootprintError

from .extras import load

Format: TypeAlias = Literal["text", "markdown", "html", "pdf"]

_FRONT_MATTER = re.compile(r"---\n(\w[\w-]*:.*?)\n---(?:\n|\Z)", re.DOTALL)
_EMBEDDED_FILE = re.compile(r"data:[\w/+.-]{1,100};base64,[A-Za-z0-9+/=]+")
_NOT_CONTENT = "title, script, style, template, noscript, nav, svg, [role=navigation], [hidden], a.headerlink"


class UnreadableDocument(FootprintError, ValueError):
    """A document can't be turned into text."""


@dataclass(frozen=True, slots=True)
class Passage:
    text: str
    source: str = ""
    section: str = ""
    """The headings above it, or a web page's title."""
    page: int | None = None
    score: float = 0.0

    @property
    def citation(self) -> str:
        page = f"page {self.page}" if self.page else ""
        return ", ".join(filter(None, [self.source, page, self.section]))


def split(content: str | bytes, format: Format, size: int, encoding: str = "utf-8-sig") -> list[Passage]:
    """Passages of up to `size` characters. None crosses a heading or a page, so an edit moves few of them."""
    splitters = load("semantic_text_splitter", "rag")
    kind = splitters.MarkdownSplitter if format in ("markdown", "html") else splitters.TextSplitter
    splitter = kind(size, overlap=size // 8)
    try:
        sections = list(_READERS[format](content, encoding))
    except FootprintError:
        raise
    except UnicodeError:
        raise UnreadableDocument(
            f"it isn't {encoding.removesuffix('-sig')} text: save it as UTF-8, or pass encoding="
        ) from None
    except RecursionError:
        raise UnreadableDocument("it is nested too deeply") from None
    except Exception as error:  # parsers raise errors of many kinds on damaged files
        raise UnreadableDocument(f"it isn't valid {format} ({error})") from error
    # The splitter is quadratic in the length of unbroken text, so it is given bounded pieces.
    piece = f".{{1,{16 * size}}}"
    pieces = re.compile(rf"{piece}(?:\n\n|\Z)|{piece}\s|{piece}", re.DOTALL).findall
    return [
        replace(section, text=chunk)
        for section in sections
        for text in pieces(section.text)
        for chunk in splitter.chunks(text)
    ]


def _clean(text: str) -> str:
    text = unicodedata.normalize("NFC", text.encode(errors="replace").decode())
    lines = text.removeprefix("\ufeff").replace("\xa0", " ").splitlines()
    return re.sub(r"\n{3,}", "\n\n", "\n".join(line.rstrip() for line in lines)).strip("\n")


def _text(content: str | bytes, encoding: str) -> Iterator[Passage]:
    text = content if isinstance(content, str) else content.decode(encoding)
    if "\0" in text:  # binary data, or UTF-16 with no mark
        raise UnicodeError
    yield Passage(_clean(text))


def _markdown(content: str | bytes, encoding: str) -> Iterator[Passage]:
    text = _EMBEDDED_FILE.sub("", next(_text(content, encoding)).text)
    if front_matter := _FRONT_MATTER.match(text):
        yield Passage(front_matter[1])
        text = text[front_matter.end() :]
    tokens = load("markdown_it", "rag").MarkdownIt().disable("inline").parse(text)
    lines, start = text.split("\n"), 0
    headings: dict[str, str] = {}
    for index, token in enumerate(tokens):
        if token.type == "heading_open" and token.level == 0:
            body, section = "\n".join(lines[start : token.map[0]]), " > ".join(headings.values())
            is_parent = bool(headings) and token.tag > max(headings)
            yield Passage(body.strip("\n") or ("" if is_parent else section), section=section)
            headings = {tag: title for tag, title in headings.items() if tag < token.tag}
            headings[token.tag], start = " ".join(tokens[index + 1].content.split())[:200], token.map[1]
    section = " > ".join(headings.values())
    yield Passage("\n".join(lines[start:]).strip("\n") or section, section=section)


def _html(content: str | bytes, encoding: str) -> Iterator[Passage]:
    page = load("bs4", "rag").BeautifulSoup(content, "html.parser")  # a page declares its own encoding
    title = " ".join(page.title.get_text().split()) if page.title else ""
    for element in page.select(_NOT_CONTENT):
        element.extract()
    plain = {"strip": ["a", "img"], "escape_asterisks": False, "escape_underscores": False}
    converter = load("markdownify", "rag").MarkdownConverter(heading_style="atx", **plain)
    for section in _markdown(converter.convert_soup(page.select_one("main, [role=main]") or page), encoding):
        yield replace(section, section=section.section or title)


def _pdf(content: str | bytes, encoding: str) -> Iterator[Passage]:
    reader = load("pypdf", "rag").PdfReader(io.BytesIO(content if isinstance(content, bytes) else b""))
    if reader.is_encrypted and not reader.decrypt(""):
        raise UnreadableDocument("it needs a password: save a copy without one")
    pages = [_clean(page.extract_text()) for page in reader.pages]
    if not any(pages):
        raise UnreadableDocument("it has no text: if it is a scan, run OCR on it first")
    for number, text in enumerate(pages, 1):
        yield Passage(text, page=number)


_READERS: dict[Format, Callable[[str | bytes, str], Iterator[Passage]]] = {
    "text": _text,
    "markdown": _markdown,
    "html": _html,
    "pdf": _pdf,
}
