"""What a thread adds to any runtime: context, approvals, doubt and masking."""

import asyncio
import json
import sys
import traceback

import pytest

from agentfootprint import Agent, Parallel, mock, tool_call
from agentfootprint.runtimes import Claude, Codex, QwenCode
from agentfootprint.stores.care import delete_user
from footprint import (
    Approve,
    Completed,
    Deny,
    Flowchart,
    Identity,
    InvalidAnswer,
    InvalidUsage,
    Retry,
    RunFailed,
)
from tests.runtimes.scripted_runtime import Scripted, heard

SECRET = "sk-live-0123456789"


@pytest.fixture
def runtime(tmp_path):
    return Scripted(cwd=tmp_path)


def answer(result, value):
    return result.run_id, {result.pauses[0].id: value}


def test_a_thread_overrides_its_runtimes_options_and_leaves_the_rest():
    runtime = Claude(model="a", max_turns=3, env={"A": "1", "B": "1"})
    options = runtime.thread(model="b", env={"B": "2"}).runtime
    assert (options.model, options.max_turns, options.env) == ("b", 3, {"A": "1", "B": "2"})
    assert runtime.model == "a"
    with pytest.raises(InvalidUsage, match="api_kye") as refusal:
        runtime.thread(api_kye=SECRET)
    assert SECRET not in str(refusal.value)


async def test_context_lasts_across_a_restart_until_it_is_reset(runtime, tmp_path):
    await runtime.thread("coder", store=tmp_path / "runs.db").run("one")
    again = runtime.thread("coder", store=tmp_path / "runs.db")
    assert (await again.run("two")).output == "one | two"
    await again.reset()
    assert (await again.run("three")).output == "three"


@pytest.mark.parametrize("how", ["clear", "delete_user", "reset"])
@pytest.mark.parametrize("stored", [False, True])
async def test_a_thread_forgets_with_the_conversation_that_called_it(runtime, tmp_path, stored, how):
    def reply(request):
        last = request.messages[-1]
        return last.text if last.role == "tool" else tool_call("coder", input=last.text)

    thread, who, other = runtime.thread("coder"), Identity("t", "u", "c"), Identity("t", "v", "c")
    builder = Agent.create(mock(reply)).tool(thread.as_tool())
    agent = (builder.store(tmp_path / "runs.db") if stored else builder).build()
    for identity in (who, other):
        await agent.run("one", identity=identity)
    if how == "reset":
        await thread.reset(identity=who)
    else:
        await (agent.session(who).clear() if how == "clear" else delete_user(agent, who))
        assert await agent.store.find(within=who) == []
    assert [(await agent.run("two", identity=each)).output for each in (who, other)] == ["two", "one | two"]


async def test_each_identity_and_each_name_has_its_own_context(runtime, tmp_path):
    thread, other = (runtime.thread(name, store=tmp_path / "runs.db") for name in "ab")
    owners = [None, Identity("t"), Identity("u"), Identity("t", "x"), Identity("t", "x", "c")]
    for word in ("one", "two"):
        outputs = [(await thread.run(f"{word}{n}", identity=who)).output for n, who in enumerate(owners)]
    assert outputs == [f"one{n} | two{n}" for n in range(5)]
    assert (await other.run("hi")).output == "hi"


async def test_as_a_stage_it_keeps_its_context_in_the_store_of_the_run(runtime, tmp_path):
    def chart():
        thread = runtime.thread()
        builder = Flowchart.create().stage(thread, name="a", input="input", into="first")
        return (
            builder.stage(thread, input=lambda _: "check", into="last")
            .store(tmp_path / "runs.db")
            .build("last")
        )

    await chart().run("one")
    assert (await chart().run("two")).output == "one | check | two | check"


async def test_a_thread_is_a_tool_and_a_branch_whose_pauses_reach_the_top(runtime, tmp_path):
    script = [tool_call("coder", input="ask a"), "Delegated."]
    lead = Agent.create(mock(script)).tool(runtime.thread("coder").as_tool()).build()
    both = Parallel.create().branch(lead).branch(runtime.thread("other")).build()
    paused = await both.run("hello")
    done = await both.resume(*answer(paused, True))
    assert list(done.output.values()) == ["Delegated.", "hello"]
    assert (tmp_path / "a").read_text() == "x" and heard(tmp_path)[1] == ["hello"]


