"""The reader bounds what a file decodes to, and the writer stays within the same limits."""

import struct
from fractions import Fraction

import av
import gymnasium as gym
import msgpack
import numpy as np
import pytest
import zstandard
from msgpack import ExtType

from playgym import replays
from playgym.errors import RecordingError, UsageError
from playgym.replays import Episode, chunks
from playgym.wrappers import RecordEpisodes
from tests.support.recording_helpers import CounterEnv, is_identical, record_episode
from tests.support.resource_limits import limit_resources

STEP = msgpack.packb([0.0, 0, 0.0, False, False, {}])
EVENT = msgpack.packb([0, 0.0, "note", {}])
LIMIT_MESSAGE = "exceeds a size limit"


def pack_list(item, count):
    return struct.pack(">BI", 0xDD, count) + item * count


def pack_array(dtype, shape):
    return msgpack.packb(ExtType(1, bytes(4) + msgpack.packb([dtype, shape])))


def put_in_dict(row, value):
    """Return a packed step or event whose trailing empty dict holds the packed `value`."""
    return row[:-1] + b"\x81\xa1x" + value


def compress_section(rows, array_bytes=0):
    section = struct.pack(">BI", 0xC6, array_bytes) + bytes(array_bytes) + rows
    return zstandard.compress(section, 1) if rows else b""


def build_file(
    events=b"", steps=STEP, observations=b"\0", frames=b"", *, array_bytes=0, rows=1, chunk_count=1
):
    """Return a file of `chunk_count` equal chunks. Each section is given as its packed rows."""
    sections = [compress_section(s, array_bytes) for s in (events, steps, observations, frames)]
    return b"".join(
        chunks.pack_chunk(
            sections, has_ended=True, sequence_number=n, rows=range(n * rows, (n + 1) * rows)
        )
        for n in range(chunk_count)
    )


def encode_frame(width, height, **options):
    codec = av.CodecContext.create("libx264rgb", "w")
    codec.width, codec.height, codec.pix_fmt = width, height, "rgb24"
    codec.time_base = Fraction(1, 30)
    codec.options = {"preset": "ultrafast", "tune": "zerolatency", **options}
    frame = av.VideoFrame.from_ndarray(np.zeros((height, width, 3), np.uint8), "rgb24")
    return msgpack.packb([True, bytes(codec.encode(frame)[0])])


@pytest.fixture
def open_episode(tmp_path):
    def write_and_open(data):
        (path := tmp_path / "malformed.episode").write_bytes(data)
        return Episode(path)

    return write_and_open


OVERSIZED_FILES = {
    "lists in an observation": lambda: build_file(observations=pack_list(b"\x90", 40 << 20)),
    "dicts in an info": lambda: build_file(steps=put_in_dict(STEP, pack_list(b"\x80", 40 << 20))),
    "lists in an event": lambda: build_file(put_in_dict(EVENT, pack_list(b"\x90", 40 << 20))),
    "nested short lists": lambda: build_file(
        steps=put_in_dict(STEP, pack_list(pack_list(pack_list(b"\x90", 300), 300), 300))
    ),
    "nested dicts": lambda: build_file(observations=pack_list(b"\x81\0" * 9 + b"\0", 1 << 20)),
    "four-byte characters": lambda: build_file(
        steps=put_in_dict(STEP, msgpack.packb("a" * (100 << 20) + "\U0001f600"))
    ),
    "array": lambda: build_file(observations=pack_array("|u1", [200 << 20]), array_bytes=200 << 20),
    "empty array": lambda: build_file(observations=pack_array("|u1", [10**12, 0])),
    "dtype": lambda: build_file(observations=pack_array("[" + "0," * 900_000 + "]", [])),
    "scalar dtype": lambda: build_file(
        observations=msgpack.packb(ExtType(2, b"u1," * 600_000 + b" "))
    ),
    "many steps": lambda: build_file(
        steps=STEP * 1024, observations=bytes(1024), rows=1024, chunk_count=20_000
    ),
    "many events": lambda: build_file(EVENT * 100_000, chunk_count=100),
    "many chunks of lists": lambda: build_file(
        steps=put_in_dict(STEP, pack_list(b"\x90", 400_000)), chunk_count=200
    ),
}


@pytest.mark.parametrize("name", OVERSIZED_FILES)
def test_oversized_file_is_refused_by_audit_report_and_export(open_episode, tmp_path, name):
    episode, findings = open_episode(OVERSIZED_FILES[name]()), []
    with limit_resources(cpu_s=5):
        result = replays.audit(episode)
        replays.write_report(result, tmp_path / "report.html")
        findings = result.findings
    assert any(LIMIT_MESSAGE in finding.message for finding in findings)
    with limit_resources(cpu_s=5), pytest.raises(RecordingError, match=LIMIT_MESSAGE):
        replays.export(episode.path, tmp_path / "steps.csv")


