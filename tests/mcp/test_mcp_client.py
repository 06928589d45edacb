import asyncio
import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pytest
from starlette.responses import Response

from agentfootprint import (
    Agent,
    Conditional,
    Deny,
    Image,
    InvalidAnswer,
    Loop,
    Parallel,
    Retry,
    RunFailed,
    Sequence,
    mock,
    tool_call,
)
from agentfootprint.integrations.mcp import MCP, MCPUnavailable, connection
from agentfootprint.patterns import reflection
from agentfootprint.phases import Phases
from footprint import InvalidUsage
from tests.mcp.shop_server import NAMES, PNG, shop
from tests.stores.children import child
from tests.support import tools
from tests.support.asgi import serving
from tests.support.processes import Child, is_alive
from tests.support.servers import free_port

HERE = Path(__file__).parent


def caller(*sources, store=None, requests=None):
    """Calls the tools named in its message, as in "echo text=hi; pid", and repeats the last result."""

    def reply(request):
        if requests is not None:
            requests.append(request)
        steps = next(m.text for m in request.messages if m.role == "user").split(";")
        if request.iteration > len(steps):
            return [m for m in request.messages if m.role == "tool"][-1].text
        name, *pairs = steps[request.iteration - 1].split()
        return tool_call(name, **dict(pair.split("=") for pair in pairs))

    builder = Agent.create(mock(reply)).tool(*sources)
    return (builder.store(store) if store else builder).build()


def results(request):
    return [message for message in request.messages if message.role == "tool"]


@pytest.fixture
def log(tmp_path):
    (path := tmp_path / "calls").touch()
    return path


def stdio(log, *arguments, **options):
    return MCP([sys.executable, HERE / "shop_server.py", *arguments], env={"CALLS": str(log)}, **options)


@asynccontextmanager
async def http(log, names=NAMES, port=0):
    async with serving(shop(log, names).streamable_http_app(), port) as url:
        yield f"{url}/mcp"


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.02)


@pytest.fixture(params=["stdio", "http"])
async def everything(request):
    script = tools.npm_package("@modelcontextprotocol/server-everything") / "dist" / "index.js"
    node, wanted = tools.program("node"), ["echo", "get-tiny-image", "get-structured-content", "get-sum"]
    include = [*wanted, "trigger-elicitation-request"]
    if request.param == "stdio":
        yield MCP([node, script, "stdio"], include=include)
        return
    port = free_port()
    command = [node, "--require", HERE / "loopback_only.cjs", script, "streamableHttp"]
    server = Child(command, env={"PORT": str(port)})
    try:
        await until(lambda: psutil.Process(server.pid).net_connections())
        assert [c.laddr.ip for c in psutil.Process(server.pid).net_connections()] == ["127.0.0.1"]
        yield MCP(f"http://127.0.0.1:{port}/mcp", include=include)
    finally:
        server.kill_tree()


async def test_the_reference_server_gives_text_images_data_errors_and_questions(everything):
    requests = []
    async with caller(everything, requests=requests) as agent:
        await agent.run(
            "echo message=hi; get-tiny-image; get-structured-content location=Chicago; get-sum a=x"
        )
        echo, image, weather, error = results(requests[-1])
        assert echo.text == "Echo: hi"
        assert [part.data[:4] for part in image.parts if isinstance(part, Image)] == [b"\x89PNG"]
        assert weather.text.count("temperature") == 1
        assert error.is_error and "number" in error.text
        assert "get-env" not in [spec.name for spec in requests[0].tools]

        paused = await agent.run("trigger-elicitation-request")
        [pause] = paused.pauses
        assert pause.kind == "question" and "name" in pause.schema["properties"]
        assert "Ada" in (await agent.resume(paused.run_id, {pause.id: {"name": "Ada"}})).output


