import asyncio
import json
import operator
from dataclasses import dataclass, field
from enum import Enum
from typing import Annotated

import pytest

from footprint import (
    Flowchart,
    InvalidChart,
    MissingKey,
    NotDone,
    Reducer,
    RunFailed,
    Trace,
    WriteClash,
)


def fetch(scope):
    scope["credit_score"] = {42: 580, 7: 720}[scope["applicant"]]


def unrelated(scope):
    scope["weather"] = "rain"


def assess(scope):
    return "low" if scope.check("credit_score", "<", 600) else "high"


def approve(scope):
    scope["verdict"] = "approve"


def reject(scope):
    scope["verdict"] = "reject"


def loan():
    branches = {"high": approve, "low": reject}
    return (
        Flowchart.create("loan")
        .stage(fetch)
        .stage(unrelated)
        .decide(assess, branches)
        .build(output="verdict")
    )


def writes(key, value, after=0.0):
    async def stage(scope):
        await asyncio.sleep(after)
        scope[key] = value

    return stage


async def test_a_decider_runs_one_branch():
    assert [(await loan().run({"applicant": n})).output for n in (42, 7)] == ["reject", "approve"]


async def test_why_holds_the_causes_and_nothing_else(tmp_path):
    (await loan().run({"applicant": 42})).trace.save(tmp_path / "t.json")
    why = Trace.load(tmp_path / "t.json").why("verdict")

    assert "credit_score 580 < 600" in why
    assert (
        why.index("reject wrote") < why.index("assess chose") < why.index("fetch wrote") < why.index("= 42")
    )
    assert "weather" not in why


async def test_why_follows_only_the_branch_and_the_subflow_that_wrote_the_key():
    def left(scope):
        scope["applicant"] = 42

    chart = (
        Flowchart.create()
        .parallel(left, writes("noise", 1))
        .stage(loan(), input=lambda scope: {"applicant": scope["applicant"]}, into="answer")
        .build(output="answer")
    )
    why = (await chart.run()).trace.why()

    assert "580 < 600" in why and "left wrote" in why
    assert "noise" not in why and "weather" not in why


async def test_why_names_the_keys_when_given_an_unknown_one():
    with pytest.raises(MissingKey, match="credit_score"):
        (await loan().run({"applicant": 42})).trace.why("score")


async def test_state_at_and_narrative_follow_the_steps():
    trace = (await loan().run({"applicant": 42})).trace

    assert trace.state_at(0) == {"applicant": 42}
    assert trace.state_at(1) == trace.state_at("fetch") == {"applicant": 42, "credit_score": 580}
    assert trace.state_at(-1)["verdict"] == "reject"
    assert [line.split()[0] for line in trace.narrative().splitlines()][1:5] == [
        "fetch",
        "unrelated",
        "assess",
        "reject",
    ]


def test_mermaid_draws_branches_and_keeps_labels_as_text():
    chart = Flowchart.create("x").decide(assess, {'a"]-->': approve, "low": loan()}).loop_to("assess").build()
    diagram = chart.to_mermaid()

    assert 'n0{"assess"}' in diagram and '-->|"low"|' in diagram and '-->|"again"| n0' in diagram
    assert 'a"]' not in diagram and "fetch" in diagram


@pytest.mark.parametrize(
    ("builder", "named"),
    [
        (Flowchart.create().stage(fetch).loop_to("fech"), "fech"),
        (Flowchart.create().stage(fetch).stage(fetch), "fetch"),
        (Flowchart.create().decide(assess, {"a": "approve"}), "approve"),
        (Flowchart.create().decide(assess, {}), "no branches"),
        (Flowchart.create().stage(Flowchart.create().stage(fetch)), "build"),
        (Flowchart.create("empty"), "empty"),
    ],
)
def test_build_refuses_a_malformed_chart_by_name(builder, named):
    with pytest.raises(InvalidChart, match=named):
        builder.build()


async def test_a_decider_that_names_no_branch_fails_with_the_choices():
    with pytest.raises(RunFailed, match=r"'maybe'.*'yes'"):
        await Flowchart.create().decide(lambda scope: "maybe", {"yes": approve}).build().run()


async def test_enums_and_bools_label_branches():
    Size = Enum("Size", {"BIG": "big", "SMALL": "small"})
    chart = (
        Flowchart.create()
        .decide(lambda scope: Size.BIG, {Size.BIG: approve, Size.SMALL: reject})
        .decide(lambda scope: False, {True: None, False: unrelated})
    )
    assert (await chart.build().run()).output == {"verdict": "approve", "weather": "rain"}


async def test_a_selector_runs_only_the_chosen_branches():
    branches = {name: writes(name, 1) for name in "abc"}
    chart = Flowchart.create().select(lambda scope: scope["want"], branches).build()

    assert set((await chart.run({"want": ["c", "a"]})).state) == {"want", "a", "c"}
    assert set((await chart.run({"want": []})).state) == {"want"}