def test_lists_of_all_events_and_actions_are_bounded_but_can_be_streamed(open_episode):
    array = pack_array("|u1", [4 << 20])
    step = STEP[:10] + array + STEP[11:]
    data = build_file(put_in_dict(EVENT, array), step, array_bytes=4 << 20, chunk_count=300)
    for name in ("events", "actions"):
        with (
            limit_resources(cpu_s=5, megabytes=900),
            pytest.raises(RecordingError, match=LIMIT_MESSAGE),
        ):
            getattr(open_episode(data), name)
    assert sum(1 for _ in open_episode(data).iter_events()) == 300


@pytest.mark.parametrize(
    "space",
    [
        {"kind": "Box", "low": 0, "high": 1, "dtype": "uint8", "shape": [250 << 20]},
        {"kind": "Box", "low": 0, "high": 1, "dtype": "uint8", "shape": [2**60] * 300_000},
        {"kind": "Text", "max_length": 1, "charset": "a" * (50 << 20)},
    ],
    ids=["box", "dimensions", "charset"],
)
def test_oversized_space_is_refused(open_episode, space):
    start = msgpack.packb([0, 0.0, "start", {"observation_space": space}])
    episode = open_episode(build_file(start))
    with limit_resources(cpu_s=5), pytest.raises(RecordingError, match=LIMIT_MESSAGE):
        _ = episode.observation_space


@pytest.mark.parametrize(
    ("size", "options"), [((8000, 8000), {}), ((64, 64), {"refs": "16"})], ids=["size", "refs"]
)
def test_oversized_video_is_refused(open_episode, size, options):
    episode = open_episode(build_file(frames=encode_frame(*size, **options)))
    with limit_resources(cpu_s=5), pytest.raises(RecordingError, match=LIMIT_MESSAGE):
        episode.frames[0]


def test_largest_observations_are_audited_within_the_memory_cap(open_episode):
    shape, findings = [11_000, 12_000], None
    data = build_file(observations=pack_array("|u1", shape), array_bytes=132 * 10**6, chunk_count=4)
    with limit_resources(cpu_s=20, megabytes=900):
        findings = replays.audit(open_episode(data)).findings
    assert findings == []


@pytest.mark.parametrize(
    "info",
    [{"lists": [[]] * (8 << 20)}, {"empty": np.zeros((10**12, 0))}],
    ids=["lists", "empty array"],
)
def test_writer_applies_reader_limits_and_keeps_earlier_steps(tmp_path, info):
    with pytest.raises(UsageError, match="Cannot record the action or info"):
        record_episode(CounterEnv(make_info=lambda index: info if index == 2 else {}), tmp_path, 2)
    episode = replays.load(tmp_path)[0]
    assert episode.complete and list(episode.infos) == [{}, {}]


def test_writer_refuses_oversized_frames_and_spaces(tmp_path):
    env = CounterEnv(render_mode="rgb_array")
    env.render = lambda: np.zeros((8000, 8000, 3), np.uint8)
    with pytest.raises(UsageError, match="8000x8000"):
        record_episode(env, tmp_path, 1, frames=True)
    (env := CounterEnv()).action_space = gym.spaces.MultiBinary(10**9)
    with pytest.raises(UsageError, match="Cannot record the space"):
        record_episode(env, tmp_path, 1)


def test_highly_compressible_infos_round_trip(tmp_path):
    info = {"zeros": [0] * 400_000}
    episode = record_episode(CounterEnv(size=(1, 1), make_info=lambda _: info), tmp_path, 40)
    assert [stored == info for stored in episode.infos] == [True] * 41


def test_4k_frames_and_large_strings_round_trip(tmp_path):
    rgb, info = np.full((2160, 3840, 3), 50, np.uint8), {"xml": "<node/>é" * 10**6}
    env = CounterEnv(size=(3840, 2160), make_image=lambda _: rgb, make_info=lambda _: info)
    env.render_mode, env.render = "rgb_array", lambda: rgb
    episode = record_episode(env, tmp_path, 2, frames="lossless")
    assert episode.observation_space == env.observation_space and episode.infos[2] == info
    assert all(is_identical(image, rgb) for image in [*episode.observations, episode.frames[2]])
    assert replays.audit(episode).findings == []


def test_long_event_list_round_trips(tmp_path):
    with RecordEpisodes(CounterEnv(), tmp_path) as env:
        env.reset()
        for _ in range(300_000):
            env.note("decision", reason="enemy on the left")
    assert len(replays.load(tmp_path)[0].events) == 300_000


def test_report_bounds_the_array_values_of_a_row(open_episode, tmp_path):
    arrays = pack_list(pack_array("|u1", [4096, 0]), 20_000)
    episode = open_episode(build_file(put_in_dict(EVENT, arrays)))
    with limit_resources(cpu_s=5):
        replays.write_report(replays.audit(episode), tmp_path / "report.html")
    assert "array of shape (4096, 0)" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("info_steps", [range(400), [0]], ids=["every step", "padded"])
def test_minari_export_bounds_its_info_columns(tmp_path, monkeypatch, info_steps):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    info = {"zeros": np.zeros(1 << 18)}
    env = CounterEnv(size=(1, 1), make_info=lambda index: info if index in info_steps else {})
    episode = record_episode(env, tmp_path / "runs", 399)
    with limit_resources(cpu_s=5), pytest.raises(RecordingError, match=LIMIT_MESSAGE):
        replays.export_minari(episode, "large-v0")
