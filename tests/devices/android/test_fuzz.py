"""Any device output or task file is parsed or rejected in bounded time and memory."""

import io
import re
import socket
import struct
from contextlib import closing
from functools import cache
from pathlib import Path

import cv2
import gymnasium as gym
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from playgym import replays
from playgym.devices.android import adb_transport, scrcpy_protocol, system_queries, ui_tree
from playgym.devices.android.adb import AdbChannel
from playgym.devices.android.connection import DeviceConnection
from playgym.devices.android.logcat import Logcat
from playgym.devices.android.practice.in_process import PracticeConnection
from playgym.envs.android import task
from playgym.redaction import TypedTextRedactor
from playgym.wrappers import RecordEpisodes
from tests.envs.android.test_tasks import POP_TASK, PRIVILEGED_TASK
from tests.support.android import fake_scrcpy_server
from tests.support.resource_limits import limit_resources

NUMBERS = [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\x7f\xff\xff\xff", b"\0\1\0\0", b"\x80\0\0\0"]
TOKENS = [b"-1", b"0", b"nan", b"inf", b"1e308", b"9" * 5000, b"\\x00", b"\\ud800", b"[" * 5000]
FRAGMENTS = st.one_of(
    st.binary(max_size=6),
    st.sampled_from(NUMBERS + TOKENS),
    st.text("{}[]<>()\"'\\:=&;#/ \n\r\0*a1.三", max_size=4).map(str.encode),
)


@st.composite
def mutate_bytes(draw, *originals):
    """Draw one of `originals` with a few spans replaced, repeated or truncated."""
    data, rng = draw(st.sampled_from(originals)), draw(st.randoms(use_true_random=True))
    for _ in range(draw(st.integers(1, 3))):
        start = rng.randint(0, len(data))
        end, fragment = start + draw(st.integers(0, 12)), draw(FRAGMENTS)
        if values := list(re.finditer(rb'(?<=")[^"\n]*(?="[ \n/,\]])|\d+', data)):
            start, end = rng.choice([(start, end), rng.choice(values).span()])
        fragments = [fragment, fragment.ljust(end - start), data[start:end][:20] * 5000, None]
        fragment = fragments[draw(st.integers(0, 3))]
        data = data[:start] if fragment is None else data[:start] + fragment + data[end:]
    return data


class ScriptedConnection(DeviceConnection):
    """A connection that returns `outputs` in order."""

    serial, run_adb = "fuzz", None

    def __init__(self, *outputs):
        self.outputs = iter(outputs)

    def read_bytes(self, command, timeout_s=0):
        return self.poll() + b":0\n" * command.endswith("$?")

    def open_stream(self, command):
        return self

    def poll(self, timeout_s=0):
        return next(self.outputs, b"")


@cache
def build_video_stream():
    stream = b"h264"
    for size in ((64, 96), (96, 64)):
        codec = fake_scrcpy_server.create_encoder(size, 30)
        stream += struct.pack(">III", 1 << 31, *size)
        for index in range(3):
            image = np.random.default_rng(index).integers(0, 256, (4, 4, 3), np.uint8)
            stream += fake_scrcpy_server.encode_packets(codec, image, 33_000 * index)
    return stream


@given(st.deferred(lambda: mutate_bytes(build_video_stream())) | st.binary().map(b"h264".__add__))
@example(b"\0\0\0\1")
@example(b"h264" + struct.pack(">QI", 0, 1 << 31))
@example(b"h264" + struct.pack(">III", 1 << 31, 1 << 20, 0))
def test_fuzzed_scrcpy_stream_ends_with_an_error(stream):
    with limit_resources():
        for item in scrcpy_protocol.decode_video(io.BytesIO(stream)):
            if isinstance(item, tuple):
                scrcpy_protocol.encode_touch(1, 0, (0, 0), item)
            else:
                item.to_ndarray(format="rgb24")
        pytest.fail("the end of the stream must raise TargetLostError")


@given(mutate_bytes(b"OKAY0004001f", b"FAIL0009no device"))
@example(b"OKAY-001")
def test_fuzzed_adb_response_is_parsed_or_rejected(response):
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        closing(AdbChannel(server.getsockname()[1], "it")) as channel,
        server.accept()[0] as peer,
        limit_resources(),
    ):
        peer.sendall(response[:10_000])
        peer.shutdown(socket.SHUT_WR)
        channel.request_service("host:version")
        channel.read_reply()


RAW = [struct.pack("<IIII", 3, 2, kind, 1) + bytes(size) for kind, size in ((1, 24), (4, 12))]
PNG = cv2.imencode(".png", np.zeros((3, 2, 3), np.uint8))[1].tobytes()


@given(mutate_bytes(*RAW), mutate_bytes(PNG))
@example(b"", PNG[:16] + struct.pack(">II", 30_000, 30_000) + PNG[24:])
def test_fuzzed_screencap_is_parsed_or_rejected(raw, png):
    with limit_resources():
        assert adb_transport.capture_screenshot(ScriptedConnection(raw, png)).shape[2] == 3


def dump_form_hierarchy():
    (device := PracticeConnection().device).launch_app("org.playgym.form")
    return device.dump_hierarchy()


