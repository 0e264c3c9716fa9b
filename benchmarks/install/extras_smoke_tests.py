"""Smoke-test the demo and one extra. Runs in the new virtual environment, outside the checkout."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import playgym
from tests.support.paths import DATA


def run_playgym(line):
    return json.loads(subprocess.check_output(["playgym", *line.split(), "--json"]))


def check_ocr():
    import cv2
    import numpy as np

    image = np.zeros((240, 320, 3), np.uint8)
    cv2.putText(image, "GAME OVER", (12, 128), cv2.FONT_HERSHEY_SIMPLEX, 1, (255,) * 3, 2)
    cv2.imwrite("over.png", image)
    caption = '\n[readings.caption]\nkind = "ocr"\nsearch = true\n'
    Path("game.toml").write_text((DATA / "minimal.toml").read_text() + caption)
    assert "GAME OVER" in str(run_playgym("calibrate game.toml --image over.png"))


def check_arena_window():
    assert run_playgym("play arena --clock lockstep --max-steps 20")["episodes"][0]["steps"] == 20


def check_train():
    run_playgym("train minecraft --set backend=practice --steps 512 --out walker")
    assert run_playgym("eval walker --episodes 2")


def check_ray():
    from tests.support.ray_cluster import LoopbackCluster

    with LoopbackCluster() as cluster:
        cluster.add_node()
        run_playgym(f"play arena --max-steps 9 --record remote --ray {cluster.address}")
    assert len(list(Path("remote").glob("*.episode"))) == 1


def check_llm():
    replies = iter([("advance", {"seconds": 1}), ("finish", {"success": True, "summary": "Done."})])

    class ModelHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            name, fields = next(replies)
            call = {"name": name, "arguments": json.dumps(fields)}
            message = {"tool_calls": [{"id": "1", "type": "function", "function": call}]}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": message}]}).encode())

    server = HTTPServer(("127.0.0.1", 0), ModelHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    assert "Done." in str(run_playgym(f"agent arena win --base-url {url} --model any"))


def check_mcp():
    import anyio
    from mcp import Client, StdioServerParameters

    async def call_start_tool():
        server = StdioServerParameters(command="playgym", args=["mcp", "arena"], env={**os.environ})
        async with Client(server) as client:
            assert (await client.call_tool("start", {})).content[1].type == "image"

    anyio.run(call_start_tool)


def check_gamepad():
    from playgym.devices.desktop.gamepad import Gamepad
    from playgym.errors import MissingDependencyError

    try:
        Gamepad()
    except MissingDependencyError as error:  # pip cannot install the driver
        assert "No module" not in str(error), error


def check_record():
    from playgym.devices.x11.xvfb import Xvfb

    with ExitStack() as stack:
        display = Xvfb((1280, 720), stack)
        os.environ |= {"DISPLAY": display.name, "XAUTHORITY": str(display.authority_path)}
        recorder = stack.enter_context(subprocess.Popen(["playgym", "record", "arena", "demos"]))
        stack.callback(recorder.terminate)
        while not list(Path().glob("demos/*.episode")):
            assert recorder.poll() is None
            subprocess.run(["xdotool", "mousemove", "640", "360", "key", "--delay", "200", "d"])
            time.sleep(0.2)


def check_android():
    from playgym.devices.android.adb import find_adb_executable

    with socket.create_server(("127.0.0.1", 0)) as listener:  # never the user's own adb server
        os.environ["ANDROID_ADB_SERVER_PORT"] = str(listener.getsockname()[1])
    os.environ["PATH"] = os.environ["PATH"].partition(":")[0]  # hide the system's adb
    assert b"Android Debug Bridge" in subprocess.check_output([find_adb_executable(), "version"])
    Path("task.textproto").write_text('id: "idle" max_episode_steps: 5')
    result = run_playgym(
        "play android --set device=practice --set task=task.textproto --policy random"
    )
    assert result["episodes"][0]["steps"] == 5


def check_minecraft():
    from minecraft_launcher_lib import mod_loader

    assert "forge" in mod_loader.list_mod_loader()  # going further would download the game
    run_playgym("play minecraft --set backend=practice --max-steps 20")


def check_minari():
    import minari

    os.environ["MINARI_DATASETS_PATH"] = "datasets"
    run_playgym("play arena --max-steps 20 --record runs")
    run_playgym("export runs --minari arena/reflex-v0")
    assert minari.load_dataset("arena/reflex-v0").total_steps == 20


def check_windows_capture():
    """Windows only; on other platforms the extra only has to install."""


assert Path(playgym.__file__).is_relative_to(sys.prefix), playgym.__file__
demo = run_playgym("demo")
assert demo["episodes"][0]["end"] == "cleared"
assert all(Path(demo[kind]).stat().st_size > 10_000 for kind in ("video", "report"))
if extra := sys.argv[1]:
    globals()["check_" + extra.replace("-", "_")]()
