"""Fuzz every reader with malformed episode files."""

import copy
import shutil
import struct
import zlib

import av
import minari  # noqa: F401  (so that importing it is not counted against a limit)
import msgpack
import numpy as np
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st
from msgpack import ExtType

from playgym import replays
from playgym.agents import make_env, play
from playgym.envs.profile import load_profile
from playgym.errors import RecordingError, UsageError
from playgym.policies import make_policy
from playgym.replays import Episode, chunks
from playgym.wrappers import RecordEpisodes
from tests.support.recording_helpers import CounterEnv, record_episode
from tests.support.resource_limits import limit_resources

pytestmark = pytest.mark.filterwarnings("ignore")  # NumPy and Gymnasium warn about fuzzed values
ARENA = load_profile("arena")
READERS = {
    "columns": lambda e: (e.actions, e.game_times_s, e.score, e.end, e.events, repr(e)),
    "rows": lambda e: (list(e.observations), list(e.infos), list(e.frames), e.observations[-1:]),
    "spaces": lambda e: (e.observation_space, e.action_space),
    "report": lambda e: replays.write_report(replays.audit(e), e.path.with_suffix(".html")),
    "rescore": lambda e: replays.rescore(e, profile=ARENA),
    **{
        suffix: lambda e, suffix=suffix: replays.export(e, e.path.with_suffix(suffix))
        for suffix in (".mp4", ".gif", ".csv")
    },
    "minari": lambda e: shutil.rmtree(replays.export_minari(e, "malformed-v0")),
}


@pytest.fixture(scope="module")
def valid_path(tmp_path_factory):
    """A valid two-step Arena recording with small frames, which every reader accepts."""
    directory = tmp_path_factory.mktemp("malformed")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINARI_DATASETS_PATH", str(directory))
        env = make_env("arena", render_mode="rgb_array")
        env.render = lambda: np.full((32, 48, 3), 99, np.uint8)
        with RecordEpisodes(env, directory, frames=True) as env:
            env.note("decision", reason="why not")
            play(env, make_policy("left", env), max_steps=2)
        for read in READERS.values():
            read(Episode(env.path))
        yield env.path


def run_readers(path, data, names=READERS, **limits):
    (path := path.with_name("malformed.episode")).write_bytes(data)
    for name in names:
        with limit_resources(**limits):
            READERS[name](Episode(path))
    return Episode(path)


def unpack_sections(path):
    """Return each section's array bytes and rows, with the extensions left packed."""
    file, sections = Episode(path)._file, []
    for section in chunks.Section:
        with path.open("rb") as stream:
            parts = [chunk.read_section(stream, section) for chunk in file.chunks]
        (unpacker := msgpack.Unpacker()).feed(zstandard.decompress(parts[0]))
        sections.append(list(unpacker))
    return sections


def build_chunk(sections, rows=None, sequence_number=0):
    """Return a chunk with valid checksums. A section is a list of values, or its bytes."""

    def pack_section(section):
        if isinstance(section, bytes):
            return section
        arrays, *values = section
        return struct.pack(">BI", 0xC6, len(arrays)) + arrays + b"".join(map(msgpack.packb, values))

    rows = rows or range(len(sections[1]) - 1)
    compressed = [zstandard.compress(pack_section(s), 1) if s else b"" for s in sections]
    return chunks.pack_chunk(compressed, has_ended=True, sequence_number=sequence_number, rows=rows)


def build_array_extension(dtype, shape, offset=0):
    return ExtType(1, struct.pack("<I", offset) + msgpack.packb([dtype, shape]))


def build_nested_list(depth, tag=()):
    value = []
    for _ in range(depth):
        value = [*tag, value]
    return value


