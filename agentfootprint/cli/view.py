"""The command that shows runs in a browser."""

from __future__ import annotations

import asyncio
import json
import webbrowser
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Annotated

import typer

from footprint import InvalidUsage

from ..explain.sources import writing
from ..explain.viewer import to_html
from ..explain.viewer.server import Site, StoreSite, ViewServer, link_to
from ..stores.location import shown
from .loading import Tenant, check_destination, find_run, is_store, load_store, load_trace
from .terminal import AsJson, say, tell


def view(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE [RUN]...", help="One or two trace files, or a store and up to two ids."
        ),
    ],
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Write the page here, and exit.")] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The default is any free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the address in your browser.")] = True,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Show a run, two side by side, or a store's runs as they go on. It listens on 127.0.0.1 only."""
    source, *ids = words
    stored = is_store(source)
    runs = [(source, id) for id in ids] if stored else [(file, None) for file in words]
    if len(runs) > 2:
        raise InvalidUsage(f"The viewer shows one run or two, not {len(runs)}.")
    if stored and not out:
        store = load_store(source)
        logs = [asyncio.run(find_run(store, id, tenant)).log for id in ids]
        site = StoreSite(store, shown(source), tenant)
        return _serve(site, link_to(logs) if logs else "", port, browser, as_json)

    first, *others = [asyncio.run(load_trace(place, id, tenant)) for place, id in runs or [(source, None)]]
    page = to_html(first, compare=others[0] if others else None)
    if not out:
        return _serve(lambda name, query: page, "", port, browser, as_json)
    check_destination(out, *(place for place, _ in runs))
    with writing(out) as file:
        file.write(page.encode())
    _announce("file", str(out), as_json)


def _serve(site: Site, link: str, port: int, browser: bool, as_json: bool) -> None:
    try:
        server = ViewServer(site, port)
    except OSError as error:
        raise InvalidUsage(f"Can't listen on port {port}: {error.strerror}. Give another --port.") from None
    with server, suppress(KeyboardInterrupt):
        _announce("url", server.url + link, as_json)
        tell("Press Ctrl+C to stop.")
        if browser:  # a terminal's browser blocks until it is closed
            Thread(target=webbrowser.open, args=[server.url + link], daemon=True).start()
        server.serve_forever()


def _announce(name: str, place: str, as_json: bool) -> None:
    say(json.dumps({name: place}) if as_json else place)
