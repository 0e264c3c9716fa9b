"""Android against adbutils, on a practice device in a subprocess behind a private adb server.

That device responds much faster than a phone, so the results compare host-side overhead. Host CPU
time is the sum over this process and the adb server.
"""

import os
import statistics
import time
from collections import defaultdict
from contextlib import closing, contextmanager
from itertools import count
from unittest import mock
from xml.etree import ElementTree

import adbutils
import gymnasium as gym
import psutil

from benchmarks.speed.measurement import (
    Measurement,
    measure_command_s,
    measure_median_s,
    measure_python_s,
)
from playgym import agents
from playgym.devices.android import scrcpy_jar
from playgym.devices.android.adb import AdbServer
from playgym.policies import make_policy
from tests.support.android import adb_server

ENV = "playgym/Android-v0"
SCREENS = {"720x1280": (720, 1280), "1440x3200": (1440, 3200)}
TASK = """
reset.app = "org.playgym.pop"
step = {{fps = {fps}, frames = 1}}
screen.size = {size}
actions = {{grid = [3, 4], swipes = "none"}}
readings.misses = {{kind = "logcat", tag = "Pop", pattern = "miss"}}
"""
BASELINE_LOOP = "adbutils `click()` + `screenshot()`"
DUMP_COMMAND = "uiautomator dump /sdcard/ui.xml; cat /sdcard/ui.xml"
FLAGS = "checkable checked clickable focusable focused scrollable long-clickable password selected"


