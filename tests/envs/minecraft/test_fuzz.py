"""Fuzzing of blueprints, mod jars and goals: only `PlaygymError`, within resource limits."""

import gzip
import io
import json
import shlex
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nbtlib import Byte, ByteArray, Compound, Double, Int, IntArray, List, Long, LongArray, String

from playgym.devices.minecraft.mods import scan_mods
from playgym.envs.minecraft.blueprints import BlueprintError, load_blueprint
from playgym.envs.minecraft.blueprints.nbt import read_nbt
from playgym.policies.minecraft import GOALS
from tests.support.minecraft.scenarios import WorldScenario
from tests.support.minecraft.schematic_files import (
    build_litematic,
    build_mcedit,
    build_region,
    build_sponge,
    build_structure,
    serialize_nbt,
)
from tests.support.resource_limits import limit_resources

PALETTE, CELLS = [f"m:b{n}[a=b]" for n in range(131)], np.arange(127, 131).reshape(2, 1, 2)
FORMATS = st.sampled_from(
    [
        lambda: build_sponge(PALETTE, CELLS),
        lambda: build_sponge(PALETTE[:4], CELLS % 4, 3),
        lambda: build_litematic(
            build_region(PALETTE[:4], CELLS % 4), build_region(PALETTE[:2], CELLS % 2, (9, 0, 0))
        ),
        lambda: build_structure(PALETTE[:4], CELLS % 4),
        lambda: build_mcedit(CELLS + np.array([48, 400]), CELLS % 16, {"old:gear": 528}),
    ]
)
BOUNDARY_VALUES = st.sampled_from(
    [0, 1, -1, 2, 127, 384, 4000, 65_535, 29_999_999, 2**31 - 1, -(2**31)]
)
TAGS = st.recursive(
    st.one_of(
        BOUNDARY_VALUES.map(Int),
        st.sampled_from([Byte(-1), Long(2**63 - 1), Long(-(2**63)), List(), Compound()]),
        st.floats().map(Double),
        st.text(max_size=6).map(String),
        st.lists(st.integers(-128, 127), max_size=9).map(ByteArray),
        st.lists(BOUNDARY_VALUES, max_size=4).flatmap(
            lambda values: st.sampled_from([IntArray(values), LongArray(values)])
        ),
    ),
    lambda tag: (
        tag.map(lambda element: List([element] * 3))
        | st.dictionaries(st.sampled_from(["x", "Name", "名"]), tag).map(Compound)
    ),
    max_leaves=4,
)
JSON = st.recursive(
    BOUNDARY_VALUES
    | st.none()
    | st.floats()
    | st.sampled_from(["dirt", "box", "", "\ud800", "a:b[c"]),
    lambda child: (
        st.lists(child, max_size=4)
        | st.dictionaries(st.sampled_from(["x", "y", "z", "block", "shape", "size"]), child)
    ),
)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "plan.jar"


def try_to_load(source):
    with limit_resources():
        blueprint = load_blueprint(source)
        assert sum(blueprint.census().values()) <= blueprint.blocks.size


@st.composite
def mutate_bytes(draw, data):
    data = bytearray(data)
    for _ in range(draw(st.integers(1, 3))):
        offset = draw(st.integers(0, len(data)))
        patch = draw(
            st.binary(max_size=4) | BOUNDARY_VALUES.map(lambda n: n.to_bytes(4, signed=True))
        )
        data[offset : offset + draw(st.sampled_from([len(patch), len(patch), 0, 9]))] = patch
    return bytes(data)


def to_builtin(value):
    if isinstance(value, dict):
        return {name: to_builtin(child) for name, child in value.items()}
    return (
        [*map(to_builtin, value)]
        if isinstance(value, list | np.ndarray)
        else np.array(value).item()
    )


@given(TAGS)
def test_nbt_reader_round_trips_nbtlib_output(tag):
    assert repr(to_builtin(read_nbt(serialize_nbt({"a": tag}, "名")))) == repr(
        to_builtin({"a": tag})
    )


@given(FORMATS, st.booleans(), st.data())
def test_mutated_bytes_load_or_are_rejected(file, write, is_compressed, data):
    content = serialize_nbt(write())
    file.write_bytes(
        data.draw(mutate_bytes(content if is_compressed else gzip.decompress(content)))
    )
    try_to_load(file)


@given(FORMATS, TAGS, st.data())
def test_replaced_tags_load_or_are_rejected(file, write, tag, data):
    def replace_tag(node):
        if not (node and isinstance(node, dict | list)) if not hasattr(node, "dtype") else True:
            return tag
        if isinstance(node, list):
            return List([replace_tag(node[0])] * len(node))
        name = data.draw(st.sampled_from(sorted(node)))
        return Compound(node | {name: tag if data.draw(st.booleans()) else replace_tag(node[name])})

    file.write_bytes(serialize_nbt(replace_tag(write())))
    try_to_load(file)


