"""The signatures, results, output types and states that people really write."""

import asyncio
import collections
import copy
import email.message
import functools
import json
import math
import pickle
import sqlite3
import weakref
from dataclasses import dataclass
from datetime import date
from typing import Annotated, NamedTuple, NotRequired, TypedDict

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    PlainSerializer,
    SecretStr,
    create_model,
    field_validator,
)
from typing_extensions import TypedDict as NewTypedDict
from typing_extensions import Unpack

from agentfootprint import (
    Agent,
    Context,
    InvalidUsage,
    RunFailed,
    Sequence,
    mock,
    tool,
    tool_call,
)
from agentfootprint.testing import capture
from footprint import Flowchart, Reducer
from footprint.errors import InvalidValue, MissingExtra
from tests.providers.provider_cases import served


def called(fn, **args):
    """The spec that the model was sent, and the result that it read."""
    model = capture(mock(lambda r: tool_call(r.tools[0].name, **args) if r.iteration == 1 else "ok"))
    assert Agent.create(model).tool(fn).build().run_sync("go").status == "done"
    return model.requests[0].tools[0], model.requests[1].messages[-1]


def answered(output_type, value):
    return Agent.create(mock(json.dumps(value)), output_type=output_type).build().run_sync("go")


@pytest.mark.parametrize(
    ("field", "sent", "expected"),
    [
        (Annotated[list[str], BeforeValidator(lambda text: text.split(","))], "a,b", ["a", "b"]),
        (Annotated[float, AfterValidator(lambda percent: percent / 100)], 50, 0.5),
        (Annotated[float, PlainSerializer(lambda x: round(x, 2))], 1.2345, 1.2345),
        (Annotated[date, PlainSerializer(lambda d: d.strftime("%d %B %Y"))], "2020-01-01", date(2020, 1, 1)),
        (Annotated[str, Field(exclude=True)], "my reasoning", "my reasoning"),
    ],
    ids=["before", "after", "rounded", "formatted", "excluded"],
)
def test_a_valid_output_is_returned_whatever_its_validators_and_serializers(field, sent, expected):
    assert answered(create_model("Out", x=(field, ...)), {"x": sent}).output.x == expected


def test_the_output_of_a_finished_run_can_be_read_after_the_world_has_changed():
    free = {"A1"}

    class Booking(BaseModel):
        seat: str

        @field_validator("seat")
        @classmethod
        def is_free(cls, seat):
            assert seat in free
            return seat

    result = answered(Booking, {"seat": "A1"})
    free.clear()
    assert result.output.seat == "A1"


@pytest.mark.parametrize(
    "clone", [copy.copy, lambda e: pickle.loads(pickle.dumps(e))], ids=["copy", "pickle"]
)
def test_errors_cross_a_process_boundary(clone):
    with pytest.raises(RunFailed) as failed:
        Agent.create(mock(lambda request: 1 / 0)).build().run_sync("go")
    for error in (failed.value, MissingExtra("Redis", "redis")):
        assert (type(twin := clone(error)), str(twin)) == (type(error), str(error))


def test_a_result_crosses_a_process_boundary():
    assert pickle.loads(pickle.dumps(Agent.create(mock("hi")).build().run_sync("go"))).output == "hi"


@pytest.mark.parametrize(
    "doc",
    [
        "Refund.\n\nArgs:\n    cents: How much.\n\nNever refund twice.",
        "Refund.\n\nArgs:\n    cents: How much.\n\nNote:\n    Never refund twice.",
        "Refund.\n\nParameters\n----------\ncents : int\n    How much.\n\n"
        "Warnings\n--------\nNever refund twice.",
        "Refund.\n\n:param cents: How much.\n:returns: Never refund twice.",
        "Refund.\n\nExamples:\n    refund(5). Never refund twice.",
    ],
    ids=["closing paragraph", "google note", "numpy warnings", "rest", "examples"],
)
def test_all_of_a_docstring_reaches_the_model(doc):
    def refund(cents: int): ...

    refund.__doc__ = doc
    description = called(refund, cents=1)[0].description
    assert description.startswith("Refund.") and "Never refund twice." in description
    assert "How much" not in description


def rows():
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    return database.execute("select 7 as id").fetchall()


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (rows, [{"id": 7}]),
        (lambda: {"a": 1}.keys(), ["a"]),
    ],
    ids=["rows", "keys"],
)
def test_a_result_reaches_the_model_as_its_data(make, expected):
    assert json.loads(called(tool(make, name="fetch"))[1].text) == expected


def test_arrays_and_their_scalars_reach_the_model_whole():
    np = pytest.importorskip("numpy")
    _, result = called(tool(lambda: [np.arange(2000), np.int64(3), np.bool_(False)], name="fetch"))
    assert json.loads(result.text) == [list(range(2000)), 3, False]


def test_a_lazy_result_that_raises_is_a_failed_call():
    assert called(tool(lambda: (1 / n for n in (1, 0)), name="ratios"))[1].is_error


