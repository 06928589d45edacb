"""Skills in the open Agent Skills format: a folder each, with a SKILL.md and any files that it refers to."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from mimetypes import guess_type
from pathlib import Path
from typing import Any

from footprint import InvalidUsage

from ..messages import File, Image
from ..models.media import IMAGE_TYPES
from ..tools import Tool, ToolError, ToolLike
from .context import Context
from .injection import Injection, skill

MAX_FILE_BYTES = 5_000_000
MAX_HEADER_BYTES = 20_000
_LISTED_FILES = 100
_NAME = re.compile(r"[^\W_]+(-[^\W_]+)*")
_PARTS = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$(.*)", re.DOTALL | re.MULTILINE)
_UNQUOTED = re.compile(r"""^(?!name:)([\w-]+):[ \t]+(?=[^\s"'>|#])""", re.IGNORECASE | re.MULTILINE)


def load_skills(
    folder: str | os.PathLike[str], *, tools: Mapping[str, Sequence[ToolLike]] | None = None
) -> list[Injection[Any]]:
    """The skill in `folder`, or those at any depth below it. `tools` gives skills their tools, by name."""
    root, tools = Path(folder).expanduser(), tools or {}
    if root.name.lower() == "skill.md" and root.is_file():
        root = root.parent
    if not root.is_dir():
        raise InvalidUsage(f"There is no folder of skills at {root}.")
    found: dict[str, tuple[Path, str, str]] = {}
    for file in _manifests(root, set()):
        name, description, body = _parse(file)
        if name in found:
            raise InvalidUsage(f"{file} and {found[name][0]} both name the skill {name!r}. Rename one.")
        found[name] = file, description, body
    if not found:
        raise InvalidUsage(f"{root} has no skills. Each is a folder that holds a SKILL.md.")
    if unknown := [name for name in tools if name not in found]:
        raise InvalidUsage(f"tools= names the skill {unknown[0]!r}, but {root} has {list(found)}.")
    skills = []
    for name, (file, description, body) in found.items():
        own = list(tools.get(name, ()))
        if resources := _resources(file):
            reader = _reader(name, file.parent.resolve())
            own.append(reader)
            body += f"\n\nThis skill's files, to read with {reader.name} when needed: {', '.join(resources)}"
        skills.append(skill(name, description=description, body=body, tools=own))
    return skills


def _manifests(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Links are followed, since that is how tools share skills, and each folder counts once."""
    seen.add(folder.resolve())
    entries = sorted(folder.iterdir())
    if own := [path for path in entries if path.name.lower() == "skill.md"]:
        yield own[0]
        return
    for path in entries:
        if path.is_dir() and not _is_clutter(path.name) and path.resolve() not in seen:
            yield from _manifests(path, seen)


def _is_clutter(folder: str) -> bool:
    return folder.startswith((".", "__")) or folder == "node_modules"


def _parse(file: Path) -> tuple[str, str, str]:
    import yaml

    def invalid(problem: str) -> InvalidUsage:
        return InvalidUsage(f"{file} {problem}")

    if file.stat().st_size > MAX_FILE_BYTES:
        raise invalid(f"is over {MAX_FILE_BYTES:,} bytes. Move the details into files beside it.")
    try:
        parts = _PARTS.match(file.read_text("utf-8-sig"))
        if not parts or len(parts[1]) > MAX_HEADER_BYTES:
            raise invalid(
                "must begin with a short header, with name: and description:, between two --- lines."
            )
        pasted = parts[1].replace("\N{NO-BREAK SPACE}", " ")  # from a web page; YAML takes it for a letter
        # Unquoted text is meant as typed. YAML would refuse "Use when: asked" and cut "order #12" short.
        as_typed = _UNQUOTED.sub(r"\1: >-\n ", pasted)
        header = yaml.load(as_typed, yaml.BaseLoader)  # it builds only strings, lists and dicts
    except UnicodeDecodeError:
        raise invalid("isn't UTF-8. Save it as UTF-8.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise invalid(f"has a header that isn't YAML: {error}") from None
    fields = {str(key).lower(): value for key, value in header.items()} if isinstance(header, dict) else {}
    name, description = fields.get("name", file.parent.resolve().name), fields.get("description")
    if not isinstance(name, str) or len(name) > 64 or not _NAME.fullmatch(name):
        raise invalid(f"needs a name: of up to 64 letters, digits and single hyphens, not {name!r:.80}.")
    if not isinstance(description, str) or not description.strip():
        raise invalid("needs a description:, by which the model knows when to load the skill.")
    return name.lower(), " ".join(description.split()), parts[2].strip()


def _resources(manifest: Path) -> list[str]:
    home, names = manifest.parent, []
    for folder, subfolders, files in os.walk(home):
        subfolders[:] = sorted(name for name in subfolders if not _is_clutter(name))
        paths = (Path(folder, name) for name in sorted(files) if not name.startswith("."))
        names += [path.relative_to(home).as_posix() for path in paths if path != manifest]
        if len(names) > _LISTED_FILES:
            return [*names[:_LISTED_FILES], "and more"]
    return names


def _reader(name: str, home: Path) -> Tool:
    def read(ctx: Context[Any], args: Mapping[str, Any]) -> str | Image | File:
        path = str(args.get("path"))
        try:
            file = (home / path.replace("\\", "/")).resolve()  # links too must stay inside
            if any(part.startswith(".") for part in file.relative_to(home).parts) or not file.is_file():
                raise FileNotFoundError
        except (OSError, ValueError, RuntimeError):
            raise ToolError(f"The {name} skill has no file {path!r}.") from None
        if file.stat().st_size > MAX_FILE_BYTES:
            raise ToolError(f"{path} is over {MAX_FILE_BYTES:,} bytes, which is too large to read.")
        kind = guess_type(file.name)[0]
        if kind in (*IMAGE_TYPES, "application/pdf"):
            return Image.from_path(file) if kind in IMAGE_TYPES else File.from_path(file)
        try:
            return file.read_text("utf-8-sig")
        except UnicodeDecodeError:
            raise ToolError(f"{path} isn't UTF-8 text, an image or a PDF.") from None

    tool_name = f"read_{re.sub(r'[^a-z0-9-]', lambda c: f'{ord(c[0]):x}', name)[:54]}_file"
    schema = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
    return Tool.from_schema(tool_name, f"Read a file of the {name} skill.", schema, read, read_only=True)