async def test_prompts_sent_at_once_take_turns_in_one_session(runtime, tmp_path):
    thread = runtime.thread()
    await asyncio.gather(*(thread.run(word) for word in "abc"))
    assert [sorted(prompts) for prompts in heard(tmp_path)] == [["a", "b", "c"]]


async def test_records_stream_while_the_turn_runs_and_closing_puts_it_in_doubt(runtime):
    thread = runtime.thread("coder")
    async with thread.run("hang") as run:
        async for event in run:
            if event.type == "runtime.record" and event.record["type"] == "heard":
                assert (event.runtime, event.thread, event.record["prompt"]) == ("scripted", "coder", "hang")
                await thread.aclose()
        assert (await run).pauses[0].kind == "in_doubt"


async def test_an_approval_survives_a_restart_and_replays_without_acting(runtime, tmp_path):
    paused = await runtime.thread().run("ask a")
    assert (paused.pauses[0].tool, paused.pauses[0].args["name"]) == ("touch", "a")
    assert not (tmp_path / "a").exists()
    checkpoint = json.loads(json.dumps(paused.checkpoint()))
    done = await runtime.thread().resume(checkpoint, {paused.pauses[0].id: True})
    assert done.output.startswith("ask a | ")
    before = heard(tmp_path)
    assert (await runtime.thread().replay(done.trace)).output == done.output
    assert ((tmp_path / "a").read_text(), heard(tmp_path)) == ("x", before)


@pytest.mark.parametrize(("prompt", "second"), [("insist a a", "a"), ("insist a b", "b")])
async def test_an_approval_covers_one_action_once(runtime, tmp_path, prompt, second):
    thread = runtime.thread()
    again = await thread.resume(*answer(await thread.run(prompt), True))
    assert again.pauses[0].args["name"] == second
    assert (tmp_path / "a").read_text() == "x" and not (tmp_path / "b").exists()


async def test_a_call_that_needs_two_permissions_runs_once_both_are_given(runtime):
    thread = runtime.thread()
    second = await thread.resume(*answer(await thread.run("two permissions"), True))
    assert second.pauses[0].tool == "b"
    assert (await thread.resume(*answer(second, True))).output == "ran"


async def test_an_edited_approval_grants_only_the_edit(runtime, tmp_path):
    thread = runtime.thread()
    await thread.resume(*answer(await thread.run("ask a"), Approve(args={"name": "b"})))
    assert (tmp_path / "b").exists() and not (tmp_path / "a").exists()


async def test_a_refusal_reaches_the_agent_with_its_reason(runtime, tmp_path):
    thread = runtime.thread()
    assert "Not today" in (await thread.resume(*answer(await thread.run("ask a"), Deny("Not today")))).output
    assert "Never" in (await runtime.thread(approve=lambda _: Deny("Never")).run("ask a")).output
    assert not (tmp_path / "a").exists()


async def test_an_approver_grants_at_once_or_leaves_it_to_a_person(runtime, tmp_path):
    result = await runtime.thread(approve=lambda ask: ask.args["name"] == "a" or None).run("ask a b")
    assert (tmp_path / "a").exists() and result.pauses[0].args["name"] == "b"


@pytest.mark.parametrize(
    ("approve", "complaint"),
    [(lambda _: False, "10 refusals"), (lambda _: "no", "returns True"), (lambda _: 1 / 0, "zero")],
)
async def test_an_agent_that_never_gets_a_yes_never_acts(runtime, tmp_path, approve, complaint):
    with pytest.raises(RunFailed, match=complaint):
        await runtime.thread(approve=approve).run("insist a")
    assert not (tmp_path / "a").exists()


