"""`agentfootprint dev`: a chat in the terminal that takes up changes to the code."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from footprint import (
    Completed,
    Deny,
    FootprintError,
    Identity,
    InMemoryStore,
    InvalidAnswer,
    Pause,
    Result,
    Retry,
    RunFailed,
    Runnable,
    Usage,
)
from footprint.blocking import block_on
from footprint.failures import describe
from footprint.leases import new_id

from ..models.registry import load
from ..observe.console import Console
from ..observe.summary import dollars
from ..transcript import text_of
from .loading import Deps, load_deps, load_runnable, on_store
from .results import pause_text
from .terminal import say, tell

_HELP = "/why explains the last answer, /save FILE keeps its trace, /new starts afresh, /quit ends."
_WATCHED = (".py", ".md", ".txt", ".yaml", ".yml", ".toml")
_MAX_WATCHED = 5000


def dev(
    target: Annotated[str, typer.Argument(help="The agent, as module:attribute.")],
    deps: Deps = None,
    model: Annotated[str | None, typer.Option(help="Use this model instead of the agent's.")] = None,
    tenant: str | None = None,
    user: str = "dev",
) -> None:
    """Chat with an agent. Its tools really run, and the chat is kept in memory. Saved files are reloaded."""
    sys.dont_write_bytecode = True  # a cached file could hide an edit made within the same second
    if model:
        load(model)
    if sys.stdin.isatty():
        with contextlib.suppress(ImportError):  # Windows' console edits lines by itself
            importlib.import_module("readline")
    with contextlib.closing(Chat(target, deps, model, Identity(tenant, user, new_id()))) as chat:
        tell(f"Chatting with {chat.agent.name}. {_HELP}")
        with contextlib.suppress(EOFError, KeyboardInterrupt):
            while True:
                try:
                    chat.take(_read("you> ").strip())
                except (FootprintError, OSError) as error:
                    tell(f"Error: {error}")


class Chat:
    def __init__(self, target: str, deps: str | None, model: str | None, who: Identity) -> None:
        self._target, self._deps_name, self._model, self._who = target, deps, model, who
        self._store, self._open = InMemoryStore(), contextlib.AsyncExitStack()
        self._modules = set(sys.modules)
        self._last: Result[Any] | None = None
        self._spent = Usage(cost=0)
        self._stamps = _stamps()
        self._load()

    def take(self, line: str) -> None:
        command, _, argument = line.partition(" ")
        if command == "/new":
            self._who, self._last = replace(self._who, conversation=new_id()), None
        elif command in ("/why", "/save") and self._last is None:
            tell("Say something first.")
        elif command == "/why" and self._last:
            say(self._last.trace.why())
        elif command == "/save" and self._last:
            self._last.trace.save(path := argument.strip() or "trace.json")
            tell(f"Saved. See it with: agentfootprint view {path}")
        elif command.startswith("/") and command[1:].isalpha():
            tell(_HELP)
        elif line:
            self._reload_if_changed()
            self._turn(line)

    def close(self) -> None:
        block_on(self._open.aclose())

    def _turn(self, text: str) -> None:
        common: dict[str, Any] = {"identity": self._who, "deps": self._deps, "model": self._model}
        handle = self.agent.run(text, **common)
        try:
            result = handle.sync()
            while result.status == "paused":
                try:
                    answers = {pause.id: _answer(pause) for pause in result.pauses}
                    result = self.agent.resume(result.run_id, answers, **common).sync()
                except InvalidAnswer as error:
                    tell(str(error))
        except RunFailed as failure:
            result = failure.result
        except KeyboardInterrupt:
            result = block_on(self.agent.cancel(handle.run_id, identity=self._who))
        self._last, self._spent = result, self._spent + result.usage
        if result.status == "done" and self.agent.plan.kind != "agent":
            say(text_of(result.output))
        tell(f"So far: {self._spent.total_tokens:,} tokens, {dollars(self._spent.cost)}")

    def _load(self) -> None:
        agent: Runnable[Any] = on_store(load_runnable(self._target), self._store)
        self._deps = block_on(load_deps(self._deps_name))
        agent.plan = replace(agent.plan, watchers=(*agent.plan.watchers, Console(sys.stdout)))
        self.close()
        if isinstance(agent, contextlib.AbstractAsyncContextManager):
            block_on(self._open.enter_async_context(agent))
        self.agent: Runnable[Any] = agent

    def _reload_if_changed(self) -> None:
        if (stamps := _stamps()) == self._stamps:
            return
        self._stamps = stamps
        for name in set(sys.modules) - self._modules:
            if getattr(sys.modules[name], "__file__", None) in stamps:
                del sys.modules[name]
        importlib.invalidate_caches()
        name = self.agent.name
        try:
            self._load()
            tell(
                "Reloaded." if self.agent.name == name else "Reloaded. A new name starts a new conversation."
            )
        except Exception as error:
            tell(f"Still on the old code. {error if isinstance(error, FootprintError) else describe(error)}")


def _stamps() -> dict[str, int]:
    """When each of the project's own files last changed."""
    stamps: dict[str, int] = {}
    for folder, subfolders, names in os.walk(Path.cwd()):
        if "pyvenv.cfg" in names or len(stamps) > _MAX_WATCHED:
            subfolders.clear()
            continue
        subfolders[:] = [n for n in subfolders if not n.startswith((".", "__")) and n != "node_modules"]
        for path in (os.path.join(folder, name) for name in names if name.endswith(_WATCHED)):
            with contextlib.suppress(OSError):
                stamps[path] = os.stat(path).st_mtime_ns
    return stamps


def _read(prompt: str) -> str:
    if (line := input(prompt)).strip() == "/quit":
        raise EOFError
    return line


def _answer(pause: Pause) -> Any:
    say(pause_text(pause))
    if pause.kind == "approval":
        reply = _read("Approve? [y, n, or why not] ").strip()
        return reply.lower() in ("y", "yes") or Deny("" if reply.lower() in ("n", "no") else reply)
    if pause.kind == "in_doubt":
        reply = _read("Did it act? [y, retry, or leave it] ").strip().lower()
        return Completed("It was done.") if reply in ("y", "yes") else Retry() if reply == "retry" else Deny()
    reply = _read("answer> ")
    if pause.schema.get("type") == "string":
        return reply
    with contextlib.suppress(ValueError):
        return json.loads(reply.lower() if reply.lower() in ("true", "false") else reply)
    return {"y": True, "yes": True, "n": False, "no": False}.get(reply.strip().lower(), reply)
