import asyncio
import contextlib
import json

import pytest
from pydantic import BaseModel

from footprint import (
    Completed,
    Conflict,
    Denied,
    Deny,
    Diverged,
    Flowchart,
    InMemoryStore,
    InvalidAnswer,
    InvalidUsage,
    Retry,
    RunFailed,
)


class Crash(BaseException):
    """Ends a run as a dying process would: with no end recorded."""


def chart_of(*stages):
    builder = Flowchart.create()
    for stage in stages:
        builder.stage(stage)
    return builder.build()


def asks(key, kind=str):
    async def stage(scope):
        scope[key] = await scope.ask(f"{key}?", kind)

    stage.__name__ = f"ask_{key}"
    return stage


def sent(result):
    return json.loads(json.dumps(result.checkpoint()))


async def test_work_before_a_pause_is_not_done_again():
    done = []

    def first(scope):
        done.append("stage")

    async def second(scope):
        await scope.once("mail", done.append, "mail")
        scope["answer"] = await scope.ask("Sure?")

    paused = await chart_of(first, second).run()
    result = await chart_of(first, second).resume(sent(paused), {paused.pauses[0].id: "yes"})
    assert (result.state["answer"], done) == ("yes", ["stage", "mail"])


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
async def test_simultaneous_pauses_are_answered_one_at_a_time_in_any_order(order):
    chart = Flowchart.create().parallel(asks("a"), asks("b")).build()
    paused = await chart.run()
    first, second = (paused.pauses[n] for n in order)

    half = await chart.resume(paused.run_id, {first.id: first.question})
    assert half.pauses == [second]
    assert (await chart.resume(paused.run_id, {second.id: second.question})).state == {"a": "a?", "b": "b?"}


async def test_answers_to_different_pauses_all_land_and_one_answer_to_a_pause_wins():
    chart = Flowchart.create().parallel(asks("a"), asks("b")).build()
    paused = await chart.run()
    a, b = (pause.id for pause in paused.pauses)
    answers = [{a: "first"}, {a: "second"}, {b: "other"}]
    outcomes = await asyncio.gather(
        *(chart.resume(paused.run_id, each) for each in answers), return_exceptions=True
    )

    assert [type(o) for o in outcomes].count(Conflict) == 1
    assert [o.state for o in outcomes if getattr(o, "status", "") == "done"] == [{"a": "first", "b": "other"}]


@pytest.mark.parametrize(("kind", "answer"), [(bool, False), (int, 0), (str, ""), (int | None, None)])
async def test_a_falsy_answer_is_an_answer(kind, answer):
    chart = chart_of(asks("a", kind))
    paused = await chart.run()
    assert (await chart.resume(paused.run_id, {paused.pauses[0].id: answer})).output == {"a": answer}


@pytest.mark.parametrize("wrong", ["no", 1, None, Deny("no")])
async def test_an_answer_of_the_wrong_type_is_refused_and_no_other_answer_takes_effect(wrong):
    acted = []

    async def acts(scope):
        await scope.ask("Go?", bool)
        await scope.once("act", acted.append, 1)

    chart = Flowchart.create().parallel(acts, asks("b", bool)).build()
    paused = await chart.run()
    go, b = (pause.id for pause in paused.pauses)
    with pytest.raises(InvalidAnswer):
        await chart.resume(paused.run_id, {go: True, b: wrong})
    with pytest.raises(InvalidAnswer, match="no pause 'typo'"):
        await chart.resume(paused.run_id, {"typo": True})

    assert not acted
    assert {pause.id for pause in (await chart.get(paused.run_id)).pauses} == {go, b}
    result = await chart.resume(paused.run_id, {go: True, b: False})
    assert (result.output, acted) == ({"b": False}, [1])
    assert (await chart.replay(result.trace)).output == {"b": False}


async def test_a_model_can_be_the_answer():
    class Address(BaseModel):
        city: str

    async def stage(scope):
        scope["city"] = (await scope.ask("Where?", Address)).city

    for answer in (Address(city="Oslo"), {"city": "Oslo"}):
        paused = await chart_of(stage).run()
        assert paused.pauses[0].schema["required"] == ["city"]
        assert (await chart_of(stage).resume(sent(paused), {paused.pauses[0].id: answer})).output == {
            "city": "Oslo"
        }


@pytest.mark.parametrize("caught", [Exception, BaseException])
async def test_nothing_can_swallow_a_pause(caught):
    acted = []

    async def stage(scope):
        for _ in range(3):
            with contextlib.suppress(caught):
                await asyncio.wait_for(scope.ask("Sure?"), 60)
        with contextlib.suppress(caught):
            await scope.once("act", acted.append, 1)
        scope["went_on"] = True

    result = await chart_of(stage).run()
    assert (result.status, len(result.pauses), result.state, acted) == ("paused", 1, {}, [])


