"""The viewer on a loopback port: one page, or a store's runs as they go on."""

from __future__ import annotations

import asyncio
import json
import re
import secrets
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, urlencode

from footprint import FootprintError, Identity, InvalidUsage, NotFound, Store
from footprint.conversation import Conversations
from footprint.store import Log, LogInfo

from ...result import Trace
from ..listing import latest_runs
from .data import data_of
from .page import list_page, run_page

Query = Mapping[str, Sequence[str]]
Site = Callable[[str, Query], str | Mapping[str, Any] | None]
"""From a page's name and query to HTML, JSON, or None for no news."""

_LISTED = 500
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def link_to(logs: Sequence[Log]) -> str:
    return "run?" + urlencode([("run", _name(log)) for log in logs])


def _name(log: Log) -> str:
    return json.dumps([log.owner.tenant, log.id], separators=(",", ":"))


class StoreSite:
    """It only reads. With `tenant`, no other tenant's run can be reached."""

    def __init__(self, store: Store, title: str, tenant: str | None = None) -> None:
        self._store, self._title = store, title
        self._within = None if tenant is None else Identity(tenant)

    def __call__(self, page: str, query: Query) -> str | Mapping[str, Any] | None:
        if page == "":
            return list_page(self._title)
        if page == "runs.json":
            return asyncio.run(self._list(query))
        if page == "run.json":
            return asyncio.run(self._runs(query))
        if page == "run" and (data := asyncio.run(self._runs(query))):
            return run_page(data, served=True)
        raise NotFound("There is no such page.")

    async def _list(self, query: Query) -> dict[str, Any]:
        """A page of runs, and if there are earlier ones the position that they come before."""
        wanted, before = query.get("find", [""])[0].casefold(), query.get("before", [""])[0]

        def matches(info: LogInfo) -> bool:
            log = info.log
            return wanted in f"{log.id} {log.runnable} {info.status} {_owner(log)}".casefold()

        end = int(before) if re.fullmatch("[0-9]{1,18}", before) else None
        found = await latest_runs(self._store, _LISTED + 1, within=self._within, before=end, keep=matches)
        page = found[:_LISTED]
        return {
            "runs": [_row(info) for info in page],
            "earlier": page[-1].position if found[_LISTED:] else None,
        }

    async def _runs(self, query: Query) -> dict[str, Any] | None:
        infos = [await self._find(name) for name in query.get("run", [""])[:2]]
        version = "-".join(str(info.length) for info in infos)
        if version in query.get("version", ()):
            return None
        journals = [await Conversations(self._store).load(info.log) for info in infos]
        if not all(journals):
            raise NotFound("That run was deleted.")
        return {**data_of([Trace(journal) for journal in journals if journal]), "version": version}

    async def _find(self, name: str) -> LogInfo:
        with suppress(ValueError, RecursionError, InvalidUsage):
            match json.loads(name):
                case [tenant, str(id)]:
                    within = self._within or (Identity(tenant) if tenant else None)  # which spares a search
                    for info in await self._store.find("run", within=within, id=id):
                        if info.log.owner.tenant == tenant:
                            return info
        raise NotFound("The store has no such run.")


def _owner(log: Log) -> str:
    return " / ".join(filter(None, (log.owner.tenant, log.owner.user, log.owner.conversation)))


def _row(info: LogInfo) -> dict[str, Any]:
    log = info.log
    return {
        "key": _name(log),
        "id": log.id,
        "name": log.runnable,
        "status": info.status,
        "owner": _owner(log),
        "records": info.length,
        "updated": info.updated,
    }


class ViewServer(ThreadingHTTPServer):
    """Listens on 127.0.0.1 only.

    It answers only to that name and localhost, so a site that points its own name here gets nothing; and only
    under a random path, so neither do this machine's other users.
    """

    def __init__(self, site: Site, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.site, self.secret = site, secrets.token_urlsafe(16)
        self.url = f"http://127.0.0.1:{self.server_port}/{self.secret}/"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # a tab was closed
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: ViewServer
    timeout = 30

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        secret, _, page = path.removeprefix("/").partition("/")
        # Any port will do, since a tunnel may bring this one to another.
        if self.headers.get("Host", "").partition(":")[0].lower() not in ("127.0.0.1", "localhost"):
            return self._send(HTTPStatus.FORBIDDEN, "This server answers only to 127.0.0.1 and localhost.")
        if not secrets.compare_digest(secret.encode(), self.server.secret.encode()):
            return self._send(HTTPStatus.FORBIDDEN, "Open the whole address that the command printed.")
        try:
            answer = self.server.site(page, parse_qs(query))
        except NotFound as error:
            return self._send(HTTPStatus.NOT_FOUND, str(error))
        except FootprintError as error:
            return self._send(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        if answer is None:
            self._send(HTTPStatus.NO_CONTENT, "")
        elif isinstance(answer, str):
            self._send(HTTPStatus.OK, answer, "text/html")
        else:
            self._send(HTTPStatus.OK, json.dumps(answer, separators=(",", ":")), "application/json")

    def _send(self, status: HTTPStatus, text: str, kind: str = "text/plain") -> None:
        body = text.encode(errors="replace")
        self.send_response(status)
        headers = {**_HEADERS, "Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Each open page asks for news every second, which is no news."""
