"""Writers for each schematic format, for tests and benchmarks. `blocks` is indexed by x, y, z."""

import gzip
import io

import nbtlib
import numpy as np
from nbtlib import Byte, ByteArray, Compound, Int, List, LongArray, Short, String


def serialize_nbt(root, name=""):
    buffer = io.BytesIO()
    nbtlib.File(root, root_name=name).write(buffer)
    return gzip.compress(buffer.getvalue(), 6)


def _flatten_yzx(blocks):
    return blocks.transpose(1, 2, 0).ravel()


def _build_size_tags(blocks):
    dimensions = np.array(blocks.shape).astype(np.int16).tolist()
    return dict(zip(("Width", "Height", "Length"), map(Short, dimensions), strict=True))


def _to_byte_array(data):
    return ByteArray(np.frombuffer(bytes(data), np.int8))


def _build_palette_entry(state):
    name, _, properties = state.rstrip("]").partition("[")
    pairs = (pair.split("=") for pair in properties.split(",") if pair)
    return Compound(Name=String(name), Properties=Compound({k: String(v) for k, v in pairs}))


def build_sponge(palette, blocks, version=2):
    data = bytearray()
    for index in _flatten_yzx(blocks).tolist():
        while index > 127:
            data.append(index & 127 | 128)
            index >>= 7
        data.append(index)
    root = {"Version": Int(version), **_build_size_tags(blocks)}
    palette_tag = Compound({state: Int(index) for index, state in enumerate(palette)})
    if version == 2:
        return {**root, "Palette": palette_tag, "BlockData": _to_byte_array(data)}
    return {
        "Schematic": Compound(root, Blocks=Compound(Palette=palette_tag, Data=_to_byte_array(data)))
    }


def build_mcedit(ids, data, mapping=None):
    root = {"Materials": String("Alpha"), **_build_size_tags(ids)}
    root |= {
        "Blocks": _to_byte_array(_flatten_yzx(ids).astype(np.uint8)),
        "Data": _to_byte_array(_flatten_yzx(data).astype(np.uint8)),
    }
    if ids.max() > 255:
        high = np.append(_flatten_yzx(ids) >> 8, [0] * (ids.size % 2)).astype(np.uint8)
        root["AddBlocks"] = _to_byte_array(
            high[::2] << 4 | high[1::2] if mapping else high[::2] | high[1::2] << 4
        )
    if mapping:
        root["SchematicaMapping"] = Compound({name: Short(id_) for name, id_ in mapping.items()})
    return root


def build_region(palette, blocks, position=(0, 0, 0), signs=(1, 1, 1)):
    bits = max(2, (len(palette) - 1).bit_length())
    stream = (_flatten_yzx(blocks)[:, None] >> np.arange(bits) & 1).astype(np.uint8).ravel()
    packed = np.packbits(
        np.append(stream, np.zeros(-stream.size % 64, np.uint8)), bitorder="little"
    )
    size = np.multiply(blocks.shape, signs)
    return Compound(
        Position=Compound(zip("xyz", map(Int, position), strict=True)),
        Size=Compound(zip("xyz", map(Int, size), strict=True)),
        BlockStatePalette=List([*map(_build_palette_entry, palette)]),
        BlockStates=LongArray(packed.view("<i8")),
    )


def build_litematic(*regions):
    return {"Version": Int(6), "Regions": Compound({str(n): r for n, r in enumerate(regions)})}


def build_structure(palette, blocks):
    cells = [
        Compound(pos=List([*map(Int, cell)]), state=Int(index), nbt=Compound(Kept=Byte(1)))
        for cell, index in np.ndenumerate(blocks)
    ]
    return {
        "size": List([*map(Int, blocks.shape)]),
        "palette": List([*map(_build_palette_entry, palette)]),
        "blocks": List(cells),
    }
