"""Sync calls before and after os.fork, as under a pre-forking server."""

import subprocess
import sys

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
from footprint.threads import block_on, off_loop
block_on(off_loop(time.sleep, 0.01))
if not os.fork():
    raise SystemExit  # its finalizer closes the inherited loop, and so empties the epoll set that both share
os.wait()
signal.alarm(5)
block_on(off_loop(time.sleep, 0.01))
"""


def test_run_sync_in_a_forked_child_has_its_own_loop_and_connection(monkeypatch):
    with standins.Anthropic(["1", "2", "3"]) as service:
        for name, value in service.env.items():
            monkeypatch.setenv(name, value)
        subprocess.run([sys.executable, "-c", FORKS], check=True)
    before, in_child, after = (request.connection for request in service.requests)
    assert before == after != in_child


def test_a_childs_exit_does_not_hang_its_parents_run_sync():
    subprocess.run([sys.executable, "-c", WAKES], check=True)
