import http.client
import re
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from urllib.parse import urlsplit

import numpy as np
import pytest
from selenium.webdriver import ActionChains, Keys

from playgym.agents import Runner, make_env, play
from playgym.agents.llm import Plan, run_agent
from playgym.agents.llm.planner import Finish
from playgym.agents.watch import Watched
from playgym.errors import RefusedError
from playgym.policies import make_policy
from playgym.policies.icey import Advance
from playgym.replays import load
from playgym.wrappers import GoalWrapper, RecordEpisodes
from tests.support.desktop.virtual_desktop import wait_until
from tests.support.probe_helpers import make_window_env, read_events, write_probe_profile
from tests.support.realtime_arena import get_pressed_keys, make_realtime_arena

READ_CANVAS_SCRIPT = """
    const canvas = document.querySelector("canvas");
    const pixel = canvas.getContext("2d").getImageData(80, 60, 1, 1).data;
    return [canvas.width, canvas.height, ...pixel];
"""


@pytest.fixture
def page(chromium):
    yield chromium
    chromium.get("about:blank")
    errors = [entry for entry in chromium.get_log("browser") if entry["source"] != "network"]
    assert not errors


def get_element_text(page, element_id):
    return page.find_element("id", element_id).text


def send_request(url, path=None, body=None, **headers):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=10)
    try:
        connection.request("POST" if body else "GET", path or parts.path, body, headers)
        return connection.getresponse().status
    finally:
        connection.close()


def start_play_thread(env, policy):
    results = []
    thread = threading.Thread(target=lambda: results.append(play(env, make_policy(policy, env))))
    thread.start()
    return lambda: (thread.join(), results[0])[1]


def test_server_rejects_unauthorized_and_invalid_requests():
    with Watched(make_env("arena")) as env:
        url, stop_body = env.url + "control", '{"stop": true}'
        assert env.url.startswith("http://127.0.0.1:") and send_request(env.url) == 200
        for path in ("/", "/state", "/guess/state", "/%E4/state"):
            assert send_request(env.url, path) == 403
        assert send_request(url, body=stop_body, Origin="http://example.com") == 403
        assert send_request(url, body=stop_body, Host="example.com") == 403
        assert send_request(env.url + "../server.py") == 404
        for body in ('{"held": ["nokey"]}', '{"point": [2, 0], "held": []}', "{", "x" * 5000):
            assert send_request(url, body=body) == 400
        assert not env.stopped and send_request(url, body=stop_body) == 200 and env.stopped
    with pytest.raises(ConnectionRefusedError):
        send_request(env.url)


def test_frames_render_on_demand_and_stalled_client_does_not_block():
    inner_env, rendered = make_env("arena", render_mode="rgb_array"), []
    noise = np.random.default_rng(0).integers(0, 256, (720, 1280, 3), np.uint8)
    inner_env.render = lambda: rendered.append(1) or noise
    with Watched(inner_env) as env:
        play(env, make_policy("noop", env), max_steps=50)
        assert not rendered
        parts = urlsplit(env.url)
        with socket.create_connection((parts.hostname, parts.port)) as viewer:
            viewer.sendall(
                f"GET {parts.path}frame HTTP/1.1\r\nHost: localhost\r\n\r\n".encode() * 200
            )
            wait_until(lambda: env.step(0) and rendered)
            assert play(env, make_policy("right", env), max_steps=200).steps > 100
            assert len(rendered) < 100


def test_page_displays_and_stops_an_episode(page):
    with Watched(make_realtime_arena()) as env:
        env.note("chat", line="<img src=x onerror='document.title=1'>")
        wait_for_result = start_play_thread(env, "advance seconds=60")
        try:
            page.get(env.url)
            wait_until(lambda: page.execute_script(READ_CANVAS_SCRIPT)[:2] == [640, 360])
            wait_until(lambda: "advance seconds=60" in get_element_text(page, "now"))
            assert "hp\n1" in get_element_text(page, "readings") and "<img" in get_element_text(
                page, "events"
            )
            page.find_element("id", "stop").click()
            wait_until(lambda: env.stopped)
        finally:
            env.stopped = True
        assert (
            wait_for_result().end == "aborted"
            and not get_pressed_keys(env)
            and page.title == "playgym watch"
        )
        wait_until(lambda: get_element_text(page, "take") == "Hand back")
        page.find_element("id", "take").click()
        wait_until(lambda: not env.stopped)