async def test_every_page_is_read_and_names_are_made_unique_and_legal_the_same_way_each_time(log):
    def pid() -> str:
        return "ours"

    offered = []
    async with http(log) as first, http(log, ["echo"]) as second:
        for _ in range(2):
            requests = []
            async with caller(pid, MCP(first), MCP(second, name="other"), requests=requests) as agent:
                await agent.run("orders_find_all; other_echo text=b; pid")
            offered.append([[spec.name for spec in request.tools] for request in requests])
            assert [m.text for m in results(requests[-1])] == ["orders.find/all", "echo b", "ours"]
    assert offered[0] == offered[1] == [offered[0][0]] * 4
    assert set(offered[0][0]) == {*NAMES, "orders_find_all", "mcp_pid", "other_echo"} - {"orders.find/all"}


async def test_images_structured_content_and_the_error_flag_reach_the_model(log):
    requests = []
    async with http(log) as url, caller(MCP(url), requests=requests) as agent:
        await agent.run("rich; fail")
    rich, failed = results(requests[-1])
    assert Image(PNG, "image/png") in rich.parts
    assert "A chart." in rich.text and '{"n":3}' in rich.text and "audio/wav" in rich.text
    assert (failed.is_error, failed.text) == (True, "Out of stock.")


async def test_a_changed_list_of_tools_reaches_the_next_request_and_a_replay_needs_no_server(log):
    requests = []
    async with http(log) as url, caller(MCP(url), requests=requests) as agent:
        result = await agent.run("grow; grown; grow")
    assert log.read_text().split() == ["grow", "grown"]
    assert results(requests[-1])[-1].is_error
    assert (await agent.replay(result.trace)).output == result.output


async def test_a_server_in_a_skill_is_reached_only_once_the_skill_is_loaded(log):
    seen = []

    async def watched(scope, receive, send):
        seen.append(scope["type"])
        await app(scope, receive, send)

    def reply(request):
        reached.append("http" in seen)
        return [tool_call("read_skill", name="shop"), tool_call("echo"), "done"][request.iteration - 1]

    app, reached = shop(log).streamable_http_app(), []
    async with serving(watched) as url:
        builder = Agent.create(mock(reply)).skill(
            "shop", description="Orders", body="Be exact.", tools=[MCP(f"{url}/mcp")]
        )
        async with builder.build() as agent:
            await agent.run("go")
    assert reached == [False, True, True]
    assert log.read_text().split() == ["echo"]


async def test_one_connection_serves_every_task_loop_and_thread_and_closes_from_any(log, caplog):
    source = stdio(log)
    agent = caller(source)
    pids = {(await asyncio.create_task(agent.run("pid"))).output}
    with ThreadPoolExecutor(3) as pool:
        pids |= {r.output for r in pool.map(asyncio.run, [agent.run("pid") for _ in range(3)])}
        [server] = [psutil.Process(int(pid)) for pid in pids]
        pool.submit(asyncio.run, source.aclose()).result()
    assert not is_alive(server)
    assert not [record for record in caplog.records if record.levelname == "ERROR"]

    server = psutil.Process(int((await agent.run("pid")).output))
    del agent, source
    await until(lambda: (gc.collect(), not is_alive(server))[1])  # nobody closed this one


async def test_a_call_that_a_server_dies_in_is_in_doubt_and_later_runs_get_a_new_server(log):
    async with caller(stdio(log)) as agent:
        paused = await agent.run("crash")
        assert [pause.kind for pause in paused.pauses] == ["in_doubt"]
        server = psutil.Process(int((await agent.run("pid")).output))
        server.kill()  # while idle, which must put nothing in doubt
        await until(lambda: not is_alive(server))
        assert (await agent.run("echo text=back")).output == "echo back"
        await agent.resume(paused.run_id, {paused.pauses[0].id: Deny()})
    assert log.read_text().split() == ["crash", "pid", "echo"]


async def test_a_trusted_read_only_hint_lets_a_lost_call_be_sent_again(log):
    async with caller(stdio(log, trust_hints=True)) as agent:
        assert (await agent.run("peek")).output == "peek"
    assert log.read_text().split() == ["peek", "peek"]