async def test_a_branch_can_loop_back_to_an_outer_stage():
    def count(scope):
        scope.add("n", 1)

    again = Flowchart.create("again").stage(unrelated).loop_to("count")
    chart = Flowchart.create().stage(count).decide(lambda scope: scope["n"] < 3, {True: again, False: None})
    assert (await chart.build(output="n").run()).output == 3


async def test_parallel_writes_merge_in_declared_order_and_join_once():
    def appends(item, after):
        async def stage(scope):
            await asyncio.sleep(after)
            scope.append("order", (item, len(scope.get("order", ()))))
            scope.add("total", 1)

        return stage

    joins = []
    chart = Flowchart.create().parallel(appends("a", 0.02), appends("b", 0.01), appends("c", 0))
    result = await chart.stage(lambda scope: joins.append(scope["total"])).build().run()

    assert result.state["order"] == [("a", 0), ("b", 0), ("c", 0)]
    assert joins == [3]


async def test_two_branches_that_assign_one_key_are_an_error_that_names_it():
    with pytest.raises(RunFailed, match="'verdict'") as failure:
        await Flowchart.create().parallel(approve, reject).build().run()
    assert isinstance(failure.value.__cause__, WriteClash)


async def test_a_reducer_combines_parallel_adds_the_same_after_a_restore():
    @dataclass
    class State:
        best: Annotated[int, Reducer(max)] = 4
        tags: Annotated[set[str], Reducer(operator.or_)] = field(default_factory=set)

    def offers(number):
        return lambda scope: (scope.add("best", number), scope.add("tags", {str(number)}))

    async def waits(scope):
        scope.add("best", await scope.ask("Your bid?", int))

    def build():
        return Flowchart.create(state=State).parallel(offers(9), waits, offers(2)).build()

    paused = await build().run()
    result = await build().resume(json.loads(json.dumps(paused.checkpoint())), {paused.pauses[0].id: 5})
    assert result.state == {"best": 9, "tags": {"9", "2"}}


async def test_a_failed_stage_commits_none_of_its_writes():
    def half(scope):
        scope["half"] = 1
        raise ValueError("no")

    with pytest.raises(RunFailed) as failure:
        await Flowchart.create().stage(unrelated).stage(half).build().run()
    assert failure.value.result.state == {"weather": "rain"}


async def test_a_failing_branch_keeps_its_siblings_work_and_orphans_no_task():
    ran, broken = [], [True]

    async def slow(scope):
        await asyncio.sleep(0.01)
        ran.append("slow")
        scope["slow"] = 1

    def flaky(scope):
        if broken:
            raise ValueError("down")

    chart, tasks = Flowchart.create().parallel(slow, flaky).build(), asyncio.all_tasks()
    with pytest.raises(RunFailed, match="down") as failure:
        await chart.run()
    assert asyncio.all_tasks() == tasks
    broken.clear()

    assert (await chart.recover(failure.value.result.run_id)).state == {"slow": 1}
    assert ran == ["slow"]


async def test_fail_fast_does_not_wait_for_slow_siblings():
    chart = (
        Flowchart.create().parallel(writes("a", 1, after=600), lambda scope: 1 / 0, fail_fast=True).build()
    )
    with pytest.raises(RunFailed, match="ZeroDivisionError"):
        await chart.run()


async def test_a_limit_bounds_how_many_branches_run_at_once():
    live, peaks = set(), []

    async def branch(scope):
        live.add(scope.path)
        await asyncio.sleep(0)
        peaks.append(len(live))
        live.remove(scope.path)

    await Flowchart.create().parallel(*[branch] * 9, limit=3).build().run()
    assert (len(peaks), max(peaks)) == (9, 3)


async def test_a_loop_stops_at_its_step_limit_and_goes_on_under_a_higher_one():
    def count(scope):
        scope.add("n", 1)

    chart = (
        Flowchart.create().stage(count).loop_to("count", when=lambda s: s["n"] < 8).limits(steps=5).build("n")
    )
    stopped = await chart.run()

    assert (stopped.status, stopped.reason, stopped.state["n"]) == ("stopped", "steps", 5)
    with pytest.raises(NotDone, match="steps"):
        _ = stopped.output
    assert (await chart.recover(stopped.run_id, limits={"steps": 100})).output == 8


async def test_a_loop_that_never_waits_still_obeys_a_time_limit():
    chart = Flowchart.create().stage(unrelated).loop_to("unrelated").limits(seconds=0.02, steps=10**9).build()
    assert (await chart.run()).reason == "seconds"


async def test_a_built_chart_is_a_snapshot_of_its_builder():
    builder = Flowchart.create().stage(approve)
    chart = builder.build()
    builder.stage(reject)
    assert (await chart.run()).state == {"verdict": "approve"}


async def test_branches_of_uneven_length_join_once_after_the_longest():
    joins = []
    long = Flowchart.create("long").stage(writes("a", 1), name="a").stage(writes("b", 2, 0.01), name="b")
    chart = Flowchart.create().parallel(long, writes("c", 3))
    await chart.stage(lambda scope: joins.append([scope.get(key) for key in "abc"])).build().run()
    assert joins == [[1, 2, 3]]
