"""Finding and reading the files to index."""

import os
from collections.abc import Iterator
from pathlib import Path

from .passages import Format, UnreadableDocument

MAX_DOCUMENT_BYTES = 50 * 2**20

FORMATS: dict[str, Format] = {
    **dict.fromkeys([".txt", ".text", ".rst"], "text"),
    **dict.fromkeys([".md", ".markdown", ".mdx"], "markdown"),
    **dict.fromkeys([".html", ".htm", ".xhtml"], "html"),
    ".pdf": "pdf",
}


def files_under(root: Path) -> Iterator[Path]:
    """Without hidden files, editors' lock files, or links that lead out of the folder."""

    def refuse(error: OSError) -> None:  # otherwise the folder's documents would count as deleted
        raise UnreadableDocument(f"{error.filename} can't be listed: {error.strerror}.")

    for folder, folders, names in os.walk(root, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX", "node_modules"))]
        files = (Path(folder, name) for name in names if not name.startswith((".", "~$")))
        yield from (file for file in files if file.is_file() and file.resolve().is_relative_to(root))


def read_file(file: Path) -> tuple[bytes, Format]:
    if (format := FORMATS.get(file.suffix.lower())) is None:
        raise UnreadableDocument(f"its name ends in none of {', '.join(FORMATS)}")
    try:
        check_size(file.stat().st_size)
        return file.read_bytes(), format
    except OSError as error:
        raise UnreadableDocument(f"it can't be read ({error.strerror})") from error


def check_size(size: int) -> None:
    if size > MAX_DOCUMENT_BYTES:
        raise UnreadableDocument(f"it is larger than {MAX_DOCUMENT_BYTES // 2**20} MB: split it")