async def test_a_pause_waits_for_its_siblings_to_settle():
    async def slow(scope):
        await asyncio.sleep(0.05)
        await scope.once("work", asyncio.sleep, 0.01)

    paused = await Flowchart.create().parallel(asks("a"), slow).build().run()
    assert [event.name for event in paused.trace.events if event.type == "effect.end"] == ["work"]


async def test_a_failure_surfaces_over_a_paused_sibling():
    with pytest.raises(RunFailed, match="ZeroDivision"):
        await Flowchart.create().parallel(asks("a"), lambda scope: 1 / 0).build().run()


async def test_a_changed_question_is_asked_again():
    def asking(question):
        async def confirm(scope):
            scope["ok"] = await scope.ask(question, bool)

        return chart_of(confirm)

    paused = await asking("Pay 5?").run()
    again = await asking("Pay 500?").resume(sent(paused), {paused.pauses[0].id: True})
    assert [pause.question for pause in again.pauses] == ["Pay 500?"]


async def test_new_stages_apply_only_beyond_the_journal_and_a_missing_one_is_refused_by_name():
    ran = []
    one, early, late = (lambda scope, name=name: ran.append(name) for name in ("one", "early", "late"))
    one.__name__, early.__name__, late.__name__ = "one", "early", "late"
    paused = await chart_of(one, asks("a")).run()
    answers = {paused.pauses[0].id: "x"}

    for changed, named in [((asks("a"),), "one"), ((one, late), "ask_a"), ((asks("a"), one), "one")]:
        with pytest.raises(Diverged, match=named):
            await chart_of(*changed).resume(sent(paused), answers)
    assert (await chart_of(one, early, asks("a"), late).resume(sent(paused), answers)).status == "done"
    assert ran == ["one", "late"]


def charging_in_tasks(charge_one):
    """The tasks reach their steps in the opposite order once the run has paused."""
    delays = {"a": 0, "b": 0.02}

    async def charge_all(scope):
        async def later(order):
            await asyncio.sleep(delays[order])
            return await charge_one(scope, order)

        receipts = await asyncio.gather(later("a"), later("b"))
        delays.update(a=0.02, b=0)
        await scope.ask("Send the receipts?", bool)
        scope["receipts"] = receipts

    return chart_of(charge_all)


async def test_steps_in_tasks_find_their_own_results_in_any_order():
    charged = []

    def charge(order):
        charged.append(order)
        return f"receipt {order}"

    chart = charging_in_tasks(lambda scope, order: scope.once("charge", charge, order))
    paused = await chart.run()
    done = await chart.resume(paused.run_id, {paused.pauses[0].id: True})
    assert (done.state["receipts"], charged) == (["receipt a", "receipt b"], ["a", "b"])


async def test_steps_in_tasks_that_only_timing_tells_apart_are_refused():
    charged = []
    chart = charging_in_tasks(lambda scope, order: scope.once("charge", lambda: charged.append(order)))
    with pytest.raises(InvalidUsage, match=r"could swap their results.*once\('charge', fn, value\)"):
        await chart.run()
    assert charged == ["a"]


async def test_closures_that_one_task_starts_together_are_known_by_their_order():
    async def charge_all(scope):
        receipts = await asyncio.gather(*(scope.once("charge", lambda o=o: f"receipt {o}") for o in "ab"))
        await scope.ask("Send the receipts?", bool)
        scope["receipts"] = receipts

    chart = chart_of(charge_all)
    paused = await chart.run()
    done = await chart.resume(paused.run_id, {paused.pauses[0].id: True})
    assert done.state["receipts"] == ["receipt a", "receipt b"]


async def test_an_effect_whose_arguments_changed_is_refused_rather_than_run_again():
    paid, amounts = [], iter([5, 6, 5])

    async def pay(scope):
        await scope.once("pay", paid.append, next(amounts))
        await scope.ask("Receipt?")

    chart = chart_of(pay)
    paused = await chart.run()
    with pytest.raises(Diverged, match="pay"):
        await chart.resume(paused.run_id, {paused.pauses[0].id: ""})
    assert (await chart.resume(paused.run_id, {paused.pauses[0].id: ""})).status == "done"
    assert paid == [5]


def crashing(**options):
    keys = []

    async def pay(scope):
        async def charge(amount):
            keys.append(scope.idempotency_key)
            if len(keys) == 1:
                raise Crash
            return "charged"

        try:
            scope["receipt"] = await scope.once("charge", charge, 5, **options)
        except Denied as denial:
            scope["receipt"] = f"denied: {denial}"

    return chart_of(pay), keys


@pytest.mark.parametrize(
    ("answer", "receipt", "attempts"),
    [(Retry(), "charged", 2), (Completed("found"), "found", 1), (Deny("no"), "denied: no", 1)],
)
async def test_an_effect_cut_off_by_a_crash_is_in_doubt(answer, receipt, attempts):
    chart, keys = crashing()
    with pytest.raises(Crash):
        await chart.run(run_id="r")
    (pause,) = (await chart.recover("r")).pauses

    assert (pause.kind, pause.tool, [pause.idempotency_key]) == ("in_doubt", "charge", keys)
    with pytest.raises(InvalidAnswer):
        await chart.resume("r", {pause.id: True})
    assert (await chart.resume("r", {pause.id: answer})).output == {"receipt": receipt}
    assert keys == [pause.idempotency_key] * attempts