ENTITIES = b"".join(b'<!ENTITY e%d "%s">' % (n + 1, b"&e%d;" % n * 10) for n in range(12))
BOMB = b'<!DOCTYPE h [<!ENTITY e0 "<hierarchy>">%s]><hierarchy>&e12;</hierarchy>' % ENTITIES


@given(
    mutate_bytes(dump_form_hierarchy(), BOMB),
    st.sampled_from(["Name", "agree", " ", "a" * 100_000]),
)
@example(BOMB, "a")
@example(b"<hierarchy>" + b"<node>" * 2_000_000, "a")
@example(b'<hierarchy><n bounds="[0,0][9,9]" text="%s"/></hierarchy>' % (b"ab " * 10**6), "a" * 999)
def test_fuzzed_ui_tree_is_parsed_or_rejected(dump, label):
    with limit_resources():
        elements = ui_tree.dump_elements(ScriptedConnection(dump, dump, dump))
        assert min(ui_tree.find_element(elements, label).bounds.size) > 0


@given(
    mutate_bytes(b"Physical size: 720x1280\nOverride size: 360x640\n  orientation=1}\n"),
    mutate_bytes(b"  topResumedActivity=ActivityRecord{1a2b u0 org.playgym.pop/.Main t7}\n"),
)
def test_fuzzed_service_output_is_parsed_or_rejected(display, activities):
    with limit_resources():
        system_queries.get_foreground_activity(ScriptedConnection(activities))
        assert min(system_queries.get_screen_size(ScriptedConnection(display))) > 0


LOG = (
    b'I/Pop     : reward: 1.5\r\nV/Pop: extra: grid [1, "a"]\nA/Pop: json_extra: {"a": [3, "b"]}\n'
)


@given(mutate_bytes(LOG), st.integers(0, len(LOG)))
@example(b"I/" + b" " * 500_000 + b"\n", 0)
def test_log_parsing_is_independent_of_chunk_boundaries(log, cut):
    with limit_resources():
        split_log = Logcat(ScriptedConnection(log[:cut], log[cut:]), [])
        assert (
            split_log.read_lines() + split_log.read_lines()
            == Logcat(ScriptedConnection(log), []).read_lines()
        )


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fuzz")
    (path := directory / "pop.textproto").write_text(POP_TASK)
    with RecordEpisodes(
        gym.make("playgym/Android-v0", device="practice", task=path), directory
    ) as env:
        yield env
    assert all(episode.complete and list(episode.steps()) for episode in replays.load(directory))


@given(mutate_bytes(b'reward: 1.5\nscore: 3\nextra: grid [1, "a"]\njson_extra: {"a": [3, "b"]}'))
@example(b"reward: 1e308\nreward: 1e308\nextra: a 1" + b"0" * 30)
@example(b'json_extra: {"\\ud800": "\\ud800"}\nextra: a ' + b"[" * 150 + b"]" * 150)
@example(b'json_extra: {"a": %s}' % (b"[" * 900 + b"]" * 900))
def test_any_log_line_yields_a_finite_reward_and_is_recordable(recording, messages):
    recording.reset(seed=0)
    device = recording.unwrapped.phone.session.transport.connection.device
    for message in messages.decode(errors="replace").split("\n")[:100]:
        device.write_log("Pop", message[:4000])  # Android truncates log lines
    with limit_resources():
        assert np.isfinite(recording.step(0)[1])


TOML = [path.read_bytes() for path in sorted(Path(task.__file__).parent.glob("tasks/*.toml"))]
STEPS = b"""
screen = {size = [720, 1280], stream_side = 640}
actions = {grid = [2, 3], swipes = "cells", keys = ["back", "code_4"], box = [0, 0, 700, 1200]}
log = {filters = ["Game:I"], extras = ["(?P<json_extra>.*)"]}
reset.steps = [{tap = [1, 2]}, {text = "a"}, {key = "home"}, {launch = "form"}, {wait_s = 1},
    {swipe = [1, 2, 3, 4], tries = 2}, {shell = "echo 1", timeout_s = 3}, {tap_element = "Name"},
    {until_shown = {app = "org.playgym.form", views = ["Decor"]}}, {install = "a.apk"}]
"""


@pytest.mark.parametrize(
    ("name", "originals"),
    [("a.toml", [*TOML, STEPS]), ("a.textproto", [POP_TASK.encode(), PRIVILEGED_TASK.encode()])],
    ids=["toml", "textproto"],
)
@given(data=st.data())
@pytest.mark.filterwarnings("ignore:invalid escape sequence")  # from protobuf's own parser
def test_fuzzed_task_file_runs_or_is_rejected(tmp_path_factory, name, originals, data):
    (path := tmp_path_factory.getbasetemp() / name).write_bytes(data.draw(mutate_bytes(*originals)))
    with (
        limit_resources(4),
        gym.make("playgym/Android-v0", device="practice", task=path, approve=True) as env,
    ):
        env.reset(seed=0)
        assert env.observation_space.contains(env.step(env.action_space.sample())[0])


@given(st.lists(st.text("ab1 @三.", min_size=1, max_size=8), min_size=1, max_size=4))
@example(["Ada", "ada@example.com"])
def test_typed_text_is_fully_redacted(texts):
    redactor = TypedTextRedactor()
    for text in texts:
        redactor.add_text(text)
    for text in texts:
        assert not redactor.redact_text(f"<{text.upper()}>").strip("<• >")