NUMBERS = st.sampled_from([-1, 0, 1, 2, 3, 16, 17, 1000, 2**31, 10**12, 2**64 - 1])
DTYPE_NAMES = "|u1 <f4 <f16 <c32 |b1 <i8 <U2 <U0 |V0 |O <M8[s] |S3 (9,)u1 what"
DTYPES = st.sampled_from(
    [*DTYPE_NAMES.split(), "[('a', '|O')]", "[('a', '<f4', (2,))]", "[" * 5000]
)
TAGS = st.sampled_from([b"tuple", b"set", b"graph", b"int", b"objects", b"?"]).map(
    lambda tag: ExtType(3, tag)
)
ARBITRARY_VALUES = st.recursive(
    st.one_of(
        *(st.none(), st.booleans(), NUMBERS, st.floats(), st.text(max_size=3), st.binary()),
        st.builds(
            build_array_extension,
            DTYPES,
            st.lists(NUMBERS, max_size=4),
            st.sampled_from([0, 2**31]),
        ),
        st.builds(
            lambda d, b: ExtType(2, f"{d} ".encode() + b * 32), DTYPES, st.binary(max_size=1)
        ),
        st.builds(ExtType, st.integers(1, 4), st.binary(max_size=12)),
        st.sampled_from(
            [
                build_nested_list(480),
                build_nested_list(480, [ExtType(3, b"tuple")]),
                [ExtType(3, b"int"), "f" * 9999],
            ]
        )
        .map(lambda value: msgpack.packb(value))
        .map(msgpack.unpackb),
    ),
    lambda inner: st.one_of(
        st.lists(inner, max_size=4),
        st.builds(lambda tag, items: [tag, *items], TAGS, st.lists(inner, max_size=3)),
        st.dictionaries(st.sampled_from(["", "image", "hp", "kind", 1]), inner, max_size=2),
    ),
    max_leaves=4,
)


