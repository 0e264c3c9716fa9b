import random
import resource
import struct
import time
import tracemalloc
import zlib
from contextlib import contextmanager

import msgpack
import numpy as np
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from playgym.errors import OutputError, RecordingError
from playgym.replays import Episode, audit, chunks, episode_file, load
from playgym.wrappers import RecordEpisodes
from tests.support.kill_helpers import measure_loss_on_kill
from tests.support.paths import DATA
from tests.support.recording_helpers import CounterEnv, create_image, is_identical, record_episode


def test_kill_loses_under_one_second_and_directory_is_reusable(tmp_path):
    rng = random.Random(0)
    for pause_s, length in [(0, 7), (30, 10**6)]:
        episodes, lost_s = measure_loss_on_kill(tmp_path, 1 + rng.random() / 2, pause_s, length)
        assert lost_s < 1
        assert all(episode.complete for episode in episodes[:-1])
        assert length == 7 or (len(episodes[-1]) and not episodes[-1].complete)
    unfinished = [f for f in audit(load(tmp_path)[-1:]).findings if f.check == "integrity"]
    assert [(finding.step, finding.message[:10]) for finding in unfinished] == [(1, "incomplete")]


@contextmanager
def limit_file_size(size):
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


def test_close_raises_on_write_failure_and_can_be_retried(tmp_path):
    env = RecordEpisodes(CounterEnv(), tmp_path)
    with limit_file_size(3000):
        env.reset()
        env.step(0)
        with pytest.raises(OutputError):
            env.close()
    env.close()
    assert load(tmp_path)[0].complete


def test_slow_disk_applies_backpressure(tmp_path, monkeypatch):
    pack = chunks.pack_chunk
    monkeypatch.setattr(chunks, "pack_chunk", lambda *a, **k: time.sleep(0.03) or pack(*a, **k))
    tracemalloc.start()
    try:
        episode = record_episode(
            CounterEnv(size=(1000, 700), make_image=lambda n: n), tmp_path, 100
        )
        assert tracemalloc.get_traced_memory()[1] < 60e6  # of 210 MB
    finally:
        tracemalloc.stop()
    assert episode.observations[100].min() == 100


@pytest.fixture(scope="module")
def intact_episode(tmp_path_factory):
    """An intact episode of about ten chunks."""
    env = CounterEnv(40, size=(16, 16), render_mode="rgb_array", make_info=lambda n: {"n": n})
    return record_episode(
        env, tmp_path_factory.mktemp("intact"), 40, flush_every=5, frames="lossless"
    )


def test_random_access_decompresses_one_chunk(intact_episode, monkeypatch):
    calls = []
    monkeypatch.setattr(
        episode_file,
        "decompress_section",
        lambda d: calls.append(1) or chunks.decompress_section(d),
    )
    assert is_identical(Episode(intact_episode.path).observations[33], create_image(33, (16, 16)))
    assert len(calls) == 1


def test_file_is_readable_with_zstandard_and_msgpack(intact_episode):
    with zstandard.ZstdDecompressor().stream_reader(
        intact_episode.path.open("rb"), read_across_frames=True
    ) as stream:
        items = list(msgpack.Unpacker(stream))
    steps = [item for item in items if isinstance(item, list) and len(item) == 6]
    assert [step[2] for step in steps] == list(range(41))
    assert any(
        isinstance(item, bytes) and create_image(7, (16, 16)).tobytes() in item for item in items
    )


@given(st.data())
def test_corruption_is_detected_and_other_rows_are_readable(intact_episode, data):
    original = intact_episode.path.read_bytes()
    offset = data.draw(st.integers(0, len(original) - 1))
    length = min(data.draw(st.sampled_from([1, 7, 300])), len(original) - offset)
    mutation = data.draw(st.sampled_from(["flip", "delete", "insert", "truncate"]))
    segment, tail = original[offset : offset + length], original[offset + length :]
    mutated_tails = {"flip": bytes(b ^ 1 for b in segment) + tail, "delete": tail, "truncate": b""}
    path = intact_episode.path.with_name("copy.episode")
    path.write_bytes(
        original[:offset] + mutated_tails.get(mutation, b"?" * length + segment + tail)
    )

    episode = Episode(path)
    assert not episode.complete
    assert mutation != "truncate" or not episode.damage
    if mutation == "flip":
        assert any(offset in region.span for region in episode.damage)
    corrupt_rows = {row for region in episode.damage for row in region.rows}
    assert len(corrupt_rows) <= 11 and (mutation == "truncate" or len(episode) >= 30)
    for row in range(len(episode.observations)):
        try:
            assert is_identical(episode.observations[row], create_image(row, (16, 16)))
            assert episode.infos[row] == {"n": row} and (not row or episode.rewards[row - 1] == row)
        except RecordingError as error:
            assert row in corrupt_rows and "damaged" in str(error)
    assert "integrity" in [finding.check for finding in audit(episode).findings]


def test_newer_format_version_is_rejected(intact_episode, tmp_path):
    data = bytearray(intact_episode.path.read_bytes())
    data[12] = 2
    data[60:64] = struct.pack("<I", zlib.crc32(data[:60]))
    (tmp_path / "new.episode").write_bytes(data)
    with pytest.raises(RecordingError, match=r"format 2.*Upgrade"):
        len(load(tmp_path)[0])


def test_format_1_stays_readable(request):
    (episode,) = load(DATA / "recording-format-1")
    assert episode.complete and episode.end == "terminated" and episode.seed == 1
    assert is_identical(
        episode.observations[:], [np.full((16, 16, 3), n, np.uint8) for n in range(4)]
    )
    assert episode.actions.tolist() == [0, 1, 2] and episode.rewards.tolist() == [1, 2, 3]
    assert is_identical(episode.infos[2], {"pair": (np.float32(2), "二"), "large": 2**70})
    assert [(event.step, event.kind) for event in episode.events] == [(3, "outcome")]
    assert episode.observation_space.shape == episode.frames[3].shape == (16, 16, 3)
    assert episode.frames[3].min() == 3