async def test_a_read_only_hint_skips_approval_only_if_it_is_trusted(log):
    log.write_text("peek\n")
    async with http(log) as url:
        for options, status in [
            ({}, "paused"),
            ({"trust_hints": True}, "done"),
            ({"read_only": ["peek"]}, "done"),
        ]:
            async with caller(MCP(url, approval=True, **options)) as agent:
                assert (await agent.run("peek")).status == status
                assert (await agent.run("echo")).status == "paused"
        with pytest.raises(RunFailed, match="approval= names 'ehco'"):
            async with caller(MCP(url, approval=["ehco"])) as agent:
                await agent.run("echo")
    assert log.read_text().split() == ["peek"] * 3


async def test_silence_times_out_and_progress_does_not(log):
    async with http(log) as url, caller(MCP(url, timeout=1.2)) as agent:
        hung, slow = await asyncio.gather(agent.run("hang"), agent.run("slow"))
        assert [pause.kind for pause in hung.pauses] == ["in_doubt"]
        assert slow.output == "slow"
        assert (await agent.run("echo")).output == "echo"
    assert log.read_text().count("hang") == 1


async def test_a_listing_that_fails_is_made_again_and_cuts_off_no_call_under_way(log):
    async def flaky(scope, receive, send):
        if faults and (b"mcp-method", b"tools/list") in scope.get("headers", ()):
            return await faults.pop()(scope, receive, send)
        await app(scope, receive, send)

    app, faults = shop(log).streamable_http_app(), []
    async with serving(flaky) as url, caller(MCP(f"{url}/mcp")) as agent:
        slow = asyncio.create_task(agent.run("slow"))
        await until(log.read_text)
        faults.append(Response(status_code=503))
        assert ((await agent.run("echo")).output, (await slow).output, faults) == ("echo", "slow", [])


async def test_a_run_fails_clearly_while_a_server_is_down_and_recovers_when_it_is_back(log):
    port = free_port()
    async with caller(MCP(f"http://user:secret@127.0.0.1:{port}/mcp?key=secret")) as agent:
        async with http(log, port=port):
            await agent.run("echo")
        with pytest.raises(RunFailed, match="Can't use the MCP server") as failure:
            await agent.run("echo text=again")
        assert "secret" not in str(failure.value)
        async with http(log, port=port):
            assert (await agent.recover(failure.value.result.run_id)).output == "echo again"


@pytest.mark.parametrize(
    ("command", "cause"), [(["sleep", "60"], "no answer in 0.3 s"), (["no-such-program"], "No such file")]
)
async def test_a_program_that_is_missing_or_mute_is_reported(command, cause):
    with pytest.raises(MCPUnavailable, match=cause):
        await MCP(command, connect_timeout=0.3).tools()


async def test_a_question_is_answered_from_another_process_without_repeating_the_first_request(log, tmp_path):
    async with http(log) as url:
        async with caller(MCP(url), store=tmp_path / "runs.db") as agent:
            paused, declined = await agent.run("ask who=Ada"), await agent.run("ask who=Bo")
        [pause] = paused.pauses
        assert (pause.question, pause.schema["required"]) == ("Which size for Ada?", ["size"])
        async with caller(MCP(url), store=tmp_path / "runs.db") as agent:
            with pytest.raises(InvalidAnswer, match="integer"):
                await agent.resume(paused.run_id, {pause.id: {"size": "big"}})
            assert (await agent.resume(paused.run_id, {pause.id: {"size": 9}})).output == "accept {'size': 9}"
            assert (
                await agent.resume(declined.run_id, {declined.pauses[0].id: None})
            ).output == "decline None"
    assert log.read_text().split() == ["ask"] * 4  # each run's question, and its answer


