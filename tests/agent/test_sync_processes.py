"""Sync calls in whole processes: across os.fork, as under a pre-forking server, and under Ctrl-C."""

import subprocess
import sys

import pytest

from tests.support import standins

FORKS = """
import os, signal
from agentfootprint import Agent
agent = Agent.create("anthropic/claude-opus-5-6").build()
agent.run_sync("warm up")
if not os.fork():
    signal.alarm(20)
    agent.run_sync("child")
    raise SystemExit
os.wait()
signal.alarm(20)
agent.run_sync("parent")
"""
WAKES = """
import os, signal, time
from footprint.blocking import block_on
from footprint.threads import off_loop
block_on(off_loop(time.sleep, 0.01))
if not os.fork():
    raise SystemExit  # its finalizer closes the inherited loop, and so empties the epoll set that both share
os.wait()
signal.alarm(5)
block_on(off_loop(time.sleep, 0.01))
"""


def test_run_sync_in_a_forked_child_has_its_own_loop_and_connection(monkeypatch):
    pytest.importorskip("anthropic")
    with standins.Anthropic(["1", "2", "3"]) as service:
        for name, value in service.env.items():
            monkeypatch.setenv(name, value)
        subprocess.run([sys.executable, "-c", FORKS], check=True)
    before, in_child, after = (request.connection for request in service.requests)
    assert before == after != in_child


def test_a_childs_exit_does_not_hang_its_parents_run_sync():
    subprocess.run([sys.executable, "-c", WAKES], check=True)


PRESSES_TWICE = """
import asyncio, signal
from agentfootprint import Agent, mock, tool_call
signal.signal(signal.SIGINT, signal.default_int_handler)
async def wait() -> str:
    loop, wait.tasks = asyncio.get_running_loop(), asyncio.all_tasks()
    def call_soon(*args, **kwargs):  # where the first press wakes the task that it cancels
        del loop.call_soon
        signal.raise_signal(signal.SIGINT)
        return loop.call_soon(*args, **kwargs)
    def press():
        loop.call_soon = call_soon
        signal.raise_signal(signal.SIGINT)
    loop.call_later(0.01, press)
    await asyncio.sleep(60)
try:
    Agent.create(mock([tool_call("wait")])).tool(wait).build().run_sync("Go.")
except KeyboardInterrupt:
    print("interrupted")
"""


def test_a_second_ctrl_c_that_lands_while_the_first_is_handled_lets_the_process_exit():
    ended = subprocess.run([sys.executable, "-c", PRESSES_TWICE], capture_output=True, text=True, timeout=30)
    assert ended.stdout == "interrupted\n"
