import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from agentfootprint.cli import project
from tests.support.pages import Page

COMMAND = [sys.executable, "-m", "agentfootprint.cli"]


def cli(folder, *words, typed=""):
    return subprocess.run([*COMMAND, *words], cwd=folder, input=typed, text=True, capture_output=True)


@pytest.mark.parametrize(
    ("words", "typed", "has"),
    [
        (["My Bot", "--model", "anthropic/claude-opus-5-6"], "", "save_note"),
        ([], "My Bot\nSupport\n\n", "support_bot"),
    ],
)
def test_a_new_projects_tests_pass_offline(tmp_path, words, typed, has):
    assert cli(tmp_path, "new", *words, typed=typed).returncode == 0
    folder = tmp_path / "My Bot"
    tested = cli(folder, "test", "--ci")

    assert tested.returncode == 0, tested.stdout
    assert ElementTree.parse(folder / "junit.xml").find("testsuite").get("tests") == "2"
    assert has in (folder / "app.py").read_text()


def test_new_leaves_a_folder_with_files_alone(tmp_path):
    (tmp_path / "app.py").write_text("mine")
    refused = cli(tmp_path, "new", ".")
    assert (refused.returncode, (tmp_path / "app.py").read_text()) == (
        2,
        "mine",
    ) and "isn't empty" in refused.stderr


def test_new_takes_a_folder_that_has_only_a_repository_and_an_environment(tmp_path):
    for path in (".git/HEAD", "venv/pyvenv.cfg", ".gitignore"):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text("mine")
    assert cli(tmp_path, "new", ".", "--template", "Support").returncode == 0
    assert {"mine", "runs.db*"} <= set((tmp_path / ".gitignore").read_text().split())
    assert (
        "refund(order_id='A1') needs approval" in cli(tmp_path, "dev", "app:agent", typed="Refund me").stdout
    )


def test_new_asks_again_after_a_mistake_and_knows_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "taken").touch()
    made = cli(tmp_path, "new", typed="taken\n~/bot \n\nclaude\nollama/qwen3\n")
    assert "isn't empty" in made.stderr and '"provider/model"' in made.stderr
    assert "ollama/qwen3" in (tmp_path / "home/bot/app.py").read_text()


def test_new_says_how_to_install_the_extras_only_if_one_is_missing(tmp_path, monkeypatch, capsys):
    project.new(tmp_path / "a", project.Kind.support, "bedrock/m")
    assert "pip install" not in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    project.new(tmp_path / "b")
    assert "pip install -e ." in capsys.readouterr().err


@pytest.mark.parametrize("mistake", ["Agent.create('m/x').tool(1)", "json.loads('')", "sys.exit('No key')"])
def test_code_that_fails_to_load_is_named_by_file_and_line(tmp_path, mistake):
    (tmp_path / "app.py").write_text("import helper")
    (tmp_path / "helper.py").write_text(f"import json, sys\nfrom agentfootprint import Agent\n{mistake}")
    refused = cli(tmp_path, "dev", "app:agent")
    assert refused.returncode == 2 and refused.stderr.endswith("helper.py, line 3)\n")


def test_the_test_command_fails_a_test_that_reaches_a_real_provider(tmp_path):
    source = (
        "from agentfootprint import Agent\ndef test_it(): Agent.create('ollama/x').build().run_sync('hi')"
    )
    (tmp_path / "test_real.py").write_text(source)
    tested = cli(tmp_path, "test", "-q", "-k", "test_it")
    assert tested.returncode == 1 and "RealProviderReached" in tested.stdout


APP = """
from agentfootprint import Agent, mock, tool, tool_call

@tool(approval=True)
def pay() -> str:
    print("PAID")
    return "paid"

def reply(request):
    said = [m.text for m in request.messages if m.role == "user"]
    if said[-1] == "pay" and request.iteration == 1:
        return tool_call("pay")
    return f"{request.system} {'+'.join(said)}"

agent = Agent.create(mock(reply)).system("OLD").tool(pay).build()
"""


def test_dev_streams_asks_for_approval_and_reloads_without_losing_the_conversation(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*COMMAND, "dev", "app:agent"], cwd=tmp_path, text=True, **pipes) as chat:

        def turn(typed):
            print(typed, file=chat.stdin, flush=True)
            heard = ""
            while "So far" not in heard and (line := chat.stdout.readline()):
                heard += line
            return heard

        assert "PAID" not in turn("pay\nno")
        assert "PAID" in turn("pay\ny")
        (tmp_path / "app.py").write_text("syntax error(")
        assert "OLD pay+pay+one" in turn("one")
        (tmp_path / "app.py").write_text("raise SystemExit('No key')")
        assert "OLD pay+pay+one+on" in turn("on")
        (tmp_path / "app.py").write_text(APP.replace("OLD", "NEW"))
        assert "NEW pay+pay+one+on+two" in turn("two")
        assert "NEW three" in turn("/new\nthree")
        assert "the model answered" in chat.communicate("/why\n")[0]
    assert chat.returncode == 0


def test_dev_refuses_a_mistyped_model_before_the_chat(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    assert cli(tmp_path, "dev", "app:agent", "--model", "claude").returncode == 2


def test_in_a_terminal_dev_edits_lines_and_quits_at_an_approval(tmp_path):
    pytest.importorskip("readline")
    (tmp_path / "app.py").write_text(APP)
    ours, its = os.openpty()
    options = {"stdin": its, "stdout": its, "stderr": its, "env": {**os.environ, "TERM": "xterm"}}
    with subprocess.Popen([*COMMAND, "dev", "app:agent"], cwd=tmp_path, **options) as chat:
        os.close(its)
        try:
            for prompt, keys in [(b"you> ", b"py\x1b[Da\n"), (b"why not] ", b"/quit\n")]:
                heard = b""
                while prompt not in heard:
                    heard += os.read(ours, 1000)
                    assert b"So far" not in heard
                os.write(ours, keys)
            assert chat.wait(60) == 0
        finally:
            chat.kill()
            os.close(ours)


def test_the_guide_goes_to_each_tool_keeps_the_users_text_and_runs(tmp_path):
    mine = "\ufeff# Mine\r\nKeep this.".encode()
    (tmp_path / "CLAUDE.md").write_bytes(mine)
    (tmp_path / ".clinerules").write_text("Also mine.\n")
    written = cli(tmp_path, "guide").stdout.split()
    with (tmp_path / "CLAUDE.md").open("ab") as file:
        file.write(b"And this.\r\n")
    before = [(tmp_path / path).read_bytes() for path in written]
    cli(tmp_path, "guide")

    assert len(written) == 6 and before == [(tmp_path / path).read_bytes() for path in written]
    assert before[0].startswith(mine) and before[0].count(b"\n") == before[0].count(b"\r\n")
    assert before[1].startswith(b"---\ndescription:") and before[3].startswith(b"Also mine.")
    assert "Done." in Page(tmp_path / ".github/copilot-instructions.md").run(tmp_path)


def test_the_guide_takes_a_tools_name_in_any_case_but_no_mistyped_folder(tmp_path):
    assert cli(tmp_path, "guide", "Claude", "--folder", "typo").returncode == 2
    assert cli(tmp_path, "guide", "Claude").returncode == 0
    assert os.listdir(tmp_path) == ["CLAUDE.md"]