@given(
    JSON | st.lists(st.tuples(BOUNDARY_VALUES, BOUNDARY_VALUES, BOUNDARY_VALUES, JSON)),
    st.booleans(),
)
def test_arbitrary_json_loads_or_is_rejected(value, as_text):
    try_to_load(json.dumps(value) if as_text else value)


@given(mutate_bytes(b"hollow_box 5x4x5 oak_log[axis=x]") | st.binary().map(b"~".__add__))
def test_mutated_shape_text_loads_or_is_rejected(text):
    try_to_load(text.decode(errors="surrogateescape"))


def encode_list_tag(tag_type, count, element):
    return b"\x0a\0\0\x09\0\0" + bytes([tag_type]) + count.to_bytes(4) + element * count + b"\0"


BOMBS = {
    "zeros": lambda: gzip.compress(b"\x0a\0\0" + bytes(257 << 20), 1),
    "compounds": lambda: encode_list_tag(10, 2_499_000, b"\0"),
    "arrays": lambda: encode_list_tag(7, 2_000_000, bytes(4)),
    "tags": lambda: b"\x0a\0\0" + b"\x01\0\0\0" * 20_000_000,
    "nested lists": lambda: b"\x0a\0\0\x09\0\0" + b"\x09\0\0\0\x01" * 100_000,
    "unterminated varints": lambda: serialize_nbt(
        build_sponge(PALETTE, CELLS) | {"BlockData": ByteArray(np.full(60 << 20, -1, np.int8))}
    ),
    "JSON lists": lambda: b"[" + b"[[[]]]," * 9_000_000,
}


@pytest.mark.parametrize("name", BOMBS)
def test_resource_exhaustion_file_is_rejected(file, name):
    file.write_bytes(BOMBS[name]())
    with limit_resources(cpu_s=5, megabytes=640), pytest.raises(BlueprintError):
        load_blueprint(file)


def build_jar(method=zipfile.ZIP_DEFLATED, **files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return buffer.getvalue()


MODS_TOML = b'[[mods]]\nmodId="a"\nversion="${file.jarVersion}"\n'
NESTED_JAR = build_jar(**{"fabric.mod.json": '{"id": "b", "version": 1}'})


@given(
    mutate_bytes(build_jar(**{"META-INF/mods.toml": MODS_TOML, "META-INF/jars/b.jar": NESTED_JAR}))
    | mutate_bytes(MODS_TOML).map(lambda text: build_jar(**{"META-INF/mods.toml": text}))
)
def test_corrupt_jar_is_listed_or_reported_unreadable(file, content):
    file.write_bytes(content)
    with limit_resources():
        mods, unreadable = scan_mods(file.parent)
    assert {mod.file for mod in mods} | set(unreadable) <= {file.name}


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_jar_with_a_false_entry_size_is_not_decompressed(file, method):
    size = 48 << 20
    content = build_jar(method, **{"fabric.mod.json": bytes(size)})
    file.write_bytes(content.replace(size.to_bytes(4, "little"), b"\x09\0\0\0"))
    with limit_resources(megabytes=16):
        assert (
            "CRC" in (reason := scan_mods(file.parent)[1][file.name])
            or "unsupported compression" in reason
        )


FIELD_VALUES = st.one_of(
    st.integers(-40, 40),
    BOUNDARY_VALUES,
    st.sampled_from(["dirt", "Oak Log", "bread", "stick", "air", "[", ":", "1e-9", "nan", "true"]),
    st.sampled_from(["2,12,2", "0,512,0", "wall 2x2 dirt", '[[0,30000000,0,"dirt"]]']),
    st.text(max_size=5),
)


@given(st.sampled_from(GOALS), st.data())
def test_arbitrary_goal_runs_or_is_rejected(goal_class, data):
    tokens = [goal_class.get_name()]
    for name, field in goal_class.model_fields.items():
        if field.is_required() or data.draw(st.integers(0, 3)) == 3:
            value = data.draw(
                st.integers(-40, 40) | BOUNDARY_VALUES if name in "xyz" else FIELD_VALUES
            )
            tokens.append(f"{name}={value}")
    scenario = WorldScenario(inventory={"dirt": 9, "oak_log": 2, "bread": 1})
    with limit_resources():
        scenario.start_goal(shlex.join(tokens))
        scenario.run(30)
        assert scenario.info["error"] == ""


def test_block_list_above_the_height_limit_is_rejected():
    scenario = WorldScenario(inventory={"dirt": 1})
    with limit_resources():
        assert scenario.run_goal("""build blueprint='[[0,30000000,0,"dirt"]]'""") == "failed"
    assert "relative to the origin" in scenario.summary