def test_a_lazy_result_is_read_in_the_thread_of_its_tool():
    def query():
        return sqlite3.connect(":memory:").execute("select 7")

    assert called(query)[1].text == "[[7]]"


@pytest.mark.parametrize("api", ["anthropic", "openai", "openai-chat", "ollama"])
def test_an_infinite_default_leaves_the_request_valid(api):
    pytest.importorskip(api.removesuffix("-chat"))

    def search(max_price: float = math.inf): ...

    with served(api, ["ok"]) as (service, provider):
        assert Agent.create(provider).tool(search).build().run_sync("go").output == "ok"
        json.dumps(service.requests[0].body, allow_nan=False)


def test_a_state_may_have_keys_that_are_not_required():
    class State(NewTypedDict):
        best: NotRequired[Annotated[int, Reducer(max)]]

    chart = Flowchart.create(state=State).parallel(lambda s: s.add("best", 9), lambda s: s.add("best", 4))
    assert chart.build("best").run_sync().output == 9


class Receipt(TypedDict):
    id: int


def test_an_effect_may_be_annotated_with_a_standard_typed_dict():
    def charge() -> Receipt:
        return {"id": 1}

    async def pay(scope):
        scope["receipt"] = await scope.once("charge", charge)

    assert Flowchart.create().stage(pay).build("receipt").run_sync().output == {"id": 1}


def test_a_standard_typed_dict_as_output_works_or_names_the_cure():
    try:
        assert answered(Receipt, {"id": 1}).output == {"id": 1}
    except InvalidUsage as error:
        assert "typing_extensions" in str(error)


def test_assigning_an_attribute_of_the_state_is_not_silently_lost():
    def count(scope):
        scope.total = 2

    with pytest.raises(RunFailed):
        Flowchart.create().stage(count).build().run_sync({"total": 1})


def test_a_selector_that_returns_flags_does_not_run_the_false_ones():
    sent = []
    branches = {"email": lambda s: sent.append("email"), "sms": lambda s: sent.append("sms")}
    chart = Flowchart.create().select(lambda s: {"email": True, "sms": False}, branches).build()
    chart.run_sync()
    assert sent == ["email"]


def test_a_cancelled_task_inside_a_tool_does_not_cancel_the_run():
    @tool(read_only=True)
    async def fetch():
        child = asyncio.create_task(asyncio.sleep(9))
        child.cancel()
        await child

    assert called(fetch)[1].is_error


def test_a_sync_wrapper_of_an_async_function_runs_in_a_thread():
    async def fetch() -> str:
        return "fine"

    @functools.wraps(fetch)
    def blocking():
        return asyncio.run(fetch())

    assert called(blocking)[1].text == "fine"


def test_a_default_inside_annotated_is_kept():
    def page(size: Annotated[int, Field(default=3)]):
        return size

    assert called(page)[1].text == "3"


def test_an_alias_inside_annotated_is_kept():
    def mail(sender: Annotated[str, Field(alias="from")]):
        return sender

    assert called(mail, **{"from": "ann"})[1].text == "ann"


def test_a_function_of_only_star_arguments_is_refused():
    class Query(NewTypedDict):
        text: str

    def search(**query: Unpack[Query]):
        return query["text"]

    with pytest.raises(InvalidUsage, match="Name its parameters"):
        called(search, text="tea")


def test_the_context_may_be_optional():
    def who(ctx: Context | None = None):
        return ctx.iteration

    assert called(who)[1].text == "1"


def test_a_callable_dataclass_is_described_by_its_call():
    @dataclass
    class Search:
        key: str

        def __call__(self, text: str):
            """Search the web."""

    assert called(Search("k"), text="tea")[0].description == "Search the web."


def test_the_order_of_a_union_is_its_own():
    Cat, Dog = (create_model(name, name=(str, ...)) for name in ("Cat", "Dog"))
    assert type(answered(Cat | Dog, {"name": "x"}).output) is Cat
    assert type(answered(Dog | Cat, {"name": "x"}).output) is Dog


def test_a_decision_for_the_label_none_is_explained():
    def triage(scope): ...

    chart = Flowchart.create().decide(triage, {None: lambda s: s.add("n", 1), "x": None}).build("n")
    assert "triage" in chart.run_sync().trace.why()


def test_a_field_validator_of_the_state_holds():
    class State(BaseModel):
        amount: int = 0

        @field_validator("amount")
        @classmethod
        def positive(cls, amount):
            assert amount >= 0
            return amount

    with pytest.raises(RunFailed, match="amount"):
        Flowchart.create(state=State).stage(lambda s: s.add("amount", -5)).build().run_sync()


def test_a_default_of_the_state_that_depends_on_another_is_refused():
    class State(BaseModel):
        low: int = 1
        high: int = Field(default_factory=lambda data: data["low"] + 1)

    with pytest.raises(InvalidUsage, match="stands alone"):
        Flowchart.create(state=State)


