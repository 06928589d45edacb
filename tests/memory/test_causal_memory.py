"""Why-questions get the evidence of the decision that they name, and of no other."""

import json
import random
import sys

import pytest

from agentfootprint import Agent, Context, Deny, Flowchart, InvalidUsage, mock, tool, tool_call
from agentfootprint.memory import Budget, Decay, Extract, Hybrid, Memory, Snapshot, Summarize, TopK, Window
from tests.memory.agents import ANN, Model
from tests.support.processes import run
from tests.support.tools import ROOT


@tool(read_only=True)
def assess(ctx: Context, loan_id: str, score: int) -> str:
    return "rejected" if ctx.check("credit_score", "<", 600, value=score) else "approved"


async def decide(memory, loan, score, question=None, outcome="It is rejected."):
    agent = (
        Model([tool_call("assess", loan_id=loan, score=score), outcome]).agent(memory).tool(assess).build()
    )
    return await agent.run(question or f"Assess loan {loan}.", identity=ANN)


async def ask(memory, question):
    model = Model("Because.")
    await model.agent(memory).build().run(question, identity=ANN)
    return model.recalled


def test_the_loan_story_holds_across_two_processes_and_two_models(tmp_path):
    *_, known, unknown, stranger = run(
        sys.executable, ROOT / "examples/loan_memory.py", cwd=tmp_path
    ).splitlines()
    assert "credit_score 580 < 600" in known and "no record" in unknown and "no record" in stranger


@pytest.mark.parametrize("embedder", [None, "mock"])
@pytest.mark.parametrize(
    "strategy", [Window(), Budget(), Summarize(1), TopK(), Extract(), Decay(), Hybrid()], ids=repr
)
async def test_loan_42_is_never_answered_from_another_whatever_the_strategy(strategy, embedder):
    memory = Memory("causal", strategy, embedder=embedder)
    await decide(memory, "24", 501, "Assess loan 24 for 42 months, for applicant 42 at branch 7.")
    await decide(memory, "420", 502, outcome="Rejected, unlike loan 42.")
    await decide(memory, "4.2", 42)
    for question in (
        "Why was loan 42 rejected?",
        "At branch 7, why was loan 42 rejected?",
        "Any news of the weather?",
    ):
        assert await ask(memory, question) == ""
    await decide(memory, "42", 580)
    await decide(memory, "142", 503)
    recalled = await ask(memory, "Why was loan 42 rejected?")
    assert "credit_score 580 < 600" in recalled and recalled.count("credit_score") == 1


@pytest.fixture(scope="module")
def decided():
    return Memory("causal")


@pytest.mark.parametrize(
    ("question", "scores"),
    [
        ("why was Loan #42 turned down", [580]),
        ("Why was loan no. 042 rejected 3 months ago, in 2026?", [580]),
        ("Why was loan-42 rejected? Was the score 600?", [580]),
        ("Why did you reject 42?", [580]),
        ("为什么贷款42被拒绝", [580]),
        ("为什么贷款24被拒绝", []),
        ("Why was application ln_0007 rejected?", [570]),
        ("Why was loan 1,024 rejected?", [560]),
        ("Why were loans 42 and 1024 rejected?", [560, 580]),
        ("Why was the loan for Chiamaka rejected?", [570]),
        ("Why was the 2nd loan for Chiamaka, of $5,000 at 4.5%, rejected?", [570]),
        ("Why was the loan for Bartholomew rejected?", []),
        ("Why was order 42 cancelled?", []),
        ("Why was loan 7 rejected?", []),
        ("Why was loan 580 rejected?", []),
    ],
)
async def test_an_identifier_matches_as_people_write_it(decided, question, scores):
    if not await decided.records(ANN):
        await decide(decided, "42", 580)
        await decide(decided, "LN-7", 570, "Assess the loan for Chiamaka.")
        await decide(decided, "1024", 560)
    recalled = await ask(decided, question)
    assert sorted(int(part[:3]) for part in recalled.split("credit_score ")[1:]) == scores


async def test_talk_about_a_decision_never_buries_its_evidence():
    memory = Memory("causal", TopK(1))
    await decide(memory, "42", 580)
    for question in ("Why was loan 42 rejected?", "Was loan 42 rejected?", "So loan 42 is rejected?"):
        assert "credit_score 580 < 600" in await ask(memory, question)


async def test_an_identifier_that_only_a_tool_returned_finds_its_decision():
    memory = Memory("causal")
    model = Model([tool_call("open_case"), "Opened."])
    await (
        model.agent(memory)
        .tool(tool(name="open_case")(lambda: {"case_id": 77}))
        .build()
        .run("Complain.", identity=ANN)
    )
    assert "open_case" in await ask(memory, "Why does case 77 exist?")


