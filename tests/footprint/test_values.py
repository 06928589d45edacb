import gc
import json
import random
from collections import OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel

from footprint import DamagedRecord, Flowchart, InvalidValue, ReadOnly, RunFailed, Trace

SCALARS = [
    *(None, True, 1, 1.0, -0.0, 0.1, float("inf"), float("nan"), 2**200, "", "é\ud800\x00", "x" * 50),
    *(b"\xff" * 50, Decimal("1.10"), UUID(int=5), date(2027, 1, 2), timedelta(days=-1, microseconds=3)),
    *(
        datetime(2027, 1, 2, 3, tzinfo=UTC),
        datetime(2027, 7, 2, tzinfo=ZoneInfo("Europe/Paris")),
        datetime(2027, 1, 2),
    ),
]


def any_value(chance, depth=0):
    kind = chance.randrange(6 if depth < 3 else 1)
    items = [any_value(chance, depth + 1) for _ in range(chance.randrange(4) if kind > 1 else 0)]
    keys = chance.sample(["a", "$at", "$tuple", 1, (1, 2), None, date(2027, 1, 1)], len(items))
    return [
        chance.choice(SCALARS),
        {chance.choice([1, "1", b"1"])},
        items,
        tuple(items),
        *[dict(zip(keys, items, strict=True))] * 2,
    ][kind]


async def across_a_restore(write, state=None):
    """What a stage reads live, and what it reads in a new chart from a JSON checkpoint."""
    seen = []

    async def read(scope):
        seen.append(scope["value"])
        await scope.ask("Go on?", bool)

    def build():
        return Flowchart.create(state=state).stage(write, name="write").stage(read).build()

    paused = await build().run()
    await build().resume(
        json.loads(json.dumps(paused.checkpoint(), allow_nan=False)), {paused.pauses[0].id: True}
    )
    return seen


@pytest.mark.parametrize("seed", range(20))
async def test_a_value_reads_the_same_live_and_after_a_restore(seed):
    chance = random.Random(seed)
    value = [any_value(chance) for _ in range(12)]
    live, restored = await across_a_restore(lambda scope: scope.__setitem__("value", value))
    assert repr(value) == repr(live) == repr(restored)


class Colour(Enum):
    RED = "red"


@dataclass
class Line:
    price: Decimal
    colour: Colour


class Order(BaseModel):
    lines: list[Line]


class State(BaseModel):
    value: Order | None = None


ORDER = Order(lines=[Line(Decimal("1.50"), Colour.RED)])


async def test_models_come_back_through_a_declared_type():
    assert await across_a_restore(lambda scope: scope.__setitem__("value", ORDER), State) == [ORDER, ORDER]


async def test_an_effects_result_comes_back_through_its_return_annotation():
    seen = []

    def load() -> list[Order]:
        return [ORDER]

    async def stage(scope):
        seen.append(await scope.once("load", load))
        await scope.ask("Go on?")

    paused = await Flowchart.create().stage(stage).build().run()
    await Flowchart.create().stage(stage).build().resume(paused.checkpoint(), {paused.pauses[0].id: ""})
    assert seen == [[ORDER], [ORDER]]


@pytest.mark.parametrize("value", [ORDER, Colour.RED, [object()], lambda: 1])
async def test_an_undeclared_value_is_refused_at_the_write_by_key_and_stage(value):
    def keep(scope):
        scope["thing"] = value

    with pytest.raises(RunFailed, match="'thing' in keep") as failure:
        await Flowchart.create().stage(keep).build().run()
    assert isinstance(failure.value.__cause__, InvalidValue)


async def test_mutating_an_object_changes_neither_state_nor_history():
    mine = {"items": [1]}

    def write(scope):
        scope["cart"], scope["value"] = mine, ORDER

    def meddle(scope):
        mine["items"].append(2)
        scope["value"].lines.clear()
        with pytest.raises(ReadOnly, match=r"scope\.append"):
            scope["cart"]["items"].append(3)

    result = await Flowchart.create(state=State).stage(write).stage(meddle).build().run()
    assert result.state == {"value": ORDER, "cart": {"items": [1]}}
    assert result.trace.state_at(1)["cart"] == {"items": [1]}