def test_an_output_that_its_dump_would_change_passes_through_a_composition_and_a_restore():
    class Share(BaseModel):
        part: Annotated[float, AfterValidator(lambda percent: percent / 100)]

    async def confirm(ctx: Context, shares: list[Share]) -> list[Share]:
        return shares if await ctx.ask("Right?", bool) else []

    def build():
        agent = Agent.create(mock('[{"part": 50}]'), output_type=list[Share]).build()
        return Sequence.create().step(agent).step(confirm).build()

    paused = build().run_sync("go")
    done = build().resume(json.loads(json.dumps(paused.checkpoint())), {paused.pauses[0].id: True}).sync()
    assert [share.part for share in done.output] == [0.5]


def read_as(value):
    return called(tool(lambda: value, name="fetch"))[1].text


def written(state, key, value):
    return Flowchart.create(state=state).stage(lambda s: s.__setitem__(key, value)).build(key).run_sync()


@dataclass
class Point:
    x: int


class Row(NewTypedDict):
    x: int


class Pair(NamedTuple):
    x: int


@pytest.mark.parametrize(("kind", "sent"), [(Point, {"x": 1}), (Row, {"x": 1}), (Pair, [1])])
def test_a_tool_takes_a_dataclass_a_typed_dict_or_a_named_tuple(kind, sent):
    def plot(point: kind):
        return "plotted"

    assert called(plot, point=sent)[1].text == "plotted"


def test_nested_fields_keep_their_names():
    @dataclass
    class Line:
        p0: int
        p1: int

    def draw(line: Line, width: int = 1):
        return line.p1

    assert called(draw, line={"p0": 1, "p1": 2})[1].text == "2"


def test_a_result_that_masks_its_secrets_stays_masked():
    class Headers(collections.UserDict):
        def __repr__(self):
            return "Headers([secure])"

    assert read_as(Headers(authorization="Bearer sk-1")) == '"Headers([secure])"'


def test_an_email_keeps_its_body():
    mail = email.message.EmailMessage()
    mail["Subject"] = "Hi"
    mail.set_content("the body")
    assert "the body" in read_as(mail)


def test_a_string_like_value_is_text():
    assert read_as({"a": collections.UserString("abc")}) == '{"a":"abc"}'


def test_a_state_whose_validator_normalises_can_be_written():
    class State(BaseModel):
        address: str = ""

        @field_validator("address")
        @classmethod
        def lower(cls, address):
            return address.lower()

    assert written(State, "address", "Ann@X").output == "ann@x"


def test_a_state_validator_that_reads_info_is_refused():
    class State(BaseModel):
        low: int = 0
        high: int = 1

        @field_validator("high")
        @classmethod
        def above(cls, high, info):
            assert high >= info.data.get("low", 0)
            return high

    with pytest.raises(InvalidUsage, match="stands alone"):
        written(State, "high", 5)


@pytest.mark.parametrize("field", ["note", "token"])
def test_a_changed_model_is_never_stored_as_its_old_source(field):
    class Share(BaseModel):
        part: Annotated[float, AfterValidator(lambda percent: percent / 100)]
        note: str = Field("", repr=False)
        token: SecretStr | None = None

    class State(BaseModel):
        share: Share | None = None

    new = "new" if field == "note" else SecretStr("new")
    share = answered(Share, {"part": 50, "token": "old"}).output
    setattr(share, field, new)
    with pytest.raises(RunFailed, match="Can't write 'share'"):
        written(State, "share", share)


@pytest.mark.parametrize("where", ["secret", "excluded", "undeclared"])
def test_a_callers_raw_input_is_never_stored_in_place_of_its_dump(where):
    class Account(BaseModel):
        share: Annotated[float, AfterValidator(lambda percent: percent / 100)]
        secret: SecretStr | None = None
        excluded: str = Field("", exclude=True)

    class State(BaseModel):
        account: Account | None = None
        n: int = 0

    chart = Flowchart.create(state=State).stage(lambda s: s.add("n", 1)).build("n")
    with pytest.raises(InvalidValue, match="Can't write 'account'"):
        chart.run_sync({"account": {"share": 50, where: "hunter2"}})


@pytest.mark.parametrize(
    "doc",
    [
        "Pay.\n\nParameters\n----------\ncents: int\n    How much.\nctx: Context\n    The run's context.",
        "Pay.\n\nArgs:\n    ctx: The run's context.",
    ],
    ids=["numpy without a space", "only ctx"],
)
def test_a_description_does_not_list_parameters_that_the_model_cannot_send(doc):
    def pay(ctx, cents: int): ...

    pay.__doc__ = doc
    assert called(pay, cents=1)[0].description == "Pay."


def test_a_scope_takes_a_weak_reference():
    chart = Flowchart.create().stage(lambda s: s.__setitem__("ok", weakref.ref(s)() is s)).build("ok")
    assert chart.run_sync().output
