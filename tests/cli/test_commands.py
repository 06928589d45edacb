"""The command line, as a user's shell sees it."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import pytest

from agentfootprint import Identity, Trace
from agentfootprint.cli.app import COMMANDS, main

SHOP = """
from agentfootprint import Agent, Context, Flowchart, mock, tool, tool_call

ESCAPES = "\\x1b]0;title\\x07\\x1b[2J\\x9b\\r\\u202e"
refunds = []

@tool(approval=True)
def refund(ctx: Context[list], amount: int) -> str:
    print("noise")
    ctx.deps.append(amount)
    return "ok" + ESCAPES

def builder(system="Help."):
    script = [tool_call("refund", amount=40), "Done" + ESCAPES]
    return Agent.create(mock(script), deps_type=list).system(system).tool(refund)

agent, changed, unbuilt = builder().build(), builder("Hinder.").build(), builder()

async def assess(scope):
    scope["verdict"] = "reject" if scope.check("score", "<", 600) else "approve"

async def form(scope):
    scope["zip"], scope["age"] = await scope.ask("Zip?", str), await scope.ask("Age?", int)

loan, survey = Flowchart.create("loan").stage(assess).build(), Flowchart.create("survey").stage(form).build()
cheap, liar = mock("It was asked to [#0]." + ESCAPES), mock("See [#999].")
shout = str.upper
"""
HASTY = """
import asyncio, signal, sys
from agentfootprint import Agent, mock, tool, tool_call

@tool(approval=True)
def pay() -> None:
    with open("paid", "a") as file:
        file.write("x")

async def reply(request):
    if request.iteration > 1:
        signal.raise_signal(signal.SIGINT)
        await asyncio.sleep(30)
    return tool_call("pay")

if sys.argv[1:2] == ["resume"]:  # a background job's children would ignore it
    signal.signal(signal.SIGINT, signal.default_int_handler)
agent = Agent.create(mock(reply)).tool(pay).build()
"""
SUPPORT = ("--agent", "cli_shop:agent", "--deps", "cli_shop:refunds")


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """A store with a paused run `p` of acme's and a finished run `d`, and `loan.json`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("cli_shop.py").write_text(SHOP)
    shop = import_module("cli_shop")
    agent = shop.builder().store("runs.db").build()
    shop.paused = agent.run_sync("Refund", run_id="p", identity=Identity("acme", "u", "c"), deps=[])
    pause = agent.run_sync("Refund" + shop.ESCAPES, run_id="d", deps=[]).pauses[0]
    agent.resume("d", {pause.id: True}, deps=[]).sync()
    shop.loan.run_sync({"score": 580}).trace.save("loan.json")
    yield shop
    del sys.modules["cli_shop"]


@pytest.fixture
def cli(shop, capfd):
    def run(*args):
        capfd.readouterr()
        with pytest.raises(SystemExit) as exit:
            main(args)
        out, err = capfd.readouterr()
        return SimpleNamespace(code=exit.value.code, out=out, err=err, json=lambda: json.loads(out))

    return run


def test_runs_lists_every_tenant_and_filters(cli):
    assert [line.split()[:3] for line in cli("runs", "runs.db").out.splitlines()[1:]] == [
        ["d", "agent", "done"],
        ["p", "agent", "paused"],
    ]
    for filter in (("--tenant", "acme"), ("--status", "paused")):
        assert [run["run_id"] for run in cli("runs", "sqlite:///runs.db", "--json", *filter).json()] == ["p"]
    assert "--before d" in cli("runs", "runs.db", "--limit", "1").err
    earlier = cli("runs", "runs.db", "--limit", "1", "--before", "d", "--json")
    assert ([run["run_id"] for run in earlier.json()], earlier.err) == (["p"], "")


def test_show_tells_the_run_its_pauses_and_its_requests(cli, shop):
    pause = shop.paused.pauses[0]
    assert f'Pause {pause.id}: refund {{"amount":40}} needs approval' in cli("show", "runs.db", "p").out
    assert cli("show", "runs.db", "p", "--json").json()["pauses"][0]["args"] == {"amount": 40}
    assert cli("show", "runs.db", "d", "--json").json()["output"] == "Done" + shop.ESCAPES
    assert "system: 'Help.'" in cli("show", "runs.db", "d", "--request", "2").out
    request = cli("show", "runs.db", "d", "--request", "2", "--json").json()
    assert (request["messages"][-1]["name"], request["injections"][0]["active"]) == ("refund", True)


def test_why_takes_a_key_after_a_file_or_after_a_run_id(cli):
    assert "score 580 < 600" in cli("why", "loan.json", "verdict").out
    assert cli("why", "loan.json", "verdict", "--json").json()["records"][0]["path"] == "assess#1"
    result = cli("why", "runs.db", "d")
    assert "refund(amount=40) returned" in result.out and "could see" in result.err


