import gzip
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nbtlib import Compound, Int, Short
from typer.testing import CliRunner

from playgym.cli import app
from playgym.envs.minecraft.blueprints import BlueprintError, load_blueprint, nbt
from playgym.envs.minecraft.blueprints.legacy_block_ids import convert_legacy_id
from tests.support.minecraft.schematic_files import (
    build_litematic,
    build_mcedit,
    build_region,
    build_sponge,
    build_structure,
    serialize_nbt,
)
from tests.support.paths import SHARED_DIRECTORY

WRITERS = {
    "sponge2": build_sponge,
    "sponge3": lambda palette, blocks: build_sponge(palette, blocks, 3),
    "litematic": lambda palette, blocks: build_litematic(
        build_region(palette, blocks, (5, -3, 9), (-1, 1, -1))
    ),
    "structure": build_structure,
}
PALETTE = ["minecraft:air", "minecraft:stone"]
CUBE = np.arange(27).reshape(3, 3, 3) % 2


@pytest.fixture(scope="module")
def load_content(tmp_path_factory):
    path = tmp_path_factory.mktemp("plans") / "[新] 房子 5x5 a.SCHEM"

    def load_content(content):
        path.write_bytes(content if isinstance(content, bytes) else serialize_nbt(content))
        return load_blueprint(str(path))

    return load_content


def get_states(blueprint):
    return np.array(blueprint.palette)[blueprint.blocks].tolist()


@pytest.mark.skipif(not SHARED_DIRECTORY.is_dir(), reason="the sample files are missing")
def test_samples_match_their_expected_census():
    directory = SHARED_DIRECTORY / "samples/schematics"
    samples = json.loads((directory / "expected.json").read_text())
    assert samples
    for name, expected in samples.items():
        result = CliRunner().invoke(
            app, ["minecraft", "blueprint", str(directory / name), "--json"]
        )
        assert json.loads(result.stdout) == {
            k: expected[k] for k in ("size_xyz", "non_air", "census")
        }


@settings(max_examples=40)
@given(
    st.sampled_from(sorted(WRITERS)),
    st.tuples(*[st.integers(1, 7)] * 3),
    st.sampled_from([1, 2, 5, 32, 128, 129, 600, 1100]),
    st.integers(0, 99),
)
def test_every_format_round_trips(load_content, file_format, size, palette_size, seed):
    palette = [f"mod:block_{n}[age={n % 3},lit=true]" for n in range(palette_size)]
    blocks = np.random.default_rng(seed).integers(palette_size, size=size)
    assert (
        get_states(load_content(WRITERS[file_format](palette, blocks)))
        == np.array(palette)[blocks].tolist()
    )


def test_sponge_supports_three_byte_varints_and_dimensions_over_32767(load_content):
    blocks = np.arange(40_000).reshape(-1, 1, 1) % 17_000
    assert (
        load_content(build_sponge([f"mod:b{n}" for n in range(17_000)], blocks)).blocks == blocks
    ).all()


def test_litematic_regions_are_merged_and_air_does_not_overwrite(load_content):
    stone = build_region(PALETTE, np.ones((2, 1, 1), int))
    dirt = build_region(
        ["cave_air", "dirt"], np.array([[[0]], [[0]], [[1]]]), (3, 0, 0), (-1, 1, 1)
    )
    names = [f"minecraft:{name}" for name in ("stone", "stone", "air", "dirt")]
    assert get_states(load_content(build_litematic(stone, dirt))) == [[[name]] for name in names]


def test_legacy_ids_convert_to_current_names(load_content):
    ids, data = (
        np.array([[[175, 35], [175, 600], [53, 257]]]),
        np.array([[[4, 14], [10, 0], [6, 0]]]),
    )
    assert get_states(load_content(build_mcedit(ids, data)))[0][1][1] == "legacy:600"
    assert get_states(load_content(build_mcedit(ids, data, {"old:gear": 600}))) == [
        [
            ["minecraft:rose_bush[half=lower]", "minecraft:red_wool"],
            ["minecraft:rose_bush[half=upper]", "old:gear"],
            ["minecraft:oak_stairs[facing=south,half=top]", "legacy:257"],
        ]
    ]


def test_legacy_ids_match_minecraft_data():
    data = Path(
        os.environ["PLAYGYM_NODE_PACKAGES"], "node_modules/minecraft-data/minecraft-data/data/pc"
    )
    current_names = {block["name"] for block in json.loads((data / "1.20/blocks.json").read_text())}
    renamed = {"stone_slab": "smooth_stone_slab", "sign": "oak_sign", "wall_sign": "oak_wall_sign"}
    renamed |= {"grass_path": "dirt_path", "skeleton_wall_skull": "skeleton_skull"}
    for code, reference_state in json.loads((data / "common/legacy.json").read_text())[
        "blocks"
    ].items():
        name, *properties = re.findall(r"[\w=]+", convert_legacy_id(*map(int, code.split(":"))))
        _, reference_name, *reference_properties = re.findall(r"[\w=]+", reference_state)
        assert name in current_names
        assert name == (
            "flower_pot"
            if "potted" in reference_name
            else renamed.get(reference_name, reference_name)
        )
        assert set(properties) <= set(reference_properties)


