import json
import os
import re
import shlex
import subprocess
from contextlib import suppress
from http.client import HTTPException
from urllib.request import urlopen

import pytest

from playgym.replays import load
from tests.support.doc_examples import find_example, parse_commands
from tests.support.mcp_host import McpHost
from tests.support.model_server import API_KEY, FakeModelServer, build_tool_call


def test_agent_example_runs_against_fake_model_server(tmp_path):
    with FakeModelServer([build_tool_call("advance", seconds=1)], "deepseek") as server:
        (command,) = parse_commands(find_example("agents.md", "deepseek-chat"))
        command[command.index("--base-url") + 1] = server.url
        subprocess.run(
            command, cwd=tmp_path, env=os.environ | {"PLAYGYM_API_KEY": API_KEY}, check=True
        )
    assert len(load(tmp_path / "runs")[0]) >= 15


@pytest.mark.parametrize(
    "command",
    parse_commands(find_example("agents.md", "playgym watch")),
    ids=lambda command: " ".join(command[3:]),
)
def test_live_view_examples_serve_until_stopped(command, tmp_path):
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=tmp_path) as child:
        try:
            url = re.search(r"http\S+", child.stderr.readline())[0]
            urlopen(url + "control", b'{"paced": true}').close()
            while not urlopen(url + "frame").read():
                pass
            with suppress(OSError, HTTPException):  # the server may exit before responding
                urlopen(url + "control", b'{"stop": true}').close()
            assert child.wait(60) == 0
        finally:
            child.kill()


def test_mcp_host_configurations_start_server():
    claude_arguments = shlex.split(
        find_example("mcp.md", "claude mcp add").partition(" -- playgym ")[2]
    )
    desktop_arguments = json.loads(find_example("mcp.md", "mcpServers"))["mcpServers"]["phone"][
        "args"
    ]
    harness_arguments = re.search(r"args: \[(.*)\]", find_example("mcp.md", "dsh-mcp-client"))[
        1
    ].split(", ")
    for (command, *arguments), tool in (
        (claude_arguments, "fight"),
        (desktop_arguments, "swipe"),
        (harness_arguments, "menu"),
    ):
        with McpHost(*arguments) as host:
            assert command == "mcp" and tool in [
                entry["name"] for entry in host.call_method("tools/list")["tools"]
            ]