def test_diff_exits_with_1_on_a_difference(cli):
    assert cli("export", "runs.db", "d", "--kind", "trace", "-o", "d.json").code == 0
    for pair in (("d.json", "runs.db", "d"), ("runs.db", "d", "d.json"), ("runs.db", "d", "d")):
        assert cli("diff", *pair).code == 0
    result = cli("diff", "runs.db", "p", "d")
    assert result.code == 1 and "-ended paused" in result.out


def test_replay_exits_with_1_when_the_code_has_changed(cli, shop):
    assert cli("replay", "runs.db", "d", "--agent", "cli_shop.py:agent").code == 0
    result = cli("replay", "runs.db", "d", "--agent", "cli_shop:changed", "--json")
    assert result.code == 1 and "Hinder." in result.json()["difference"]
    assert shop.refunds == []


def test_resume_acts_once_in_the_named_store(cli, shop):
    id = shop.paused.pauses[0].id
    assert cli("resume", "runs.db", "p", *SUPPORT).code == 3
    assert cli("resume", "runs.db", "p", *SUPPORT, "--answer", f"{id}=no").code == 2
    result = cli("resume", "runs.db", "p", *SUPPORT, "--approve", id + '={"amount": 5}', "--json")
    assert (result.code, result.json()["status"], result.err) == (0, "done", "noise\n")
    assert cli("resume", "runs.db", "p", *SUPPORT, "--approve", id).code == 4
    assert shop.refunds == [5]


def test_a_denied_call_does_not_run(cli, shop):
    assert cli("resume", "runs.db", "p", *SUPPORT, "--deny", f"{shop.paused.pauses[0].id}=too much").code == 0
    assert shop.refunds == [] and "too much" in cli("show", "runs.db", "p").out


def test_resuming_a_file_brings_it_up_to_date_and_types_the_answers(cli, shop):
    shop.survey.run_sync().trace.save("s.json")
    for code in (3, 0):
        id = cli("show", "s.json", "--json").json()["pauses"][0]["id"]
        assert cli("resume", "s.json", "--agent", "cli_shop:survey", "--answer", f"{id}=12").code == code
    assert Trace.load("s.json").output == {"zip": "12", "age": 12}


def test_ask_prints_citations_and_refuses_false_ones(cli):
    assert (
        cli("ask", "loan.json", "Why?", "--model", "cli_shop:cheap", "--json").json()["citations"][0]["seq"]
        == 0
    )
    result = cli("ask", "runs.db", "d", "Why?", "--model", "cli_shop:liar")
    assert (result.code, result.out) == (1, "")


def test_an_export_verifies_until_it_is_edited(cli):
    result = cli("export", "runs.db")
    Path("audit.jsonl").write_text(result.out)
    assert cli("verify", "audit.jsonl", "--hash", result.err.split()[-1]).code == 0
    Path("audit.jsonl").write_text(result.out.replace("Help.", "Hurt.", 1))
    result = cli("verify", "audit.jsonl", "--json")
    assert (result.code, result.json()["problem"]) == (1, "changed")


@pytest.mark.parametrize("run", [(), ("d",)])
def test_rated_runs_export_as_training_data(cli, run):
    assert cli("rate", "runs.db", "d", "--score", "0.9").out == "score 0.9\n"
    options = ("--kind", "steps", "--format", "trl", "--min-score", "0.5", "--redact", "cli_shop:shout")
    rows = [json.loads(line) for line in cli("export", "runs.db", *run, *options).out.splitlines()]
    assert [(row["prompt"][0]["content"], row["reward"]) for row in rows] == [("HELP.", 0.9)] * 2


def test_prune_keeps_what_is_young_or_paused(cli):
    assert cli("prune", "runs.db", "--older-than", "30d", "--json").json() == {"deleted": 0}
    assert cli("prune", "runs.db", "--older-than", "0s", "--json").json() == {"deleted": 1}
    assert [run["run_id"] for run in cli("runs", "runs.db", "--json").json()] == ["p"]


def test_escape_codes_stay_text(cli, shop):
    results = [
        *(cli(command, "runs.db", "d", *more) for command in ("show", "why") for more in ((), ("--json",))),
        cli("diff", "runs.db", "p", "d"),
        cli("export", "runs.db"),
        cli("export", "runs.db", "--kind", "sft"),
        cli("ask", "loan.json", "Why?", "--model", "cli_shop:cheap"),
        cli("resume", "runs.db", "p", *SUPPORT, "--approve", shop.paused.pauses[0].id),
        cli("show", shop.ESCAPES),
    ]
    for result in results:
        assert "]0;title" in result.out + result.err
        assert (result.out + result.err).replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("runs typo.db", "no file 'typo.db'"),
        ("runs sqlite:///typo.db", "typo.db"),
        ("runs loan.json", "is no store"),
        ("runs ftp://x", "No store handles"),
        ("show runs.db", "add a run id"),
        ("show runs.db nobody", "no run 'nobody'"),
        ("show runs.db p --tenant other", "of tenant 'other'"),
        ("show cli_shop.py", "is no trace"),
        ("show .", "directory"),
        ("why loan.json nothing", "Nothing wrote 'nothing'"),
        ("why loan.json a b", "too many"),
        ("diff loan.json", "Name two runs"),
        ("replay loan.json --agent nowhere:x", "No module named 'nowhere'"),
        ("replay loan.json --agent cli_shop", "module:attribute"),
        ("replay loan.json --agent cli_shop:unbuilt", "Call its build()"),
        ("resume runs.db p --agent cli_shop:agent", "needs deps"),
        ("ask loan.json Why --model gpt", "provider/model"),
        ("ask loan.json --model cli_shop:cheap", "question is empty"),
        ("export runs.db -o runs.db", "would overwrite"),
        ("export runs.db -o no/where", "no folder"),
        ("export runs.db --redact cli_shop:shout", "for training data"),
        ("verify loan.json", "no audit export"),
        ("prune runs.db --older-than 30", "as in 30d"),
    ],
)
def test_a_users_error_is_one_line_and_exit_code_2(cli, command, message):
    result = cli(*command.split())
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
    assert message in result.err and not Path("typo.db").exists()