@pytest.mark.parametrize("prompt", ["die", "hang"])
async def test_a_turn_that_is_cut_off_is_in_doubt_and_is_not_repeated(runtime, tmp_path, prompt):
    thread = runtime.thread(timeout=1)
    paused = await thread.run(prompt)
    assert (paused.pauses[0].kind, paused.pauses[0].args) == ("in_doubt", {"prompt": prompt})
    with pytest.raises(InvalidAnswer, match="text"):
        await thread.resume(*answer(paused, Completed(7)))
    assert (await thread.resume(*answer(paused, Completed("It did.")))).output == "It did."
    assert (await thread.run("next")).output == f"{prompt} | next"


async def test_a_retry_goes_on_in_the_session_that_was_cut_off(runtime, tmp_path):
    thread = runtime.thread()
    await thread.resume(*answer(await thread.run("die"), Retry()))
    assert heard(tmp_path) == [["die", "die"]]


async def test_a_lost_session_is_an_error_unless_no_turn_ever_ended_in_it(runtime, tmp_path):
    thread = runtime.thread()
    await thread.run("die unsaved")
    assert (await thread.run("one")).output == "one"
    next(tmp_path.glob("*.session")).unlink()
    with pytest.raises(RunFailed, match=r"No such session.*reset\(\)"):
        await thread.run("two")


@pytest.mark.parametrize(
    "options",
    [
        {"api_key": SECRET},
        {"env": {"GITHUB_TOKEN": SECRET}},
        {"secrets": {"PLAIN": SECRET}},
        {"base_url": f"http://me:{SECRET}@localhost/v1"},
        {"settings": {"headers": {"Authorization": f"Bearer {SECRET}"}}},
    ],
)
async def test_a_secret_reaches_no_journal_log_or_error(runtime, tmp_path, caplog, options):
    (tmp_path / "known.txt").write_text(SECRET)
    thread = runtime.thread(store=tmp_path / "runs.db", **options)
    results = [await thread.run(prompt) for prompt in ("leak", "leak die", f"ask {SECRET}")]
    with pytest.raises(RunFailed, match=r"refused \[secret\]") as failure:
        await thread.run("leak fail")
    assert results[0].output == "leak[secret]"
    texts = [json.dumps(result.checkpoint()) for result in [*results, failure.value.result]]
    assert SECRET not in "".join([*texts, *traceback.format_exception(failure.value), caplog.text])
    assert not any(SECRET.encode() in file.read_bytes() for file in tmp_path.glob("runs.db*"))


def test_a_runtime_shows_no_secret():
    runtime = Codex(api_key=SECRET, env={"A": SECRET}, secrets={"B": SECRET}, config={"c": SECRET})
    assert SECRET not in f"{runtime} {runtime!r}"


@pytest.mark.parametrize(
    ("runtime", "complaint"),
    [
        (QwenCode(program="no-such-qwen"), "npm install -g @qwen-code"),
        (Codex(cwd="no-such-dir"), "not a folder"),
    ],
)
async def test_an_agent_that_cannot_start_fails_with_the_cure(runtime, complaint):
    with pytest.raises(RunFailed, match=complaint):
        await runtime.thread().run("Hi")


@pytest.mark.parametrize(
    ("kind", "module", "extra"),
    [(Claude, "claude_agent_sdk", "claude"), (Codex, "openai_codex", "codex"), (QwenCode, "acp", "acp")],
)
async def test_a_missing_sdk_names_its_extra(monkeypatch, kind, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(RunFailed, match=rf"agentfootprint\[{extra}\]"):
        await kind().thread().run("Hi")


@pytest.mark.parametrize("kind", [Claude, Codex, QwenCode])
async def test_a_program_that_exits_at_once_is_a_failure_and_not_a_doubt(kind, tmp_path):
    program = tmp_path / "broken"
    program.write_text("#!/bin/sh\necho 'bad install' >&2\nsleep 0.2\nexit 3\n")
    program.chmod(0o755)
    with pytest.raises(RunFailed, match="TurnFailed") as failure:
        await kind(program=program).thread().run("Hi")
    assert failure.value.result.pauses == []


@pytest.mark.parametrize("prompt", ["", " \n", None, [{"role": "user", "content": "Hi"}]])
async def test_a_prompt_is_text(runtime, prompt):
    with pytest.raises(InvalidUsage, match="takes a prompt"):
        await runtime.thread().run(prompt)