async def test_an_older_servers_call_stays_open_for_its_answer_and_is_in_doubt_if_it_was_lost(
    log, monkeypatch
):
    source = stdio(log, "legacy")
    async with caller(source) as agent:
        ada, bo = await agent.run("ask who=Ada"), await agent.run("ask who=Bo")
        assert [r.pauses[0].question for r in (ada, bo)] == ["Which size for Ada?", "Which size for Bo?"]
        assert (
            await agent.resume(ada.run_id, {ada.pauses[0].id: {"size": 1}})
        ).output == "accept {'size': 1}"
        assert log.read_text().split() == ["ask"] * 2

        await source.aclose()
        lost = await agent.resume(bo.run_id, {bo.pauses[0].id: {"size": 2}})
        assert [pause.kind for pause in lost.pauses] == ["in_doubt"]
        assert log.read_text().split() == ["ask"] * 2
        assert (await agent.resume(bo.run_id, {lost.pauses[0].id: Retry()})).output == "accept {'size': 2}"

        # Its question names no call, so while another is under way it goes to nobody.
        monkeypatch.setattr(connection, "ATTRIBUTION_SECONDS", 0.1)
        hung = asyncio.create_task(agent.run("hang"))
        await until(lambda: "hang" in log.read_text())
        assert "can't tell which call" in (await agent.run("ask who=Cy")).output
        assert not hung.done()
        hung.cancel()
        await asyncio.wait([hung])


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("npx server", {}),
        ([], {}),
        ("file:///tmp/x", {}),
        (["x"], {"headers": {}}),
        (["x"], {"read_only": True}),
    ],
)
def test_a_target_or_option_that_cannot_work_is_refused(target, options):
    with pytest.raises(InvalidUsage):
        MCP(target, **options)


COMPOSED = {
    "step": lambda agent: Sequence.create().step(agent).build(),
    "merge": lambda agent: Parallel.create().branch(agent, name="a").merge(agent).build(),
    "merge alone": lambda agent: Parallel.create().branch(str.upper).merge(agent).build(),
    "until": lambda agent: Loop.create().repeat(str.upper).until(agent).build(),
    "when": lambda agent: Conditional.create().when(agent, str.upper).otherwise(str.lower).build(),
    "nested": lambda agent: Loop.create().repeat(COMPOSED["step"](agent)).times(1).build(),
    "tool": lambda agent: caller(COMPOSED["step"](agent).as_tool()),
    "pattern": lambda agent: reflection(agent, agent),
    "phase": lambda agent: Phases.create(mock("Done.")).phase("one", "Work.", agents=[agent]).build(),
}


@pytest.mark.parametrize("compose", COMPOSED.values(), ids=COMPOSED)
async def test_a_composition_closes_the_sources_of_its_agents_once_nobody_holds_them(compose):
    class Source:
        closed = 0

        def tools(self, ctx):
            return []

        async def aclose(self):
            self.closed += 1

    agent = caller(source := Source())
    async with compose(agent):
        async with compose(agent):
            pass
        assert source.closed == 0
    assert source.closed == 1


async def test_leaving_a_composition_ends_the_server_of_an_agent_inside_it(log):
    async with COMPOSED["step"](caller(stdio(log))) as pipeline:
        server = psutil.Process(int((await pipeline.run("pid")).output))
    assert not is_alive(server)


async def test_a_forked_child_starts_its_own_server_and_leaves_its_parents_alone(log):
    forks = """
        from tests.mcp.test_mcp_client import caller, stdio

        agent = caller(source := stdio(location))
        before = (await agent.run("pid")).output
        if not os.fork():
            import gc, signal
            from footprint.blocking import block_on

            signal.alarm(25)  # before the 30 s after which a dead connection is replaced anyway
            say(agent.run_sync("pid").output != before)
            block_on(source.aclose())
            gc.collect()
            os._exit(0)
        os.wait()
        say((await agent.run("pid")).output == before)
    """
    async with child(forks, log) as worker:
        assert [await worker.said(), await worker.said()] == [True, True]