@pytest.mark.parametrize(
    "grow",
    [
        lambda old, item: [*(old or []), item],
        lambda old, item: {**(old or {}), item[:8]: item},
        lambda old, item: (old or "") + item,
    ],
)
async def test_a_growing_value_stores_only_what_is_new(grow):
    def step(scope):
        scope.add("n", 1)
        scope["value"] = grow(scope.get("value"), f"{scope['n']:08}" * 50)

    result = await Flowchart.create().stage(step).loop_to("step", when=lambda s: s["n"] < 100).build().run()
    checkpoint = json.dumps(result.checkpoint())

    assert len(checkpoint) < 2 * 100 * 400
    assert Trace.from_dict(json.loads(checkpoint)).state_at(-1) == result.state


async def test_true_is_not_taken_for_one_when_a_list_grows():
    chart = Flowchart.create().stage(lambda scope: scope.__setitem__("xs", [True, 2])).build()
    assert (
        repr(Trace.from_dict((await chart.run({"xs": [1]})).checkpoint()).state_at(-1)["xs"]) == "[True, 2]"
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_trace_opens_as_editors_save_it(tmp_path, encoding):
    result = await Flowchart.create().stage(lambda scope: scope.add("é", 1)).build().run()
    (tmp_path / "t.json").write_text(
        json.dumps(result.checkpoint(), indent=1, ensure_ascii=False), encoding, newline="\r\n"
    )
    assert Trace.load(tmp_path / "t.json").state_at(-1) == {"é": 1}


@pytest.mark.parametrize(
    ("damage", "cause"),
    [({"format": 99}, "upgrade"), ({"length": 99}, "cut off"), ({"records": None}, "no checkpoint")],
)
async def test_a_damaged_checkpoint_is_refused_with_its_cause(damage, cause):
    chart = Flowchart.create().stage(lambda scope: scope.ask("?")).build()
    with pytest.raises(DamagedRecord, match=cause):
        await chart.recover((await chart.run()).checkpoint() | damage)


@pytest.mark.parametrize(
    "value",
    [
        OrderedDict(a=1),
        defaultdict(list),
        namedtuple("Pair", "a b")(1, 2),
        IntEnum("Level", "LOW").LOW,
        StrEnum("Size", "BIG").BIG,
        bytearray(b"x"),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_a_value_that_would_come_back_as_its_plainer_base_is_refused(value):
    with pytest.raises(RunFailed) as failure:
        await across_a_restore(lambda scope: scope.__setitem__("value", [value]))
    assert isinstance(failure.value.__cause__, InvalidValue)


async def test_sets_and_lists_inside_tuples_cannot_be_changed_in_place():
    def meddle(scope):
        for change in (lambda: scope["tags"].add(2), lambda: scope["pair"][0].append(2)):
            with pytest.raises(ReadOnly):
                change()

    result = await Flowchart.create().stage(meddle).build().run({"tags": {1}, "pair": ([1], 2)})
    assert result.state == result.trace.state_at(0) == {"tags": {1}, "pair": ([1], 2)}


@pytest.mark.parametrize("collecting", [True, False])
async def test_writing_and_reading_a_trace_leave_the_cycle_collector_as_they_found_it(collecting):
    result = await Flowchart.create().stage(lambda scope: None, name="idle").build().run()
    (gc.enable if collecting else gc.disable)()
    try:
        checkpoint = result.checkpoint()
        checkpoint["records"][-1] = "damaged"
        with pytest.raises(DamagedRecord):
            Trace.from_dict(checkpoint)
        assert gc.isenabled() == collecting
    finally:
        gc.enable()
