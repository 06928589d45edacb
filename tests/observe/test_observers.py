"""Logging, the console view, summaries, and recorders with state for each run."""

import io
import json
import logging
from contextlib import contextmanager

import pytest

from agentfootprint import (
    Agent,
    Context,
    Deny,
    Event,
    Flowchart,
    InvalidUsage,
    Reply,
    Trace,
    Usage,
    mock,
    tool_call,
)
from agentfootprint.observe import Console, Logging, Summary


class Noted(Event, type="tool.noted_in_a_test"):
    name: str


def shop(answer="SECRET answer"):
    async def look(ctx: Context, order: str) -> str:
        ctx.emit("shop.looked", name="SECRET")
        ctx.emit(Noted.type, name="SECRET")
        ctx.check("balance", ">", 0, value=987654)
        return "SECRET result"

    def crash() -> None:
        raise ValueError("SECRET error")

    def pay(to: str) -> None: ...

    calls = [
        tool_call("look", order="SECRET"),
        tool_call("crash"),
        tool_call("look"),
        tool_call("pay", to="SECRET"),
    ]
    script = [Reply("", calls, Usage(100, 10, cost=0.25)), Reply(answer, usage=Usage(200, 5, 90, cost=0.5))]
    builder = Agent.create(mock(script), name="shop").system("SECRET system").tool(look)
    return builder.tool(crash, read_only=True, retries=1).tool(pay, approval=True)


async def to_the_end(agent):
    paused = await agent.run("SECRET question")
    return await agent.resume(paused.run_id, {paused.pauses[0].id: Deny("SECRET reason")})


async def logged(caplog, recorder, level=logging.DEBUG, **options):
    caplog.set_level(level, "agentfootprint.events")
    result = await to_the_end(shop(**options).recorder(recorder).build())
    return result, [record for record in caplog.records if record.name == "agentfootprint.events"]


async def test_every_recorded_event_is_logged_once_and_without_content(caplog):
    result, records = await logged(caplog, Logging())
    assert [record.agentfootprint["type"] for record in records] == [e.type for e in result.trace.events]
    everything = json.dumps([[record.getMessage(), record.agentfootprint] for record in records])
    assert "SECRET" not in everything and "987654" not in everything
    [failure] = [record for record in records if record.levelno == logging.ERROR]
    assert (
        failure.getMessage()
        == f"error.tool run={result.run_id} name='crash' call_id='call_2' error='ValueError'"
    )
    warned = {record.agentfootprint["type"] for record in records if record.levelno == logging.WARNING}
    assert warned == {"tool.retry", "tool.reject", "permission.deny"}


async def test_content_is_logged_if_asked_for_and_cannot_forge_a_line(caplog):
    _, records = await logged(caplog, Logging(content=True), logging.INFO, answer="hi\nERROR forged")
    lines = [record.getMessage() for record in records]
    assert any("SECRET result" in line for line in lines) and any("forged" in line for line in lines)
    assert not any("\n" in line or line.startswith("stage.") for line in lines)


async def test_the_console_shows_a_run_as_it_goes():
    screen, midway = io.StringIO(), []
    builder = shop("It is on its way.").recorder(Console(screen))
    result = await to_the_end(builder.on("model.end", lambda event: midway.append(screen.getvalue())).build())
    lines = [line.strip() for line in screen.getvalue().splitlines()]
    assert lines[0] == f"shop started: {result.run_id}" and midway[1].endswith("It is on its way.")
    assert {"> look(order='SECRET')", "< look: 'SECRET result'", "shop is paused: 110 tokens, $0.2500"} <= {
        *lines
    }
    assert any(line.startswith("? pay(to='SECRET') needs approval") for line in lines)
    assert lines[-2:] == ["It is on its way.", "shop is done: 315 tokens, $0.7500"]


async def test_a_models_text_cannot_drive_the_terminal():
    screen = io.StringIO()
    await Agent.create(mock("[red]a\x1b[2Jb\rc\x9b")).recorder(Console(screen)).build().run("go")
    assert r"[red]a\x1b[2Jb\rc\x9b" in screen.getvalue()


async def test_what_the_terminal_cannot_encode_is_escaped():
    screen = io.TextIOWrapper(io.BytesIO(), "ascii")
    await Agent.create(mock("café")).recorder(Console(screen)).build().run("go")
    assert rb"caf\xe9" in screen.buffer.getvalue()


async def test_a_summary_is_the_same_live_and_from_a_saved_trace(tmp_path):
    live = Summary()
    result = await to_the_end(shop().recorder(live).build())
    result.trace.save(tmp_path / "run.json")
    for summary in (live, Summary.of(Trace.load(tmp_path / "run.json"))):
        assert summary.usage == result.usage == Usage(300, 15, 90, 0, 0.75)
        assert summary.runs == {"paused": 1, "done": 1} and summary.models["mock"].calls == 2
        counts = {name: (t.calls, t.errors, t.retries, t.refused) for name, t in summary.tools.items()}
        assert counts == {"look": (1, 0, 0, 1), "crash": (1, 1, 1, 0), "pay": (0, 0, 0, 1)}
        assert summary.seconds >= 0.07  # the wait before the retry
    assert str(live).splitlines()[2].split()[-4:] == ["300", "90", "15", "$0.7500"]


async def test_a_summary_leaves_out_paused_time_and_what_a_fork_copied():
    agent = shop().build()
    result = await to_the_end(agent)
    assert Summary.of(await agent.fork(result.trace, at=2)).usage.cost == 0.5
    checkpoint = result.checkpoint()
    [row for row in checkpoint["records"] if row[0] == "claim"][-1][2] += 3_600_000
    assert Summary.of(Trace.from_dict(checkpoint)).seconds < 600


async def test_a_summary_on_both_an_agent_and_its_caller_counts_once():
    summary = Summary()
    inner = Agent.create(mock("hi")).recorder(summary).build()
    await Flowchart.create().stage(inner).recorder(summary).build().run("go")
    assert summary.models["mock"].calls == 1


@pytest.mark.parametrize("breaks", ["entering", "hearing", "leaving"])
async def test_a_broken_watcher_is_logged_and_the_run_goes_on(breaks, caplog):
    class Broken:
        @contextmanager
        def watch(self, watched):
            assert breaks != "entering"
            yield lambda event: 1 / (breaks != "hearing")
            assert breaks != "leaving"

    assert (await Agent.create(mock("hi")).recorder(Broken()).build().run("go")).output == "hi"
    assert "failed" in caplog.text


@pytest.mark.parametrize("given", [print, Logging])
def test_what_is_no_recorder_is_refused(given):
    with pytest.raises(InvalidUsage, match="recorder"):
        Agent.create(mock("hi")).recorder(given)