@pytest.mark.parametrize(
    ("text", "size", "count"),
    [
        ("wall 5x3 stone", (5, 3, 1), 15),
        ("wall 1x3x5 stone", (1, 3, 5), 15),
        ("floor 4 x 6 minecraft:stone", (4, 1, 6), 24),
        ("box:3:stone", (3, 3, 3), 27),
        (" Hollow Box 5X4X5 Stone ", (5, 4, 5), 82),
        ("tower 3x10 stone", (3, 10, 3), 80),
        ("pyramid 5 stone", (5, 3, 5), 35),
        ("pyramid 4x6 stone", (4, 2, 6), 32),
        ('{"shape": "box", "size": [1, 2, 3], "block": "stone"}', (1, 2, 3), 6),
    ],
)
def test_shapes_have_the_expected_size_and_block_count(text, size, count):
    blueprint = load_blueprint(text)
    assert (blueprint.size_xyz, blueprint.census()) == (size, {"minecraft:stone": count})


def test_block_list_loads_identically_from_data_json_and_files(load_content):
    cells = [[-1, 0, 2, "dirt"], {"x": 0, "y": "0", "z": 2, "block": "Oak Log [axis = x]"}]
    cells.append([-1, 0, 2, "create:cogwheel"])
    text = json.dumps(cells, indent=1).replace("\n", "\r\n")
    files = [load_content(text.encode(encoding)) for encoding in ("utf-8-sig", "utf-16")]
    for blueprint in (load_blueprint(cells), load_blueprint(text), *files):
        assert get_states(blueprint) == [[["create:cogwheel"]], [["minecraft:oak_log[axis=x]"]]]
        assert blueprint.offset_xyz == (-1, 0, 2)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("piramid 5 stone", "did you mean 'pyramid'"),
        ("box 2x3 stone", "must be W or WxHxL"),
        ("box 0 stone", "must be at least 1, got size 0x0x0"),
        ("box 9999 stone", "over 64,000,000 cells"),
        ("box 3 stone;/op me", "is not a valid block state"),
        ("absent.schem", "no such file"),
        ([], "at least 1"),
        ([[0, 0.5, 0, "dirt"]], "integer"),
        ([[0, 0, 0, "dirt"], [9999, 99, 9999, "dirt"]], "over 64,000,000 cells"),
        ("[" * 100_000, "nor JSON"),
        (7, "valid list"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_sources_are_rejected(source, message):
    with pytest.raises(BlueprintError, match=message):
        load_blueprint(source)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "neither"),
        (b"\x89PNG\r\n", "neither"),
        (gzip.compress(b"hello"), "contains no NBT"),
        ({"Data": Compound()}, "not a schematic"),
        (build_sponge(PALETTE, CUBE) | {"Version": Int(4)}, "Sponge version 4"),
        (build_sponge(PALETTE, CUBE) | {"Width": Short(4)}, "expected 36 cells, got 27"),
        (
            build_sponge(PALETTE, CUBE) | {"Width": Short(-1), "Height": Short(-1)},
            "over 64,000,000",
        ),
        (build_sponge(PALETTE, CUBE) | {"Palette": Int(1)}, "wrong type"),
        (build_sponge(PALETTE, CUBE * 2), "palette index 2 is out of range"),
        (
            build_sponge(PALETTE, CUBE) | {"Palette": Compound(a=Int(0), b=Int(2))},
            "missing from the palette",
        ),
        (b"\x0a\0\0\x09\0\0\x03\0\x10\0\0", "truncated"),
        (b"\x0a\0\0\x09\0\0\x00\0\0\xff\xff\0", "corrupt"),
        (b"\x0a\0\0\x09\0\0\x01\x7f\xff\xff\xff\0", "over 2,500,000 NBT values"),
        (b"\x0a\0\0" * 5000, "corrupt"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_files_are_rejected(load_content, content, message):
    with pytest.raises(BlueprintError, match=message):
        load_content(content)


def test_files_over_the_size_limits_are_rejected(load_content, monkeypatch):
    monkeypatch.setattr(nbt, "MAX_BYTES", 1 << 20)
    monkeypatch.setattr(nbt, "MAX_VALUES", 1000)
    with pytest.raises(BlueprintError, match="decompresses to over 1 MiB"):
        load_content(gzip.compress(bytes(2 << 20)))
    with pytest.raises(BlueprintError, match="over 1,000 NBT values"):
        load_content({str(index): Int(index) for index in range(1001)})


@pytest.mark.parametrize("file_format", WRITERS)
def test_file_truncated_at_any_offset_is_rejected(load_content, file_format):
    compressed = serialize_nbt(WRITERS[file_format](PALETTE, CUBE[:1]))
    for content in (compressed, gzip.decompress(compressed)):
        assert load_content(content).census() == {"minecraft:stone": 4}
        for length in range(len(content)):
            with pytest.raises(BlueprintError):
                load_content(content[:length])