def underwriting():
    def fetch(scope):
        scope["credit_score"] = 580

    def rule(scope):
        return "reject" if scope.check("credit_score", "<", 600) else "approve"

    def reject(scope):
        scope["verdict"] = "rejected"

    chart = (
        Flowchart.create("loan").stage(fetch).decide(rule, {"reject": reject, "approve": lambda scope: None})
    )
    return chart.build(output="verdict")


async def test_a_snapshot_survives_json_and_projects_four_ways():
    trace = (await underwriting().run({"loan": 42})).trace
    snapshot = Snapshot.from_dict(json.loads(json.dumps(Snapshot.of(trace).to_dict())))
    assert snapshot == Snapshot.of(trace)
    decisions, commits, story, full = map(snapshot.project, ["decisions", "commits", "narrative", "full"])
    assert (
        decisions
        == 'Asked: {"loan":42}\n- rule checked credit_score 580 < 600, chose reject\nOutcome: rejected'
    )
    assert "fetch wrote credit_score = 580" in commits and "600" not in commits
    assert "Then fetch wrote credit_score = 580; then rule checked" in story
    assert trace.run_id in full and "580 < 600" in full and "verdict = 'rejected'" in full


async def test_evidence_comes_from_charts_sub_agents_people_and_the_middle_of_long_results():
    async def underwrite(ctx: Context) -> str:
        return await ctx.call(underwriting(), {})

    def report() -> dict:
        return {**{f"field_{n}": "lorem ipsum" for n in range(300)}, "bankruptcy": "2021", "zeta": "x" * 9000}

    def crash() -> str:
        raise OSError("password=hunter2")

    expert = Agent.create(mock("Too risky."), name="expert").build()
    calls = [tool_call(name) for name in ("underwrite", "report", "crash", "waive")] + [
        tool_call("expert", input="?")
    ]
    builder = Agent.create(mock([calls, "No, given the bankruptcy."])).tool(
        underwrite, report, crash, expert.as_tool()
    )
    agent = builder.tool(tool(name="waive", approval=True)(lambda: "")).build()
    paused = await agent.run("Loan 42?")
    with pytest.raises(InvalidUsage, match="paused"):
        Snapshot.of(paused.trace)
    done = await agent.resume(paused.run_id, {paused.pauses[0].id: Deny("Against policy")})
    text = Snapshot.of(done.trace).project()
    for evidence in (
        "580 < 600",
        "bankruptcy=2021",
        "expert(input='?') returned Too risky.",
        "Against policy",
    ):
        assert evidence in text
    assert "failed with OSError" in text and "hunter2" not in text and len(text) < 700


async def test_a_projection_keeps_to_any_budget_and_keeps_the_step_that_was_asked_about():
    calls = [tool_call("assess", loan_id=str(n), score=400 + n) for n in range(120)]
    result = (
        await Agent.create(mock([calls, "All rejected. " * 500])).tool(assess).build().run("Assess them all.")
    )
    snapshot, chance = Snapshot.of(result.trace), random.Random(1)
    for projection in ("decisions", "commits", "narrative", "full"):
        for tokens in [0, 1, 5, *chance.sample(range(2000), 10)]:
            assert len(snapshot.project(projection, tokens).encode()) <= 4 * tokens
    text = snapshot.project(tokens=100, about="Why loan 42?")
    assert "credit_score 442 < 600" in text and "more steps" in text


async def test_what_a_model_said_of_a_decision_is_not_recalled_beside_its_record():
    memory = Memory("causal", TopK(9))
    await decide(memory, "42", 580)
    for question in ("Tell me about loan 42", "Is loan 42 ok?", "What became of loan 42?"):
        await Model("It failed on income.").agent(memory).build().run(question, identity=ANN)
    await Model("Approved on appeal.").agent(memory).build().run("Reconsider loan 42.", identity=ANN)
    recalled = await ask(memory, "Why was loan 42 rejected?")
    assert "580 < 600" in recalled and "Approved on appeal." in recalled and "income" not in recalled


@pytest.mark.parametrize(
    ("checks", "outcome", "kept"), [(True, "No.", False), (True, "No: gambling.", True), (False, "No.", True)]
)
async def test_rows_that_nothing_echoes_are_not_kept_beside_checks(checks, outcome, kept):
    def statement() -> list:
        return [{"payee": "gambling" if n == 30 else "grocer", "amount": n + 1000} for n in range(60)]

    calls = [tool_call("statement"), *[tool_call("assess", loan_id="42", score=580)] * checks]
    result = await Agent.create(mock([calls, outcome])).tool(statement, assess).build().run("Loan 42?")
    snapshot = Snapshot.of(result.trace)
    assert ("payee" in snapshot.project()) == kept
    assert Snapshot.from_dict(snapshot.to_dict()) == snapshot