def iter_item_locations(value):
    """Yield `(container, key)` for every item nested in `value`."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from iter_item_locations(value[key])


@given(st.data())
def test_arbitrary_values_raise_only_playgym_errors(valid_path, data):
    sections = copy.deepcopy(unpack_sections(valid_path))
    locations = [
        [location for location in iter_item_locations(s) if location[0] is not s or location[1]]
        for s in sections
    ]
    for _ in range(data.draw(st.integers(1, 3))):
        section_index = data.draw(st.sampled_from([0, 0, 1, 1, 2, 3]))
        container, key = locations[section_index][
            data.draw(st.integers(0, len(locations[section_index]) - 1))
        ]
        container[key] = data.draw(ARBITRARY_VALUES)
    slow_reader = data.draw(st.sampled_from(["minari", ".gif", ".mp4", "rescore"]))
    run_readers(
        valid_path,
        build_chunk(sections),
        ["columns", "rows", "spaces", "report", ".csv", slow_reader],
    )


@given(st.data())
def test_mutated_bytes_raise_only_playgym_errors(valid_path, data):
    def mutate_bytes(buffer):
        buffer = bytearray(buffer)
        for _ in range(data.draw(st.integers(1, 3))):
            offset, source = (data.draw(st.integers(0, len(buffer))) for _ in range(2))
            length = data.draw(st.sampled_from([1, 4, 64, 10**6]))
            copied = st.just(buffer[source : source + length])
            buffer[offset : offset + length] = data.draw(st.binary(max_size=4) | copied)
        return bytes(buffer)

    sections = unpack_sections(valid_path)
    target = data.draw(st.sampled_from(["file", "header", "packet", *range(4)]))
    if target == "packet":
        sections[3][1][1] = mutate_bytes(sections[3][1][1])
    elif target in range(4):
        sections[target] = mutate_bytes(
            zstandard.decompress(build_chunk([sections[target], [], [], []], range(1))[64:])
        )
    file = build_chunk(sections, range(3))
    if target == "header":
        fields = file[:12] + mutate_bytes(file[12:60]).ljust(48)[:48]
        file = fields + struct.pack("<I", zlib.crc32(fields)) + file[64:]
    slow_reader = data.draw(st.sampled_from([".csv", ".gif", ".mp4", "rescore"]))
    run_readers(
        valid_path,
        mutate_bytes(file * 2) if target == "file" else file,
        ["columns", "rows", "report", slow_reader],
    )


NO_ARRAYS = b"\xc6\0\0\0\0"
STEP = [0.0, 0, 0.0, False, False, {}]


def build_chunk_with_observation(row, arrays=b""):
    section = struct.pack(">BI", 0xC6, len(arrays)) + arrays + row
    return build_chunk([[], [b"", STEP], section, []])


def build_chunk_with_space(space):
    metadata = {"observation_space": space, "action_space": space}
    return build_chunk([[b"", [0, 0.0, "start", metadata]], [b"", STEP, STEP], [b"", 0, 0], []])


def build_chunk_of_zeros(size):
    stream = zstandard.ZstdCompressor(1).compressobj(size)
    frame = b"".join(stream.compress(bytes(1 << 20)) for _ in range(size >> 20)) + stream.flush()
    return chunks.pack_chunk([frame] * 4, has_ended=True, sequence_number=0, rows=range(1))


def build_overlapping_headers(count=20_000):
    def build_header(index):
        sizes = (0, (count - index) * 64 - 65, 0, 0)
        fields = struct.pack(
            "<12sHHIII8I", build_chunk([[]] * 4, range(1))[:12], 1, 0, index, 0, 0, *sizes, *[0] * 4
        )
        return fields + struct.pack("<I", zlib.crc32(fields))

    return b"".join(map(build_header, range(count - 1))) + bytes(64)


BOX = {"kind": "Box", "low": 0, "high": 1, "dtype": "uint8"}
DECOMPRESSION_BOMBS = {
    "zeros": lambda: build_chunk_of_zeros(600 << 20),
    "rows": lambda: build_chunk_with_observation(bytes(30 << 20)),
    "events": lambda: build_chunk([NO_ARRAYS + bytes(30 << 20), [b"", STEP], [b"", 0], []]),
    "depth": lambda: build_chunk_with_observation(b"\x91" * 100_000 + b"\0"),
    "one array many times": lambda: build_chunk_with_observation(
        msgpack.packb([build_array_extension("|u1", [1 << 20])] * 9999), bytes(1 << 20)
    ),
    "a box": lambda: build_chunk_with_space(BOX | {"shape": [10**5, 10**5]}),
    "bits": lambda: build_chunk_with_space({"kind": "MultiBinary", "n": 10**11}),
}


@pytest.mark.parametrize("name", DECOMPRESSION_BOMBS)
def test_decompression_bombs_are_rejected_within_limits(valid_path, name):
    episode = run_readers(
        valid_path, DECOMPRESSION_BOMBS[name](), ["rows", "spaces", "report"], cpu_s=5
    )
    with pytest.raises(RecordingError, match=r"malformed value|exceeds a size limit"):
        episode.observation_space, episode.observations[0]


def test_image_stored_as_nested_lists_is_accepted(tmp_path):
    image = [[[1, 2, 3]] * 1600] * 900
    (tmp_path / "lists.episode").write_bytes(build_chunk_with_observation(msgpack.packb(image)))
    assert replays.load(tmp_path)[0].observations[0] == image


def test_cost_is_bounded_by_file_size_not_declared_sizes(valid_path):
    run_readers(valid_path, build_overlapping_headers(), ["columns", "rows", "report"], cpu_s=5)
    sparse_file = build_chunk(unpack_sections(valid_path)) + build_chunk(
        unpack_sections(valid_path), range(49_000_000, 49_000_003), sequence_number=1
    )
    episode = run_readers(valid_path, sparse_file)
    assert [step.number for step in episode.steps()][2:4] == [2, 49_000_000]


def test_unreadable_file_is_a_finding_and_other_files_are_reported(tmp_path):
    record_episode(CounterEnv(), tmp_path, 5)
    (tmp_path / "0.episode").write_bytes(build_chunk_with_observation(b"\xc1"))
    (tmp_path / "missing.episode").symlink_to("nowhere")
    result = replays.audit(tmp_path)
    assert [(f.episode, f.check) for f in result.findings] == [(0, "integrity"), (2, "integrity")]
    replays.write_report(result, page := tmp_path / "report.html")
    assert 'id="video-1"' in page.read_text() and '"end":"unreadable"' in page.read_text()
    with pytest.raises(UsageError, match="must end in \\.html"):
        replays.write_report(result, tmp_path / "0.episode")


def test_video_preserves_timestamps_across_missing_chunk(tmp_path):
    episode = record_episode(CounterEnv(), tmp_path, 14, flush_every=5)
    data, removed_chunk = episode.path.read_bytes(), episode._file.chunks[1]
    episode.path.write_bytes(data[: removed_chunk.offset] + data[removed_chunk.end_offset :])
    replays.export(tmp_path, tmp_path / "clip.mp4")
    with av.open(tmp_path / "clip.mp4") as file:
        frames = {round(f.time * 10): f.to_ndarray(format="gray") for f in file.decode(video=0)}
    assert list(frames) == [
        n
        for n in range(15)
        if not removed_chunk.first_row < n < removed_chunk.first_row + removed_chunk.row_count
    ]
    assert np.ptp(frames[removed_chunk.first_row]) < 8 < np.ptp(frames[14])
