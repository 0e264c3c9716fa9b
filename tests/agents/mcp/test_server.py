import base64
import json
import os
import re
import sys

import anyio
import cv2
import numpy as np
from mcp import Client, StdioServerParameters

from playgym.replays import load
from tests.support.desktop.virtual_desktop import VirtualDesktop, wait_until


def run_mcp_session(script, *arguments):
    """Run a script against `playgym mcp`, with the official client over stdio."""

    async def run_client():
        command = {"command": sys.executable, "args": ["-m", "playgym", "mcp", *arguments]}
        async with Client(StdioServerParameters(**command, env=dict(os.environ))) as client:

            async def call_tool(tool, /, **fields):
                text_content, *images = (result := await client.call_tool(tool, fields)).content
                response = (
                    json.loads(text_content.text)
                    if text_content.text[0] in '{["'
                    else text_content.text
                )
                assert result.is_error == (isinstance(response, dict) and "error" in response)
                buffers = (
                    np.frombuffer(base64.b64decode(image.data), np.uint8) for image in images
                )
                call_tool.images = [cv2.imdecode(buffer, cv2.IMREAD_COLOR) for buffer in buffers]
                return response

            call_tool.tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            await script(call_tool)

    anyio.run(run_client)


def test_host_completes_level(tmp_path):
    async def script(call_tool):
        assert list(call_tool.tools) == [
            *("start", "status", "look", "wait", "stop", "playbook", "doctor"),
            *("advance", "fight", "explore", "sequence"),
        ]
        assert call_tool.tools["look"].annotations.read_only_hint
        assert await call_tool("status") == {"no_episode": "not started"}
        assert (await call_tool("doctor"))[0]["level"] == "ready"
        assert (
            len(await call_tool("playbook")) > len(await call_tool("playbook", compact=True)) > 300
        )
        assert (await call_tool("start", seed=1))["readings"]["hp"] == 1
        assert call_tool.images[0].shape == (360, 640, 3)
        while "no_episode" not in (state := await call_tool("advance", seconds=60)):
            assert "completed" in state["last_goal"] and call_tool.images
        assert state["no_episode"] == "cleared"
        error = (await call_tool("advance", seconds="soon"))["error"]
        assert error["code"] == "usage" and error["hint"].startswith("Its fields")
        assert "did you mean 'look'" in str(await call_tool("lok"))
        await call_tool("sequence", items="jjj")

    run_mcp_session(script, "arena", "--record", str(tmp_path))
    assert [(episode.end, episode.complete) for episode in load(tmp_path)] == [
        ("cleared", True),
        ("closed", True),
    ]


def test_realtime_goal_can_be_observed_replaced_and_stopped():
    async def script(call_tool):
        assert (await call_tool("play", wait_s=0))["running"]["goal"] == "play"
        await call_tool("wait", wait_s=0.5)
        assert (await call_tool("look"))["running"]["seconds"] > 0 and call_tool.images
        state = await call_tool("press", action="fire", seconds=30, wait_s=0)
        assert state["running"]["goal"].startswith("press") and "its place" in state["last_goal"]
        assert "aborted" in (await call_tool("stop"))["last_goal"]
        assert "aborted" in (await call_tool("status"))["last_goal"]

    run_mcp_session(script, "freedoom", "--clock", "realtime")


def test_model_cannot_grant_consent():
    async def script(call_tool):
        assert "windows" in call_tool.tools
        for name, tool in call_tool.tools.items():
            fields = " ".join(tool.input_schema["properties"])
            assert not any(word in fields for word in ("control", "allow", "unattended")), name
        error = (await call_tool("start"))["error"]
        assert error["code"] == "no_consent" and "--allow-input" in error["hint"]
        assert (await call_tool("advance", control="live"))["error"]["code"] == "usage"

    run_mcp_session(script, "icey")


def test_android_tools():
    async def script(call_tool):
        await call_tool("start")
        assert (await call_tool("shell", command="wm size"))["output"].startswith("Physical size")
        assert (await call_tool("shell", command="reboot"))["error"]["code"] == "refused"
        x, y = re.search(
            r"at (\d+),(\d+) tappable field", (await call_tool("ui"))["elements"]
        ).groups()
        assert await call_tool("tap", x=int(x), y=int(y)) == "done"
        assert await call_tool("type_text", text="你好 %s") == "done"
        assert "你好 %s" in (await call_tool("ui"))["elements"]
        form_package = (await call_tool("ui"))["app"]
        assert form_package in await call_tool("apps")
        await call_tool("key", name="home")
        assert (await call_tool("ui"))["app"] != form_package
        assert (await call_tool("tap", x=9999, y=1))["error"]["code"] == "usage"
        assert await call_tool("swipe", x1=0, y1=1000, x2=1000, y2=0) == "done"
        await call_tool("look", full=True)
        assert call_tool.images[0].shape == (1280, 720, 3)

    run_mcp_session(script, "android", "--set", "device=practice", "--set", "task=practice-form")


def test_minecraft_tools():
    async def script(call_tool):
        state = await call_tool("collect", block="grass_block", count=2)
        assert "completed" in state["last_goal"] and sum(state["inventory"].values()) >= 2
        assert "grass_block" in str(await call_tool("survey"))
        assert (await call_tool("survey", block="grass_block"))[0].keys() >= {"x", "y", "z"}
        assert "allow_commands" in (await call_tool("chat", text="/op me"))["last_goal"]

    run_mcp_session(script, "minecraft", "--set", "backend=practice")


def test_user_input_is_allowed_between_goals_and_aborts_running_goal(tmp_path, monkeypatch):
    async def script(call_tool):
        assert "completed" in (await call_tool("sequence", items="move:right:200"))["last_goal"]
        assert "Mail" in str(await call_tool("windows"))
        desktop.send_user_input("windowactivate", "--sync", mail_window, "type", "go left")
        assert "completed" in (await call_tool("sequence", items="move:left:200"))["last_goal"]
        await call_tool("sequence", items="wait:5000", wait_s=0.3)
        desktop.send_user_input("key", "x")
        assert "a person stopped it" in (await call_tool("wait"))["last_goal"]
        await call_tool("start")
        assert "aborted after 0.0 s" in (await call_tool("advance"))["last_goal"]
        assert "Shift+F12" in (await call_tool("look"))["input_refused"]
        desktop.send_user_input("keydown", "shift", "key", "F12", "sleep", 0.3, "keyup", "shift")
        assert "completed" in (await call_tool("sequence", items="move:right:200"))["last_goal"]

    with VirtualDesktop(tmp_path) as desktop:
        desktop.start_python(
            "-c", "import tkinter; t = tkinter.Tk(); t.title('Mail'); t.mainloop()"
        )
        wait_until(lambda: desktop.send_user_input("getactivewindow", "getwindowname") == "Mail")
        mail_window = desktop.send_user_input("getactivewindow")
        desktop.start_python(
            "-m", "playgym.envs.arena.window", "--size", "640x360", name="ICEY.exe"
        )
        wait_until(lambda: "Arena" in desktop.send_user_input("getactivewindow", "getwindowname"))
        for name in ("DISPLAY", "XAUTHORITY"):
            monkeypatch.setenv(name, desktop.env[name])
        run_mcp_session(script, "icey", "--allow-input")