def test_takeover_sends_input_to_private_display_and_returns_control(page, tmp_path):
    with Watched(RecordEpisodes(make_window_env(write_probe_profile(tmp_path)), tmp_path)) as env:
        wait_for_result = start_play_thread(env, "right")
        try:
            page.get(env.url)
            wait_until(lambda: page.find_element("id", "take").is_displayed())
            wait_until(lambda: page.execute_script(READ_CANVAS_SCRIPT)[:2] == [160, 120])
            page.find_element("id", "take").click()
            wait_until(
                lambda: (
                    "You are playing" in get_element_text(page, "status")
                    and not get_pressed_keys(env)
                )
            )
            canvas = page.find_element("id", "screen")
            ActionChains(page).click(canvas).send_keys("q", Keys.RETURN).key_down("z").perform()
            wait_until(lambda: get_pressed_keys(env) == ("z",))
            wait_until(lambda: len(read_events(env, "KeyDown")) == 4)
            right, q, enter, z = 79, 20, 40, 29  # SDL's scan codes
            assert [event["scancode"] for event in read_events(env, "KeyDown")] == [
                right,
                q,
                enter,
                z,
            ]
            (click,) = read_events(env, "MouseButtonDown")
            assert np.abs(np.subtract(click["pos"], (80, 60))).max() <= 2
            page.get("about:blank")
            wait_until(lambda: not get_pressed_keys(env))
            ActionChains(page).reset_actions()
            page.get(env.url)
            wait_until(lambda: get_element_text(page, "take") == "Hand back")
            page.find_element("id", "take").click()
            wait_until(lambda: get_pressed_keys(env) == ("right",))
        finally:
            env.stopped = True
            wait_for_result()
    assert [event.kind for event in load(tmp_path)[0].events] == ["takeover"]


def test_takeover_aborts_goal_and_rejects_new_goals():
    with GoalWrapper(view := Watched(make_realtime_arena())) as env, Runner(env) as runner:
        runner.start("advance", reset=True)
        send_request(view.url + "control", body='{"take_over": true}')
        assert runner.wait().outcome == "aborted"
        with pytest.raises(RefusedError):
            runner.start("advance")
        send_request(view.url + "control", body='{"take_over": false}')
        runner.start("advance seconds=1")
        assert runner.wait().outcome == "completed"


def test_takeover_during_a_step_does_not_block_runner():
    view = Watched(make_env("arena"))
    with GoalWrapper(view, policies={"mine": lambda _: view.set_takeover(True) or 0}) as env:
        with Runner(env) as runner:
            runner.start("mine", reset=True)
            result = runner.wait(30)
            view.stopped = result is None  # or closing would hang too
            view.queue_input(("d",), None)
            assert result.outcome == "aborted" and wait_until(lambda: get_pressed_keys(env))
        assert not get_pressed_keys(env)


def test_agent_pauses_during_takeover_and_resumes():
    class Planner:
        def plan(self, situation):
            if situation.history:
                return Plan(Finish(success=not view.taken))
            return Plan(Advance(seconds=60))

    with ThreadPoolExecutor() as pool, Watched(make_realtime_arena()) as view:
        future = pool.submit(run_agent, view, "Go.", Planner())
        wait_until(lambda: get_pressed_keys(view))
        view.set_takeover(True)
        assert not wait([future], 1).done
        view.set_takeover(False)
        assert future.result().outcome == "completed"


def test_watch_command_allows_manual_control_of_android(page):
    command = [sys.executable, "-m", "playgym", "watch", "android", "--set", "device=practice"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            page.get(re.search(r"http\S+", process.stderr.readline())[0])
            wait_until(lambda: "You are playing" in get_element_text(page, "status"))
            initial_canvas = wait_until(
                lambda: (canvas := page.execute_script(READ_CANVAS_SCRIPT))[-1] and canvas
            )
            page.find_element("id", "screen").send_keys(Keys.HOME)
            wait_until(lambda: page.execute_script(READ_CANVAS_SCRIPT) != initial_canvas)
            page.find_element("id", "stop").click()
            assert process.wait(30) == 0
        finally:
            process.kill()