class DeviceFixture:
    """A practice device, accessible through the env, the CLI and adbutils."""

    def __init__(self, directory, key, size):
        self.directory, self.size, self.device = (
            directory,
            size,
            adb_server.DeviceProcess(key, 0, size),
        )
        AdbServer().send_request(f"connect:{self.device.address}")
        self.adbutils_device = adbutils.AdbClient("127.0.0.1", AdbServer().port).device(
            self.device.address
        )
        self.close = self.device.close

    @contextmanager
    def open_env(self, transport, fps=1000, **arguments):
        (task := self.directory / "task.toml").write_text(
            TASK.format(fps=fps, size=list(self.size))
        )
        arguments |= {
            "transport": transport,
            "scrcpy_server": adb_server.write_fake_jar(self.directory),
        }
        with gym.make(ENV, device=self.device.address, task=task, control="live", **arguments) as e:
            e.reset()
            yield e

    def step_adbutils(self, index):
        self.adbutils_device.click(self.size[0] * (index % 3) // 3, self.size[1] * (index % 4) // 4)
        self.adbutils_device.screenshot(error_ok=False)

    def measure_adbutils_script_s(self, call):
        device = (
            f"adbutils.AdbClient('127.0.0.1', {AdbServer().port}).device({self.device.address!r})"
        )
        return measure_python_s("-c", f"import adbutils; {device}.{call}")

    def measure_cli_s(self, *arguments):
        return measure_command_s("android", *arguments, "--device", self.device.address)


def measure_step(step, seconds=2.5):
    """Return the mean time and host CPU time of `step(index)`."""
    (adb,) = (p.pid for p in psutil.Process().children(recursive=True) if p.name() == "adb")
    clocks = time.CLOCK_MONOTONIC, time.CLOCK_PROCESS_CPUTIME_ID, ~adb << 3 | 2  # adb's CPU clock
    step(0)
    before, steps = list(map(time.clock_gettime, clocks)), 0
    while time.monotonic() < before[0] + seconds:
        step(steps := steps + 1)
    wall, *cpu = ((time.clock_gettime(c) - t) / steps for c, t in zip(clocks, before, strict=True))
    return wall, sum(cpu)


def measure_input_latency_s(env):
    """Time a key press to its pixels. A static screen sends one frame per change: lag times out."""
    phone, delays = env.unwrapped.phone, []
    phone.launch_app("form", afresh=True)
    phone.tap(360, 300)
    for index in range(16):
        time.sleep(0.06 + index % 7 * 0.005)
        before, start = env.step(0)[0]["image"], time.perf_counter()
        phone.key("del") if index % 2 else phone.type_text("W")
        while (env.step(0)[0]["image"] == before).all():
            assert time.perf_counter() < start + 1, "no new frame within 1 s"
        delays.append(time.perf_counter() - start)
    return statistics.median(delays)


def measure_screen(fixture):
    """Yield (feature, interface, seconds), optionally followed by a baseline and its seconds."""
    fixture.adbutils_device.shell("am start -S -W -n org.playgym.pop/.Main")
    baseline_step_s, baseline_cpu_s = measure_step(fixture.step_adbutils)
    for transport in ("adb", "scrcpy"):
        with fixture.open_env(transport) as env:
            wall_s, cpu_s = measure_step(lambda index: env.step(1 + index % 12))
            yield (
                f"an Android step, {transport}, unpaced",
                "env",
                wall_s,
                BASELINE_LOOP,
                baseline_step_s,
            )
            yield f"an Android reset, {transport}", "env", measure_median_s(env.reset, 5)
            if transport == "adb":
                yield (
                    "host CPU of an Android step, adb",
                    "env",
                    cpu_s,
                    BASELINE_LOOP,
                    baseline_cpu_s,
                )
                playgym_s = measure_median_s(env.unwrapped.phone.screenshot, 9)
                baseline_s = measure_median_s(fixture.adbutils_device.screenshot, 5)
                yield "`screenshot()`", "function", playgym_s, "adbutils", baseline_s
            else:
                yield "key-to-frame latency, scrcpy", "env", measure_input_latency_s(env)
    with fixture.open_env("scrcpy", fps=30) as env:
        cpu_s = measure_step(lambda index: env.step(1 + index % 12), 4)[1]
    yield (
        "host CPU of an Android step, scrcpy at 30 Hz",
        "env",
        cpu_s,
        BASELINE_LOOP,
        baseline_cpu_s,
    )
    playgym_s = fixture.measure_cli_s("screenshot", file := fixture.directory / "screen.png")
    baseline_s = fixture.measure_adbutils_script_s(f"screenshot().save({str(file)!r})")
    yield "`playgym android screenshot`", "command", playgym_s, "an adbutils script", baseline_s


def build_ui_tree(nodes):
    """Return the XML of a list view, with all the attributes that uiautomator writes."""

    def add_node(parent, kind, top, text="", **flags):
        attributes = dict.fromkeys(FLAGS.split(), "false") | flags | {"enabled": "true"}
        attributes |= {"class": f"android.widget.{kind}", "resource-id": f"org.mail:id/{kind}"}
        attributes |= {"text": text, "content-desc": "", "bounds": f"[0,{top}][720,{top + 1}]"}
        return ElementTree.SubElement(parent, "node", attributes, index="0", package="org.mail")

    root = ElementTree.Element("hierarchy")
    for top in range(nodes // 4):
        row = add_node(add_node(root, "FrameLayout", top), "LinearLayout", top, clickable="true")
        add_node(row, "TextView", top, f"Message {top}")
        add_node(row, "TextView", top, f"第 {top} 封: shall we meet at the station at noon?")
    return ElementTree.tostring(root, "UTF-8")


def measure_ui_tree(fixture, nodes):
    (file := fixture.directory / "ui.xml").write_bytes(build_ui_tree(nodes))
    fixture.device.evaluate_expression(
        f"setattr(device, 'dump_hierarchy', lambda: open({str(file)!r}, 'rb').read())"
    )

    def dump_with_adbutils():
        root = ElementTree.fromstring(
            fixture.adbutils_device.shell(DUMP_COMMAND).partition("\n")[2]
        )
        return [node.attrib for node in root.iter("node")]

    with fixture.open_env("adb", ui_tree=True) as env:
        (phone := env.unwrapped.phone).launch_app("form")
        baseline = "adbutils + ElementTree", measure_median_s(dump_with_adbutils, 9)
        for index in range(20):
            phone.type_text(f"secret {index}")
        yield "`ui()`", "function", measure_median_s(phone.ui, 15), *baseline
        yield (
            "`tap_element()`",
            "function",
            measure_median_s(lambda: phone.tap_element("message 7"), 15),
        )
        yield (
            "an Android step with `ui_tree=True`",
            "env",
            measure_median_s(lambda: env.step(0), 15),
        )
    yield "`playgym android ui`", "command", fixture.measure_cli_s("ui")


def measure_fixed_size(fixture):
    for transport in ("adb", "scrcpy"):
        with fixture.open_env(transport) as env:
            playgym_s = measure_median_s(lambda: env.unwrapped.phone.tap(5, 5), 25)
        baseline_s = measure_median_s(lambda: fixture.adbutils_device.click(5, 5), 9)
        yield f"`tap()`, {transport}", "function", playgym_s, "adbutils", baseline_s
    playgym_s, baseline_s = (
        fixture.measure_cli_s("tap", 5, 5, "--allow-input"),
        fixture.measure_adbutils_script_s("click(5, 5)"),
    )
    yield "`playgym android tap`", "command", playgym_s, "an adbutils script", baseline_s
    yield "`playgym android devices`", "command", measure_command_s("android", "devices")
    with gym.make(ENV, device="practice", task="practice-form") as env:
        seconds = measure_median_s(lambda: agents.play(env, make_policy("reflex", env)), 9)
    yield "filling in the practice form", "env", seconds
    with gym.make(ENV, device="practice") as env:
        env.reset(seed=0)
        seconds = measure_step(lambda index: env.step(index % 13)[2] and env.reset(), 1.5)[0]
    yield "a step of the practice device", "env", seconds


def measure_vector_env(num_envs):
    with closing(gym.make_vec(ENV, num_envs, "sync", device="practice")) as envs:
        envs.reset(seed=0)
        seconds = measure_step(lambda index: envs.step([index % 13] * num_envs), 1.5)[0]
    yield "a step of all practice devices", "vector env", seconds


def measure_task_lines(directory, lines):
    step = 'reset_steps { adb_request { force_stop { package_name: "org.playgym.form" } } }\n'
    log = 'log_parsing_config { filters: "Pop:V" log_regexps { reward: "^reward: (.*)" } }'
    (task := directory / "task.textproto").write_text(step * lines + log)
    seconds = measure_median_s(lambda: gym.make(ENV, device="practice", task=task), 5)
    yield "loading an android_env task", "env", seconds
    with gym.make(ENV, device="practice", task=task) as env:
        env.reset(seed=0)
        device, counter = env.unwrapped.phone.session.transport.connection.device, count()

        def log_and_step():
            for _ in range(lines):
                device.write_log("Pop", f"reward: {next(counter)}")
            env.step(0)

        yield "an Android step that reads its log", "env", measure_median_s(log_and_step, 50)


def generate_timings(directory, key):
    for label, size in SCREENS.items():
        with closing(DeviceFixture(directory, key, size)) as fixture:
            yield label, measure_screen(fixture)
    with closing(DeviceFixture(directory, key, SCREENS["720x1280"])) as fixture:
        yield "", measure_fixed_size(fixture)
        for nodes in (200, 2000):
            yield f"{nodes} nodes", measure_ui_tree(fixture, nodes)
    yield from ((f"{num_envs} envs", measure_vector_env(num_envs)) for num_envs in (2, 20))
    yield from ((f"{lines} lines", measure_task_lines(directory, lines)) for lines in (50, 500))


def run_benchmarks(directory):
    playgym_s, baseline_s, baselines = defaultdict(dict), defaultdict(dict), {}
    with (
        mock.patch.dict(os.environ, adb_server.build_environment(directory)),
        mock.patch.object(scrcpy_jar, "SHA256", adb_server.JAR_SHA256),
    ):
        key, server = adb_server.generate_key(directory), adb_server.start_server()
        try:
            for size, timings in generate_timings(directory, key):
                for feature, interface, seconds, *baseline in timings:
                    playgym_s[feature, interface][size] = seconds
                    if baseline:
                        baselines[feature], baseline_s[feature][size] = baseline
        finally:
            server.stop()
    for (feature, interface), seconds in playgym_s.items():
        yield Measurement(
            feature, interface, seconds, baselines.get(feature, ""), baseline_s.get(feature)
        )
