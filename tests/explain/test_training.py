"""Exports say what was in force at each iteration, and load where they are meant to."""

import asyncio
import io
import json

import pytest

from agentfootprint import (
    Agent,
    Approve,
    Identity,
    Image,
    InMemoryStore,
    InvalidUsage,
    NotFound,
    Reply,
    Revise,
    Sequence,
    ToolError,
    mock,
    tool,
    tool_call,
)
from agentfootprint.explain import Rating, export, rate, rating
from agentfootprint.middleware import Blocked, approve_with, check_output, require_approval
from agentfootprint.stores.care import delete_run
from tests.support import tools


def refund(order: str, amount: float) -> str:
    """Refund an order."""
    return "sent to ada@example.com"


@tool(read_only=True)
def lookup(order: int) -> str:
    """Find an order."""
    return "late"


SCRIPT = [
    tool_call("lookup", order=7),
    tool_call("read_skill", name="billing"),
    tool_call("refund", order="A7", amount=1.5),
    "Refunded.",
]


def support(store=None):
    builder = Agent.create(mock(SCRIPT)).system("You help.").tool(lookup)
    builder.instruction("sorry", "Say sorry.", after="lookup")
    builder.skill("billing", description="Refunds", body="Refund in full.", tools=[refund])
    return builder.store(store or InMemoryStore()).build()


async def exported(source, *args, **options):
    file = io.BytesIO()
    report = await export(source, file, *args, **options)
    examples = [json.loads(line) for line in file.getvalue().splitlines()]
    assert report.examples == len(examples)
    return examples


