"""A team's agents, and pipelines over them as commands."""

import asyncio
import gc
import io
import json
import weakref
from pathlib import Path

import pytest
import typer
from pydantic import BaseModel
from typer.testing import CliRunner

from agentfootprint import Agent, Image, Sequence, mock
from agentfootprint.cli.prompt import prompt
from agentfootprint.teams import AgentConfig, Team, command, main
from footprint import Flowchart, InvalidUsage
from tests.runtimes.coding_agents import KEY, rig
from tests.runtimes.scripted_runtime import Scripted, heard

SECRET = "sk-live-0123456789"
TEAM = """
runtimes:
  scripted:
threads:
  main: {runtime: scripted}
agents:
  plain: {thread: main}
  reviewer:
    thread: main
    template: "Review {{ path }} for {{focus}}"
    constants: {focus: bugs}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("team.yaml").write_text(TEAM)


def team_with(more="", *kinds):
    Path("more.yaml").write_text(more)
    return Team.load("team.yaml", "more.yaml", kinds=[Scripted, *kinds])


@pytest.mark.parametrize(
    ("variables", "sent"),
    [
        ({"path": "a.py"}, "Review a.py for bugs"),
        ({"path": 7, "focus": "style"}, "Review 7 for style"),
        ({"path": r"{{ focus }} \1 {{ gone }}"}, r"Review {{ focus }} \1 {{ gone }} for bugs"),
        ({"path": "", "prompt": "Quickly."}, "Review  for bugs\n\nQuickly."),
    ],
)
async def test_a_template_is_filled_from_the_call_and_then_from_constants(variables, sent, tmp_path):
    await team_with().agent("reviewer").run(variables)
    assert heard(tmp_path) == [[sent]]


async def test_a_missing_variable_is_refused_before_the_agent_starts(tmp_path):
    with pytest.raises(InvalidUsage, match="needs 'path'"):
        await team_with().agent("reviewer").run("Hello")
    assert heard(tmp_path) == []


async def test_agents_on_one_thread_share_its_context_and_a_fresh_one_does_not():
    async with team_with("store: runs.db") as team:
        assert team.agent("plain") is team.agent("plain")
        await team.agent("reviewer").run({"path": "a"})
        fresh = team.agent("plain", fresh=True)
        await fresh.run("one")
        assert (await fresh.run("two")).output == "one | two"
    async with team_with("store: runs.db") as restarted:
        assert (await restarted.agent("plain").run("And?")).output == "Review a for bugs | And?"


async def test_a_custom_kind_is_made_when_first_used_and_everything_is_closed():
    log = []

    class Shouter(AgentConfig):
        kind = "shouter"
        marks: int = 1

        def make(self, name, team):
            async def shout(scope):
                scope["said"] = await scope.call(team.thread(self.thread), scope["input"]) + "!" * self.marks

            def close():
                log.append(f"closed {name}")
                raise OSError("It would not close.")

            log.append(f"made {name}")
            chart = Flowchart.create(name).stage(shout).build("said")
            chart.close = close
            return chart

    team = team_with("agents: {a: {kind: shouter, thread: main, marks: 2}, b: {kind: shouter}}", Shouter)
    assert log == []
    assert (await team.agent("a").run("hi")).output == "hi!!"
    team.agent("a", fresh=True)
    with pytest.raises(OSError, match="would not"):
        async with team.agent("plain").run("hang") as run:
            async for event in run:
                if event.type == "runtime.record":
                    await team.aclose()
    assert log == ["made a", "made a", "closed a", "closed a"]
    with pytest.raises(InvalidUsage, match="closed"):
        team.agent("a")


async def test_a_team_lets_go_of_fresh_threads_that_are_no_longer_used():
    async with team_with("store: runs.db") as team:
        agent = team.agent("plain", fresh=True)
        await agent.run("one")
        threads = [weakref.ref(agent.thread), weakref.ref(team.thread("main", fresh=True))]
        del agent
        await team.agent("plain").run("two")
        gc.collect()
        assert [thread() for thread in threads] == [None, None]


def test_agents_that_are_made_of_each_other_are_refused_by_name():
    class Alias(AgentConfig):
        kind = "alias"
        of: str

        def make(self, name, team):
            return team.agent(self.of)

    team = team_with("agents: {a: {kind: alias, of: b}, b: {kind: alias, of: a}}", Alias)
    with pytest.raises(InvalidUsage, match="a > b > a"):
        team.agent("a")


@pytest.mark.parametrize("fresh", [False, True])
async def test_closing_a_team_ends_its_turns(fresh):
    started = asyncio.Event()
    async with Team.load("team.yaml", kinds=[Scripted], on_record=lambda _: started.set()) as team:
        running = asyncio.create_task(team.agent("plain", fresh=fresh).run("hang"))
        await started.wait()
        gc.collect()
    assert (await running).pauses[0].kind == "in_doubt"


async def test_one_agent_cannot_record_anothers_secret():
    Path("known.txt").write_text(SECRET)
    team = team_with(f"runtimes: {{codex: {{api_key: {SECRET}}}}}")
    result = await team.agent("plain").run(f"leak {SECRET}")
    assert result.output == "leak [secret][secret]" and SECRET not in json.dumps(result.checkpoint())


async def review(team: Team, path: str, max_rounds: int = 1, strict: bool = False) -> str:
    """Review a file.

    Args:
        path: The file to look at.
    """
    for _ in range(max_rounds):
        result = await team.agent("reviewer").run({"path": path, "focus": "everything" if strict else None})
    return result.output


async def review_all(team: Team, path: list[Path]) -> dict:
    return {"last": [await review(team, one.name) for one in path][-1]}


async def say(team: Team, text: str) -> str:
    return (await team.agent("plain").run(text)).output


@pytest.fixture
def run_main(capsys):
    def run(*args):
        with pytest.raises(SystemExit) as exit:
            main(review, review_all, say, kinds=[Scripted], args=args)
        return exit.value.code, *capsys.readouterr()

    return run


def test_a_pipeline_gets_typed_options_and_merged_configs(run_main):
    Path("more.yaml").write_text("agents: {reviewer: {template: '{{path}}/{{focus}}'}}")
    configs = "--config", "team.yaml", "--config", "more.yaml"
    code, out, err = run_main("review", "--path", "a", "--max-rounds", "2", "--strict", *configs)
    assert (code, out) == (0, "a/everything | a/everything\n")
    first = {"runtime": "scripted", "thread": "main", "record": {"type": "heard", "prompt": "a/everything"}}
    assert [json.loads(line) for line in err.splitlines()][::2] == [first, first]
    assert run_main("review", "--path", "a", "--max-rounds", "x", *configs)[0] == 2


def test_pipelines_compose_by_calling_each_other(run_main):
    _, out, _ = run_main("review-all", "--path", "x/a", "--path", "b", "--config", "team.yaml")
    assert json.loads(out) == {"last": "Review a for bugs | Review b for bugs"}


def test_an_answer_that_is_not_json_is_printed_as_its_text(capsys):
    class Report:
        def __str__(self):
            return "All fine."

    async def report(team: Team):
        return [Report()]

    with pytest.raises(SystemExit):
        main(report, kinds=[Scripted], args=["--config", "team.yaml"])
    assert json.loads(capsys.readouterr().out) == ["All fine."]


def test_help_comes_from_the_signature_and_the_docstring(run_main):
    _, out, _ = run_main("review", "--help")
    assert all(text in out for text in ("Review a file.", "The file to look at.", "--max-rounds", "--config"))
    assert "--team" not in out and "Args:" not in out


@pytest.mark.parametrize(
    ("flags", "acts"), [([], False), (["--approve", "none"], False), (["--approve", "all"], True)]
)
def test_a_command_grants_permission_only_when_told_to(run_main, flags, acts):
    code, _, _ = run_main("say", "--text", "ask made", "--config", "team.yaml", *flags)
    assert (code, Path("made").exists()) == (0, acts)


@pytest.mark.parametrize(("typed", "acts"), [("y\n", True), ("\n", False)])
def test_at_a_terminal_a_command_asks(run_main, monkeypatch, typed, acts):
    terminal = io.StringIO(typed)
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", terminal)
    _, _, err = run_main("say", "--text", "ask made", "--config", "team.yaml")
    assert 'Allow touch {"name": "made"' in err and Path("made").exists() == acts


@pytest.mark.parametrize(
    ("text", "config", "status", "complaint"),
    [
        ("fail", "team.yaml", 1, "refused"),
        ("die", "team.yaml", 3, "paused"),
        ("hi", "gone.yaml", 2, "gone.yaml"),
    ],
)
def test_a_failure_is_a_message_and_an_exit_status(run_main, text, config, status, complaint):
    code, out, err = run_main("say", "--text", text, "--config", config)
    assert (code, out) == (status, "") and complaint in err.splitlines()[-1]


def test_a_function_that_cannot_be_a_command_is_refused():
    async def clash(team, config: str): ...

    for function, complaint in [(clash, "--config"), (lambda team: None, "async")]:
        with pytest.raises(InvalidUsage, match=complaint):
            command(function)


def test_the_prompt_command_drives_a_real_agent_and_continues_its_thread(tmp_path):
    app = typer.Typer()
    app.command()(prompt)
    with rig("codex", tmp_path / "codex") as agent:
        options = agent.runtime.model_dump(mode="json", exclude={"api_key"})
        Path("a.yaml").write_text(
            TEAM.replace("  scripted:", f"  scripted: {json.dumps(options | {'kind': 'codex'})}")
        )
        Path("secret.yaml").write_text(f"store: runs.db\nruntimes: {{scripted: {{api_key: {KEY}}}}}")
        agent.script += [f"Found {KEY}.", "Nothing more.", "Hello."]
        shared = ["--config", "a.yaml", "--config", "secret.yaml", "--agent"]
        first = CliRunner().invoke(app, [*shared, "reviewer", "--var", "path=a=b", "--prompt", "Be kind."])
        second = CliRunner().invoke(app, [*shared, "plain", "--prompt", "-"], input="More?")
        CliRunner().invoke(app, [*shared, "plain", "--prompt", "Hi", "--reset"])
        wrong = CliRunner().invoke(app, [*shared, "reviwer", "--prompt", "Hi"])
    assert (first.stdout, second.stdout) == ("Found [secret].\n", "Nothing more.\n")
    assert {json.loads(line)["runtime"] for line in first.stderr.splitlines()} == {"codex"}
    assert KEY not in first.stderr
    assert all(text in agent.prompts[1] for text in ("Review a=b for bugs", "Be kind.", "More?"))
    assert "Be kind." not in agent.prompts[2]
    assert wrong.exit_code == 2 and "Did you mean 'reviewer'" in wrong.stderr


async def test_a_typed_output_fills_a_template_and_reaches_a_thread_as_json():
    class Target(BaseModel):
        path: str

    picker, team = Agent.create(mock('{"path": "a.py"}'), output_type=Target).build(), team_with()
    for step, heard_by_it in [
        (team.agent("reviewer", fresh=True), "Review a.py for bugs"),
        (team.thread("main", fresh=True), '{"path":"a.py"}'),
    ]:
        assert (await Sequence.create().step(picker).step(step).build().run("Pick.")).output == heard_by_it
    with pytest.raises(InvalidUsage, match="not messages or media"):
        await team.thread("main").run(["See", Image(b"PNG", "image/png")])