def test_the_installed_command_lists_every_command():
    shown = subprocess.check_output([Path(sys.executable).with_name("agentfootprint"), "--help"], text=True)
    assert all(f"  {name} " in shown for name in COMMANDS)


def test_another_programs_database_is_left_alone(cli):
    with closing(sqlite3.connect("theirs.db")) as database:
        database.execute("CREATE TABLE customers (name)")
    before = Path("theirs.db").read_bytes()
    assert "is no store" in cli("runs", "theirs.db").err
    assert Path("theirs.db").read_bytes() == before


@pytest.mark.parametrize("server", ["redis_server", "postgres_server"])
def test_a_run_on_a_server_is_resumed_rated_and_exported(server, cli, shop, request):
    url, who = request.getfixturevalue(server).url, Identity(uuid4().hex)
    paused = shop.builder().store(url).build().run_sync("Refund", identity=who, deps=[])
    assert cli("resume", url, paused.run_id, *SUPPORT, "--approve", paused.pauses[0].id).code == 0
    assert cli("rate", url, paused.run_id, "--score", "1").code == 0
    assert len(cli("export", url, "--kind", "steps", "--tenant", who.tenant).out.splitlines()) == 2
    assert cli("prune", url, "--older-than", "0s", "--tenant", who.tenant).out == "Deleted 1 runs.\n"
    assert shop.refunds == [40]


def test_a_trace_whose_records_do_not_fit_together_is_called_damaged(cli):
    Path("loan.json").write_text(Path("loan.json").read_text().replace('"assess#1"', '"gone/assess#1"'))
    result = cli("why", "loan.json")
    assert result.code == 2 and "is damaged" in result.err


def test_a_trace_file_that_was_interrupted_does_not_act_again(cli):
    Path("hasty.py").write_text(HASTY)
    trace = import_module("hasty").agent.run_sync("Pay.")
    trace.trace.save("real.json")
    Path("link.json").symlink_to("real.json")
    words = ["resume", "link.json", "--agent", "hasty:agent", "--approve", trace.pauses[0].id]
    for _ in range(2):
        subprocess.run([sys.executable, "-m", "agentfootprint.cli", *words], capture_output=True, timeout=60)
    del sys.modules["hasty"]
    assert Path("paid").read_text() == "x" and Trace.load("real.json").status == "stopped"


def test_an_export_keeps_a_private_file_private(cli):
    (out := Path("audit.jsonl")).touch(0o600)
    assert cli("export", "runs.db", "-o", str(out)).code == 0
    assert out.stat().st_size and out.stat().st_mode & 0o777 == 0o600


def test_show_and_resume_say_that_a_crashed_run_was_left_running(tmp_path):
    (tmp_path / "dying.py").write_text(
        "import os\nfrom agentfootprint import Agent, mock, tool_call\n"
        "def pay() -> None: os._exit(1)\n"
        "agent = Agent.create(mock([tool_call('pay')])).tool(pay).store('sqlite:///r.db?lease_seconds=1').build()"
    )

    def python(*words):
        return subprocess.run([sys.executable, *words], cwd=tmp_path, text=True, capture_output=True)

    python("-c", "import dying; dying.agent.run_sync('Pay.', run_id='r')")
    assert "has not ended" in python("-m", "agentfootprint.cli", "show", "r.db", "r").stdout
    resumed = python("-m", "agentfootprint.cli", "resume", "r.db", "r", "--agent", "dying:agent")
    assert "left running" in resumed.stderr and "in doubt" in resumed.stdout


@pytest.mark.parametrize("command", ["serve", "worker"])
def test_a_long_lived_command_tunes_the_collector_before_the_users_code_can(tmp_path, command):
    (tmp_path / "tuned.py").write_text("import gc\nraise SystemExit(gc.get_threshold()[0])")
    words = [sys.executable, "-m", "agentfootprint.cli", command, "tuned:agent"]
    assert "SystemExit: 10000" in subprocess.run(words, cwd=tmp_path, text=True, capture_output=True).stderr
