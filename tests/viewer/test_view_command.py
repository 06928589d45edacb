"""`agentfootprint view`, as a process."""

import asyncio
import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import psutil
import pytest
from playwright.sync_api import expect

from agentfootprint import Agent, Identity, mock, tool, tool_call
from agentfootprint.cli import main
from footprint.store import Log, open_store
from tests.viewer.tab import aside, trace_of


@contextmanager
def viewing(*words):
    command = [sys.executable, "-m", "agentfootprint.cli", "view", *map(str, words), "--no-browser", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            process.url = json.loads(process.stdout.readline())["url"]
            yield process
        finally:
            process.terminate()
        assert "Traceback" not in process.stderr.read()


def get(url, **headers):
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc)
    connection.request("GET", f"{parts.path}?{parts.query}", headers=headers)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def command(*words):
    with pytest.raises(SystemExit) as exit:
        aside(main, ["view", *map(str, words)])
    return exit.value.code


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Two tenants each have a run called "r1"."""
    path = tmp_path_factory.mktemp("store") / "runs.db"
    for tenant in ("acme", "globex"):
        agent = Agent.create(mock(f"Hello, {tenant}."), name="greeter").store(path).build()
        trace_of(agent, "Hi.", identity=Identity(tenant), run_id="r1")
    return path


@pytest.fixture(scope="module")
def server(store):
    with viewing(store) as process:
        yield process


def test_a_store_lists_its_runs_and_compares_two(tab, server):
    tab.page.goto(server.url)
    for tenant in ("acme", "globex"):
        tab.page.locator("tr", has_text=tenant).get_by_role("checkbox").check()
    tab.page.get_by_role("button", name="Compare two").click()
    expect(tab.page.locator('[data-part="Output"] .text')).to_have_text(["Hello, acme.", "Hello, globex."])
    tab.page.click("#home")
    tab.page.fill("#search", "GLOBEX")
    expect(tab.page.locator("tbody tr")).to_have_count(1)


@pytest.mark.parametrize("read_only", [False, True])
def test_a_live_run_is_followed_to_its_end(tab, server, store, read_only):
    release = threading.Event()

    @tool(read_only=read_only)
    async def dig() -> str:
        """Take a while."""
        await asyncio.to_thread(release.wait)
        return "gold"

    agent = Agent.create(mock([tool_call("dig"), "Found gold."]), name="miner").tool(dig).store(store).build()
    with ThreadPoolExecutor(1) as thread:
        try:
            tab.page.goto(server.url)
            thread.submit(agent.run_sync, "Dig.", run_id=f"live-{read_only}")
            tab.page.get_by_role("link", name=f"live-{read_only}").click()
            tab.row("dig").click()
            expect(tab.page.locator(".inspector h2")).to_have_text("digrunning")
        finally:
            release.set()
    expect(tab.page.locator("h1")).to_have_text("minerdone")
    assert (tab.title, tab.part("Result", ".text")) == ("dig", ["gold"])


def test_it_listens_on_loopback_and_answers_only_to_its_own_name_and_path(server):
    sockets = psutil.Process(server.pid).net_connections()
    assert [s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN] == ["127.0.0.1"]
    listing, port = server.url + "runs.json", urlsplit(server.url).port
    assert get(listing)[0] == get(listing, Host=f"localhost:{port}")[0] == 200
    for name in ("rebound.example", "localhost.rebound.example", "127.0.0.1.rebound.example", ""):
        status, body = get(listing, Host=f"{name}:{port}")
        assert status == 403 and "r1" not in body
    for path in ("", "runs.json", "wrong/runs.json"):
        assert get(f"http://127.0.0.1:{port}/{path}")[0] == 403


@pytest.mark.parametrize(
    "page", ["run", "run?run=nonsense", "run?run=[1,2,3]", "run.json?run=[null,%22r1%22]", "x"]
)
def test_a_wrong_address_is_not_found(server, page):
    assert get(server.url + page)[0] == 404


def test_a_tenant_confines_the_server_and_ctrl_c_stops_it(store):
    with viewing(store, "r1", "--tenant", "acme") as process:
        home = process.url.partition("run?")[0]
        assert get(process.url)[0] == 200
        assert [run["owner"] for run in json.loads(get(home + "runs.json")[1])["runs"]] == ["acme"]
        assert get(f"{home}run?{urlencode({'run': json.dumps(['globex', 'r1'])})}")[0] == 404
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # a background job's children ignore it
            process.send_signal(signal.SIGINT)
            assert process.wait() == 0


def test_a_trace_file_is_served_or_written_as_a_page(support, tmp_path):
    support.save(file := tmp_path / "trace.json")
    assert command(file, "--out", tmp_path / "page.html") == 0
    with viewing(file) as process:
        assert get(process.url) == (200, (tmp_path / "page.html").read_text())


def test_mistakes_get_one_line_and_spoil_nothing(support, store, server, tmp_path, capsys):
    support.save(file := tmp_path / "trace.json")
    mistakes = {
        "no file": [tmp_path / "missing.json"],
        "no run 'r9'": [store, "r9"],
        "add a run id": [store, "--out", tmp_path / "page.html"],
        "one run or two": [file, file, file],
        "overwrite": [file, "--out", file],
        "another --port": [file, "--port", urlsplit(server.url).port],
    }
    for message, words in mistakes.items():
        assert command(*words) == 2
        assert message in capsys.readouterr().err
    assert json.loads(file.read_text())["length"] == len(support.records)


def test_a_long_list_comes_in_pages_and_is_searched_whole(tab, tmp_path):
    async def fill(store):
        for n in range(502):
            await store.append(Log("run", f"run-{n}-"), 0, [n], "done")

    aside(asyncio.run, fill(open_store(tmp_path / "many.db")))
    with viewing(tmp_path / "many.db") as process:
        tab.page.goto(process.url)
        expect(tab.page.locator("tbody tr")).to_have_count(500)
        tab.page.get_by_role("link", name="Earlier").click()
        expect(tab.page.locator("tbody a")).to_have_text(["run-1-", "run-0-"])
        tab.page.get_by_role("link", name="Latest").click()
        expect(tab.page.locator("tbody tr")).to_have_count(500)
        tab.page.fill("#search", "run-0-")
        expect(tab.page.locator("tbody a")).to_have_text(["run-0-"])