async def test_each_example_has_the_instructions_and_tools_of_its_iteration():
    examples = await exported(await support().run("Where is 7?"))
    texts = [json.dumps(example["messages"]) for example in examples]
    assert ["Say sorry." in text for text in texts] == [False, True, False, False]
    assert ["Refund in full." in text for text in texts] == [False, False, True, True]
    assert [len(example["tools"]) for example in examples] == [2, 2, 3, 3]
    call = {"id": "call_1", "type": "function", "function": {"name": "lookup", "arguments": '{"order": 7}'}}
    assert examples[0]["messages"] == [
        {"role": "system", "content": "You help."},
        {"role": "user", "content": "Where is 7?"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
    ]
    replies = [message for message in examples[3]["messages"] if message["role"] == "assistant"]
    assert [message.get("weight") for message in replies] == [0, 0, 0, None]


async def test_runs_are_filtered_by_score_label_status_and_tenant(tmp_path):
    agent = support(tmp_path / "runs.db")
    for name, tenant, score in [
        ("a", "acme", 0.9),
        ("b", "acme", 0.2),
        ("c", "other", 1),
        ("d", "acme", None),
    ]:
        who = Identity(tenant)
        await agent.run(name, run_id=name, identity=who, model=mock("Hi."))
        await rate(agent, name, score, label="short" if name in "bd" else None, identity=who)
    await agent.run("e", limits={"iterations": 1})

    async def asked(**filters):
        return "".join(
            each["messages"][1]["content"] for each in await exported(tmp_path / "runs.db", **filters)
        )

    assert await asked() == "abcd"
    assert await asked(min_score=0.5) == "ac"
    assert await asked(min_score=0, tenant="acme") == "ab"
    assert await asked(label="short") == "bd"
    assert await asked(status="stopped") == "e"
    assert await asked(min_score=1, score=lambda trace: trace.run_id == "d") == "d"


async def test_ratings_all_land_stay_in_their_tenant_and_go_with_their_run(tmp_path):
    agent, who = support(tmp_path / "runs.db"), Identity("acme")
    await agent.run("hi", run_id="r", identity=who)
    await asyncio.gather(*(rate(agent, "r", label=label, identity=who) for label in "abc"))
    for score in (0.1, 0):
        await rate(agent, "r", score, identity=who)
    assert await rating(agent, "r", identity=who) == Rating(0, frozenset("abc"))
    with pytest.raises(NotFound):
        await rate(agent, "r", 1, identity=Identity("other"))
    for wrong in ({"score": float("nan")}, {"score": "good"}, {}, {"score": 1, "iteration": 9}):
        with pytest.raises(InvalidUsage):
            await rate(agent, "r", identity=who, **wrong)
    await delete_run(agent, "r", identity=who)
    assert await agent.store.find() == []


async def test_a_steps_score_outranks_its_runs():
    agent = support()
    await agent.run("hi", run_id="r")
    await rate(agent, "r", 1)
    await rate(agent, "r", 0, iteration=2)
    steps = await exported(agent, "steps", format="trl")
    assert [(each["iteration"], each["reward"], each["label"]) for each in steps[:2]] == [
        (1, 1, True),
        (2, 0, False),
    ]
    assert len(await exported(agent, min_score=0.5)) == 3


@pytest.mark.parametrize("fork_wins", [True, False])
async def test_a_fork_and_its_parent_make_a_pair_where_they_part(fork_wins):
    agent = support()
    parent = await agent.run("hi")
    fork = await agent.fork(parent.trace, at=2, model=mock([*SCRIPT[:3], "Sorry! Refunded."]))
    await rate(agent, parent.run_id, 0.5)
    await rate(agent, fork.run_id, float(fork_wins))
    (pair,) = await exported(agent, "dpo")
    said = [pair[key][0]["content"] for key in ("preferred_output", "non_preferred_output")]
    assert said == ["Sorry! Refunded.", "Refunded."][:: 1 if fork_wins else -1]
    assert pair["input"]["messages"][-2]["tool_calls"][0]["function"]["name"] == "refund"
    assert len(await exported(fork)) == 3  # not the iteration that it copied


async def test_scored_runs_pair_only_with_the_same_request_in_the_same_tenant():
    agent = support()
    runs = [
        ("q", "t", "best", 3),
        ("q", "t", "poor", 1),
        ("q", "t", "tie", 3),
        ("z", "t", "x", 0),
        ("q", "u", "y", 0),
    ]
    for question, tenant, answer, score in runs:
        result = await agent.run(question, model=mock(answer), identity=Identity(tenant))
        await rate(agent, result.run_id, score, identity=result.identity)
    pairs = await exported(agent, "dpo", format="trl")
    assert [(each["chosen"][0]["content"], each["rejected"][0]["content"]) for each in pairs] == [
        ("best", "poor")
    ]
    assert await exported(agent, "dpo", min_score=4) == []


async def test_replies_that_were_not_accepted_are_not_taught():
    def polite(output):
        if output == "rude":
            raise Revise("Be kind.")

    script = [
        tool_call("nothing"),
        tool_call("lookup", order="x"),
        "rude",
        Reply("cu", stop="length"),
        "kind",
    ]
    agent = Agent.create(mock(script)).tool(lookup).validate(polite).limits(revisions=9).build()
    result = await agent.recover((await agent.run("hi")).run_id)
    assert [each["messages"][-1]["content"] for each in await exported(result)] == ["kind"]


async def test_a_later_turn_and_a_sub_agent_have_their_own_context():
    helper = Agent.create(mock("found"), name="helper").system("Search.").build()
    agent = Agent.create(mock("Hello.")).tool(helper.as_tool()).store(InMemoryStore()).build()
    who = Identity(conversation="c")
    await agent.run("one", identity=who)
    await agent.run("two", identity=who, model=mock([tool_call("helper", input="x"), "Done."]))
    examples = [[message["content"] for message in each["messages"]] for each in await exported(agent)]
    assert examples[2:] == [["Search.", "x", "found"], ["one", "Hello.", "two", "", "found", "Done."]]


@pytest.mark.parametrize("format", ["openai", "trl"])
async def test_redaction_reaches_messages_arguments_and_results(format):
    def redact(text):
        return text.replace("ada@example.com", "[email]").replace("A7", "[order]").replace("user", "X")

    text = json.dumps(
        await exported(await support().run("I am ada@example.com"), format=format, redact=redact)
    )
    assert "ada@" not in text and "A7" not in text
    assert "sent to [email]" in text and "[order]" in text and '"role": "user"' in text


async def test_an_image_is_kept_or_its_example_is_counted_as_skipped():
    result = await Agent.create(mock("A dot.")).build().run(["What?", Image(b"png", "image/png")])
    (example,) = await exported(result)
    assert example["messages"][0]["content"][1]["image_url"] == {"url": "data:image/png;base64,cG5n"}
    assert "Skipped 1: this format can't hold images" in str(await export(result, io.BytesIO(), format="trl"))


async def test_a_failed_export_spoils_no_earlier_file_and_a_wrong_path_makes_no_store(tmp_path):
    (out := tmp_path / "out.jsonl").write_text("earlier")
    with pytest.raises(ZeroDivisionError):
        await export(await support().run("hi"), out, redact=lambda text: 1 / 0)
    with pytest.raises(InvalidUsage, match="no store at"):
        await export(tmp_path / "typo.db", out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.fixture(scope="module")
def tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(tools.fetched(tools.TOKENIZER))


@pytest.mark.parametrize("format", ["openai", "trl"])
@pytest.mark.parametrize("kind", ["sft", "dpo", "steps"])
async def test_exports_load_in_datasets_and_render_in_a_chat_template(kind, format, tokenizer, tmp_path):
    from datasets import Dataset

    agent = support()
    for answer in ("Refunded.", "No \u2028\ud83d way ☃"):
        await agent.run("hi", model=mock([*SCRIPT[:3], answer]))
    await export(
        agent, out := tmp_path / "out.jsonl", kind, format=format, score=lambda t: len(t.output) == 9
    )
    rows = Dataset.from_json(str(out), cache_dir=str(tmp_path))
    assert len(rows) == (1 if kind == "dpo" else 8)

    row = rows[0 if kind == "dpo" else 3]
    row |= row.get("input", {})
    parts = ("prompt", "messages", "completion", "chosen", "preferred_output")
    messages = [message for part in parts for message in row.get(part, ())]
    assert tokenizer.apply_chat_template(messages, tokenize=False).endswith(
        "assistant\nRefunded.<|im_end|>\n"
    )
    if format == "trl":  # the model's own template has no tools
        template = (tools.ROOT / "tests/support/llama_tools.jinja").read_text()
        text = tokenizer.apply_chat_template(messages, row["tools"], chat_template=template, tokenize=False)
        assert '{"name": "lookup", "arguments": {"order": 7}}' in text
        assert '{"name": "refund", "arguments": {"order": "A7", "amount": 1.5}}' in text
        assert "Refund an order." in text and "null" not in text


async def test_an_export_never_overwrites_a_store(tmp_path):
    agent = Agent.create(mock("Hello.")).store(tmp_path / "runs.db").build()
    await agent.run("Hi")
    with pytest.raises(InvalidUsage, match="overwrite the database"):
        await export(agent, tmp_path / "runs.db")
    assert (await export(tmp_path / "runs.db", tmp_path / "out.jsonl")).examples == 1


@pytest.mark.parametrize(("answer", "examples"), [(True, 2), (Approve({"amount": 9}), 1)])
async def test_a_call_that_a_person_corrected_is_not_taught(tmp_path, answer, examples):
    @tool(approval=True)
    def pay(amount: int) -> str:
        return "Paid."

    agent = Agent.create(mock([tool_call("pay", amount=900), "Done."])).tool(pay).build()
    paused = await agent.run("Pay 9.")
    result = await agent.resume(paused.run_id, {paused.pauses[0].id: answer})
    assert (await export(result, tmp_path / "out.jsonl")).examples == examples


async def test_no_kind_has_a_request_that_was_not_sent_or_a_reply_that_a_hook_set_aside():
    async def choose(ctx, next):
        if ctx.iteration == 1:
            if ctx.message == "stop":
                await ctx.state.stop("early")
            return Reply("", [SCRIPT[0]])
        first, second = await next(), await next()
        return {"first": first, "second": second}.get(ctx.state["pick"], "Canned.")

    async def run(pick, message="Hi", second="Two."):
        replies = iter(["One.", second])
        agent = Agent.create(mock(lambda _: next(replies))).tool(lookup).use(choose, level="model").build()
        return await agent.run(message, state={"pick": pick})

    unused = [await run("first"), await run("own", second="Three."), await run("own", "stop")]
    assert [each.status for each in unused] == ["done", "done", "stopped"]
    scores = iter(range(99))
    for kind in ("sft", "dpo", "steps"):
        assert await exported(unused, kind, score=lambda _: next(scores)) == []
    assert await exported(unused, status="stopped") == []
    [example] = await exported([await run("second")])
    assert example["messages"][-1]["content"] == "Two."


async def test_sft_leaves_out_what_a_hook_refused_or_a_check_blocked_and_keeps_a_call_that_failed():
    def flaky() -> str:
        raise ToolError("Down.")

    async def refuse(ctx, next):
        if ctx.name == "lookup":
            raise ToolError("No.")
        return await next()

    def block(text):
        raise Blocked(reply="I can't say.")

    inner = Agent.create(mock([SCRIPT[0], tool_call("flaky"), "A secret."]), name="inner").tool(lookup, flaky)
    inner = inner.use(refuse, level="tool").use(check_output(block)).build()
    for agent in (inner, Sequence.create().step(inner).build()):
        [example] = await exported([await agent.run("Hi")])
        assert example["messages"][-1]["tool_calls"][0]["function"]["name"] == "flaky"


@pytest.mark.parametrize(("verdict", "count"), [(True, 2), (Approve(args={"order": 8}), 1)])
async def test_sft_leaves_out_a_call_that_an_approver_corrected(verdict, count):
    agent = Agent.create(mock([SCRIPT[0], "Late."])).tool(lookup).use(require_approval())
    assert len(await exported([await agent.use(approve_with(lambda _: verdict)).build().run("Hi")])) == count
