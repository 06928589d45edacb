"""From a command's words to a store, a trace or the user's own object."""

from __future__ import annotations

import inspect
import os
import pkgutil
import sqlite3
import sys
from collections import deque
from collections.abc import Sequence
from contextlib import closing
from copy import copy
from pathlib import Path
from typing import Annotated, Any

import typer

from footprint import DamagedRecord, Identity, InvalidUsage, NotFound, Runnable, Store
from footprint.conversation import Conversations
from footprint.failures import describe
from footprint.store import LogInfo, open_store
from footprint.threads import resolved

from ..result import Trace
from ..stores.location import is_sqlite_file, shown
from ..stores.sqlite import SQLiteStore

Source = Annotated[str, typer.Argument(help="A trace file, or a store: a SQLite file or a URL.")]
StoreName = Annotated[str, typer.Argument(help="A SQLite file or a URL.")]
RunId = Annotated[str | None, typer.Argument(help="The run's id, if the source is a store.")]
Tenant = Annotated[str | None, typer.Option(help="Only this tenant's runs. The default is every tenant's.")]
Deps = Annotated[
    str | None, typer.Option(help="Its deps, or a function that makes them, as module:attribute.")
]


def is_store(source: str) -> bool:
    """Whether `source` names a store rather than a trace file."""
    if "://" in source:
        return True
    if not os.path.exists(source):
        raise NotFound(f"There is no file {source!r}. Give a trace file, a SQLite file or a URL.")
    if not os.path.isfile(source):  # a pipe can be read only once
        return False
    return is_sqlite_file(source)


def load_store(source: str) -> Store:
    """A store that exists. A mistyped path makes no new one, and adds no tables to another database."""
    store = open_store(source) if is_store(source) else None
    if store is None or (isinstance(store, SQLiteStore) and not _holds_runs(store.location)):
        raise InvalidUsage(f"{source!r} is no store. Give the path or the URL that .store() was given.")
    return store


def _holds_runs(path: str) -> bool:
    if not is_store(path):
        return False
    query = "SELECT 1 FROM sqlite_master WHERE name = 'agentfootprint_schema'"
    try:
        with closing(sqlite3.connect(path)) as database:
            return bool(database.execute(query).fetchone())
    except sqlite3.Error:  # it is locked or damaged, which the store itself explains
        return True


async def find_run(store: Store, run_id: str, tenant: str | None = None) -> LogInfo:
    """The run with this id, whoever owns it. `tenant` picks one where several tenants use the id."""
    named = await store.find("run", within=Identity(tenant) if tenant else None, id=run_id)
    found = [info for info in named if tenant in (None, info.log.owner.tenant or "")]
    if not found:
        whose = "" if tenant is None else f" of tenant {tenant!r}"
        raise NotFound(f"The store has no run {run_id!r}{whose}. `agentfootprint runs` lists them.")
    if len(found) > 1:
        tenants = ", ".join(repr(info.log.owner.tenant or "") for info in found)
        raise InvalidUsage(f"Several tenants have a run {run_id!r}. Pick one with --tenant: {tenants}.")
    return found[0]


async def load_trace(source: str, run_id: str | None = None, tenant: str | None = None) -> Trace:
    """A trace file, or a run in a store."""
    if not is_store(source):
        trace = Trace.load(source)
        try:
            deque(trace.states(), maxlen=0)
        except (LookupError, TypeError, ValueError) as error:
            raise DamagedRecord(f"{source} is damaged: its records don't fit together ({error!r}).") from None
        if run_id not in (None, trace.run_id):
            raise InvalidUsage(f"{source!r} is a trace file, which holds one run. Leave out {run_id!r}.")
        return trace
    if run_id is None:
        raise InvalidUsage(f"{shown(source)!r} is a store: add a run id. `agentfootprint runs` lists them.")
    store = load_store(source)
    if journal := await Conversations(store).load((await find_run(store, run_id, tenant)).log):
        return Trace(journal)
    raise NotFound(f"Run {run_id!r} was deleted.")


async def take_trace(words: Sequence[str | None], tenant: str | None = None) -> tuple[Trace, list[str]]:
    """The run that the first one or two words name, and the words that are left."""
    source, *rest = (word for word in words if word is not None)
    run_id = rest.pop(0) if rest and is_store(source) else None
    return await load_trace(source, run_id, tenant), rest


def check_destination(out: Path, *sources: str) -> None:
    if out.exists() and any(os.path.exists(source) and out.samefile(source) for source in sources):
        raise InvalidUsage(f"--out would overwrite {str(out)!r}, which it reads. Name another file.")
    if not out.parent.is_dir():
        raise InvalidUsage(f"There is no folder {str(out.parent)!r} to write to.")


def load_object(name: str) -> Any:
    """`module:attribute`, looked for in the working folder first. `folder/file.py:attribute` works too."""
    module, _, attribute = name.rpartition(":")
    if not module or not attribute:
        raise InvalidUsage(f"Write {name!r} as module:attribute, such as app:agent for `agent` in app.py.")
    folder = ""
    if module.endswith(".py"):
        folder, module = os.path.split(module.removesuffix(".py"))
    if (folder := os.path.abspath(folder)) not in sys.path:
        sys.path.insert(0, folder)
    try:
        return pkgutil.resolve_name(f"{module}:{attribute}")
    except (Exception, SystemExit) as error:
        raise InvalidUsage(f"Can't load {name!r}: {describe(error)}{_where(error)}") from error


def _where(error: BaseException) -> str:
    """The last line of the user's own code that the error passed through, as no traceback is shown."""
    from sysconfig import get_paths
    from traceback import extract_tb

    ours = (Path(file).parents[up] for file, up in [(__file__, 1), (inspect.getfile(Store), 0)])
    libraries = (
        "<",
        *(f"{folder}{os.sep}" for folder in (*ours, *map(get_paths().get, ["stdlib", "purelib"]))),
    )
    own = [frame for frame in extract_tb(error.__traceback__) if not frame.filename.startswith(libraries)]
    return f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""


def load_runnable(name: str) -> Runnable[Any]:
    """The agent, chart or composition at `module:attribute`."""
    if not isinstance(found := load_object(name), Runnable):
        cure = " Call its build()." if hasattr(found, "build") else ""
        raise InvalidUsage(f"{name!r} is a {type(found).__name__}, not an agent or a chart.{cure}")
    return found


async def load_deps(name: str | None) -> Any:
    found = name and load_object(name)
    return await resolved(found()) if inspect.isroutine(found) or inspect.isclass(found) else found


def on_store(runnable: Runnable[Any], store: Store) -> Runnable[Any]:
    """A twin that uses this store, whichever one the code was built with."""
    moved = copy(runnable)
    moved.store, moved.conversations = store, Conversations(store)
    return moved
