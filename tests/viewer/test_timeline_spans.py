from agentfootprint import Agent, Deny, Identity, mock, patterns, tool_call
from agentfootprint.explain.viewer.data import data_of
from agentfootprint.explain.viewer.pool import Pool
from agentfootprint.explain.viewer.timeline import Timeline
from agentfootprint.memory import Memory
from footprint import OutcomeUnknown


def test_a_finished_run_with_memory_has_nothing_unfinished_and_no_empty_recall():
    agent = Agent.create(mock("Hello.")).memory(Memory("episodic")).build()
    spans = Timeline(agent.run_sync("Hi", identity=Identity(user="ada")).trace, Pool()).spans
    assert [span["name"] for span in spans if span.get("status") == "unfinished"] == []
    assert [span["facts"] for span in spans if span["name"] == "memory:episodic"] == [[]]


def shown(result):
    return data_of([result.trace])["runs"][0]


def test_a_forks_time_counts_from_its_own_start():
    agent = Agent.create(mock("Hello.")).build()
    parent = agent.run_sync("Hi").trace
    for record in parent.records:
        record.time -= 3600
    fork = shown(agent.fork(parent).sync())
    assert fork["spans"][0]["end"] < 600_000 and fork["began"] > parent.records[-1].time + 3000
    assert fork["gaps"] == []


def test_a_hand_off_is_no_request():
    front = Agent.create(mock([tool_call("transfer_to_back", note="Yours.")]), name="front")
    swarm = patterns.swarm({front: "Greets.", Agent.create(mock("Done."), name="back"): "Works."})
    assert len(shown(swarm.run_sync("Hi"))["requests"]) == 2


def test_a_call_in_doubt_that_was_denied_may_have_run():
    def charge() -> str:
        raise OutcomeUnknown

    agent = Agent.create(mock([tool_call("charge"), "Left it."])).tool(charge).build()
    paused = agent.run_sync("Pay")
    spans = shown(agent.resume(paused.run_id, {paused.pauses[0].id: Deny()}).sync())["spans"]
    call, pause = (span for span in spans if span["name"] == "charge")
    assert call["status"] == "unfinished" and "may have run" in call["note"] and pause["note"] == call["note"]