async def test_a_worker_that_lost_the_run_while_it_recorded_a_start_does_not_act():
    class Stalling(InMemoryStore):
        """The first start lands, but its reply is late and its holder's lease runs out."""

        async def acquire(self, log, holder):
            return stalled.is_set() or await super().acquire(log, holder)

        async def append(self, log, expected_length, records, status=""):
            await super().append(log, expected_length, records, status)
            if not stalled.is_set() and any(row[0] == "begin" for row in records):
                stalled.set()
                await asyncio.gather(taken_over.wait(), asyncio.sleep(0.6))

    async def pay(scope):
        await scope.once("pay", paid.append, "once")

    paid, stalled, taken_over, store = [], asyncio.Event(), asyncio.Event(), Stalling()
    first, second = (Flowchart.create().stage(pay).store(store).build() for _ in range(2))
    held_up = asyncio.create_task(first.run(run_id="r1"))
    await stalled.wait()
    (doubt,) = (await second.recover("r1")).pauses
    assert (await second.resume("r1", {doubt.id: Retry()})).status == "done"
    taken_over.set()
    with pytest.raises(Conflict):
        await held_up
    assert paid == ["once"]


async def test_an_idempotent_effect_is_run_again_with_the_same_key():
    chart, keys = crashing(idempotent=True)
    with pytest.raises(Crash):
        await chart.run(run_id="r")
    assert (await chart.recover("r")).status == "done"
    assert keys == [keys[0]] * 2


async def test_each_timeout_of_an_effect_that_acts_needs_its_own_answer():
    chart = chart_of(lambda scope: scope.once("slow", asyncio.sleep, 60, timeout=0.001))
    first = await chart.run()
    second = await chart.resume(first.run_id, {first.pauses[0].id: Retry()})
    assert second.pauses[0].kind == "in_doubt" and second.pauses[0].id != first.pauses[0].id


async def test_retries_need_an_idempotent_effect_and_keep_only_the_last_attempts_writes():
    attempts = []

    def retrying(**options):
        async def stage(scope):
            def flaky():
                attempts.append(1)
                scope.append("log", len(attempts))
                if len(attempts) < 2:
                    raise OSError("down")

            await scope.once("flaky", flaky, retries=2, **options)

        return chart_of(stage)

    with pytest.raises(RunFailed) as failure:
        await retrying().run()
    assert isinstance(failure.value.__cause__, InvalidUsage) and not attempts
    result = await retrying(idempotent=True).run()
    assert result.state == {"log": [2]}
    assert [e.type for e in result.trace.events].count("effect.retry") == 1


async def test_a_caught_failure_is_caught_again_after_a_restore_without_running():
    calls = []

    def broken():
        calls.append(1)
        raise KeyError("gone")

    async def stage(scope):
        try:
            await scope.once("broken", broken)
        except KeyError:
            scope["answer"] = await scope.ask("What now?")

    paused = await chart_of(stage).run()
    assert (await chart_of(stage).resume(sent(paused), {paused.pauses[0].id: "skip"})).status == "done"
    assert calls == [1]


async def test_a_second_use_of_a_finished_runs_checkpoint_or_id_is_a_conflict():
    chart = chart_of(asks("a"))
    paused = await chart.run(run_id="r")
    await chart.resume(sent(paused), {paused.pauses[0].id: "x"})
    with pytest.raises(Conflict):
        await chart.resume(sent(paused), {paused.pauses[0].id: "x"})
    with pytest.raises(Conflict, match="already exists"):
        await chart.run(run_id="r")


async def test_a_checkpoint_can_pass_back_and_forth_between_two_processes():
    here, there = (chart_of(asks("a"), asks("b"), asks("c")) for _ in range(2))
    result = await here.run()
    for chart in (there, here, there):
        result = await chart.resume(sent(result), {result.pauses[0].id: "x"})
    assert result.output == dict.fromkeys("abc", "x")


async def test_a_replay_runs_no_effect_and_shows_the_first_difference():
    calls = []

    def pricing(rate):
        async def price(scope):
            base = await scope.once("quote", lambda: calls.append(1) or 100)
            scope["price"] = base * rate

        return chart_of(price, lambda scope: scope.add("tax", scope["price"]))

    trace = (await pricing(2).run()).trace
    assert (await pricing(2).replay(trace)).state == {"price": 200, "tax": 200}
    with pytest.raises(Diverged, match=r"(?s)price#1.*-wrote.price: 200.*\+wrote.price: 300"):
        await pricing(3).replay(trace)
    assert calls == [1]
