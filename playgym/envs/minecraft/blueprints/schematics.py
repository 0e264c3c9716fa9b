"""Parsers for Sponge, MCEdit, Litematica and vanilla structure files."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from playgym.envs.minecraft.blueprints.blueprint import (
    CHUNK_SIZE,
    MAX_CELLS,
    MAX_STATES,
    REEXPORT_HINT,
    SPLIT_HINT,
    Blueprint,
    BlueprintError,
    Indices,
    create_blueprint,
    make_palette,
    validate_volume,
)
from playgym.envs.minecraft.blueprints.legacy_block_ids import DOUBLE_PLANT, convert_legacy_id
from playgym.envs.minecraft.names import AIR


def parse_schematic(root: Any) -> Blueprint:
    """Return the blueprint in the NBT compound `root`, detecting the format from its tags."""
    try:
        root = root.get("Schematic", root)
        if "Regions" in root:
            return _parse_litematic(root["Regions"])
        if "blocks" in root and "size" in root:
            return _parse_structure(root)
        if "Width" not in root:
            raise BlueprintError(
                "the NBT data is not a schematic.", hint="Export it with WorldEdit or Litematica."
            )
        size = [int(root[side]) & 0xFFFF for side in ("Width", "Height", "Length")]
        return _parse_mcedit(root, size) if "Data" in root else _parse_sponge(root, size)
    except BlueprintError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise BlueprintError(
            f"a tag is missing or has the wrong type ({error!s:.80}).", hint=REEXPORT_HINT
        ) from None


def _reshape_to_xyz(flat: Indices, size: Sequence[int]) -> Indices:
    """Reshape `flat` to `size`. In every format x varies fastest, then z, then y."""
    if flat.size != (cell_count := validate_volume(size)):
        raise BlueprintError(
            f"expected {cell_count:,} cells, got {flat.size:,}.", hint=REEXPORT_HINT
        )
    return flat.reshape(size[1], size[2], size[0]).transpose(2, 0, 1)


def _to_byte_array(tag: Any) -> Indices:
    return np.frombuffer(tag, np.uint8)


def _parse_sponge(root: Any, size: Sequence[int]) -> Blueprint:
    cell_count = validate_volume(size)
    if (version := int(root.get("Version", 1))) > 3:
        raise BlueprintError(
            f"Sponge version {version} is not supported.", hint="Export it as version 2 or 3."
        )
    container, data_key = (root["Blocks"], "Data") if version == 3 else (root, "BlockData")
    states = {int(index): state for state, index in container["Palette"].items()}
    if not 0 <= min(states) <= max(states) < MAX_STATES:
        raise BlueprintError(
            f"palette indices must be from 0 to {MAX_STATES - 1:,}, "
            f"got {min(states):,} to {max(states):,}.",
            hint=REEXPORT_HINT,
        )
    indices = _decode_varints(_to_byte_array(container[data_key]), cell_count)
    blueprint = Blueprint(
        make_palette(states.get(index, AIR) for index in range(max(states) + 1)),
        _reshape_to_xyz(indices, size),
    )
    if len(states) < len(blueprint.palette) and not np.isin(indices, list(states)).all():
        raise BlueprintError("a cell's index is missing from the palette.", hint=REEXPORT_HINT)
    return blueprint


def _decode_varints(data: Indices, cell_count: int) -> Indices:
    """Decode varints in chunks, which fit in the CPU cache and bound memory use."""
    if data.max() < 128:
        return data
    values, start, decoded_count = np.empty(cell_count, np.uint16), 0, 0
    while start < data.size:
        end = min(start + 4 * CHUNK_SIZE, data.size)
        end += int(np.argmax(data[end - 1 : end + 2] < 128))  # align to a varint boundary
        chunk = _decode_varint_chunk(data[start:end])
        if chunk.max() >= MAX_STATES:
            raise ValueError("block data")
        values[decoded_count : decoded_count + chunk.size] = chunk
        start, decoded_count = end, decoded_count + chunk.size
    return values[:decoded_count]


def _decode_varint_chunk(data: Indices) -> Indices:
    """Decode little-endian base-128 varints, in which a byte's top bit marks continuation."""
    continuations = np.flatnonzero(data > 127)
    if not continuations.size:
        return data
    # Start from each varint's last byte, and shift in the one or two bytes that precede it.
    last_bytes = _to_byte_array(data.tobytes().translate(None, bytes(range(128, 256))))
    value_indices = continuations - np.arange(continuations.size)
    low_bits = data[continuations] & 127
    first_of_three = np.append(value_indices[1:] == value_indices[:-1], False)
    selections: list[Any]
    if not first_of_three.any():
        values, selections = last_bytes.astype(np.uint16), [slice(None)]
    elif (first_of_three[1:] & first_of_three[:-1]).any():
        raise ValueError("block data")
    else:
        values, selections = last_bytes.astype(np.uint32), [~first_of_three, first_of_three]
    for selection in selections:
        values[value_indices[selection]] = (
            values[value_indices[selection]] << 7 | low_bits[selection]
        )
    return values


def _parse_mcedit(root: Any, size: Sequence[int]) -> Blueprint:
    """Parse an MCEdit schematic. A cell's code is `block_id << 4 | data`."""
    ids, mapping = _to_byte_array(root["Blocks"]), root.get("SchematicaMapping", {})
    _reshape_to_xyz(ids, size)
    codes = np.left_shift(ids, 4, dtype=np.uint16)
    codes |= _to_byte_array(root["Data"]) & 15
    if "AddBlocks" in root:  # 4 high bits of each id, two cells per byte
        high_bits = _to_byte_array(root["AddBlocks"]).astype(np.uint16)
        first_shift = 4 if mapping else 0  # Schematica starts at the high nibble, WorldEdit the low
        codes[::2] |= (high_bits >> first_shift << 12)[: (ids.size + 1) // 2]
        codes[1::2] |= (high_bits >> (4 - first_shift) << 12)[: ids.size // 2]
    upper_halves = np.flatnonzero(ids == DOUBLE_PLANT)
    upper_halves = upper_halves[codes[upper_halves] >> 3 == DOUBLE_PLANT << 1 | 1]
    # Only the lower half of a double plant stores its variant.
    codes[upper_halves] = (
        DOUBLE_PLANT << 4 | 8 | codes.take(upper_halves - size[0] * size[2], mode="clip") & 7
    )
    unique_codes = _reindex_codes(codes)
    modded = {int(id_): name for name, id_ in mapping.items() if "minecraft:" not in name}
    states = (
        modded.get(code >> 4) or convert_legacy_id(code >> 4, code & 15) for code in unique_codes
    )
    return Blueprint(make_palette(states), _reshape_to_xyz(codes, size))


def _reindex_codes(codes: Indices) -> list[int]:
    """Replace `codes` in place with indices into their unique values, and return those values."""
    unassigned = MAX_STATES - 1
    index_by_code, unique_codes = np.full(MAX_STATES, unassigned, np.uint16), list[int]()
    for start in range(0, codes.size, CHUNK_SIZE):
        chunk = codes[start : start + CHUNK_SIZE]
        indices = index_by_code.take(chunk, mode="wrap")
        if indices.max() == unassigned:
            new_codes = np.flatnonzero(np.bincount(chunk[indices == unassigned]))
            index_by_code[new_codes] = np.arange(
                len(unique_codes), len(unique_codes) + new_codes.size
            )
            unique_codes += new_codes.tolist()
            indices = index_by_code.take(chunk, mode="wrap")
        chunk[:] = indices
    return unique_codes


def _format_block_state(entry: Any) -> str:
    properties = ",".join(f"{k}={v}" for k, v in sorted(entry.get("Properties", {}).items()))
    return f"{entry['Name']}[{properties}]" if properties else str(entry["Name"])


def _parse_litematic(regions: Any) -> Blueprint:
    spans = np.array(
        [
            [[int(r[tag][axis]) for axis in "xyz"] for tag in ("Position", "Size")]
            for r in regions.values()
        ]
    )
    sizes = np.abs(spans[:, 1])
    corners = spans[:, 0] + np.minimum(spans[:, 1] + 1, 0)  # a negative size extends backwards
    corners -= corners.min(axis=0)
    total_size = (corners + sizes).max(axis=0).tolist()
    cell_count = validate_volume(total_size)
    if sum(map(validate_volume, sizes.tolist())) > MAX_CELLS:
        raise BlueprintError(f"the regions total over {MAX_CELLS:,} cells.", hint=SPLIT_HINT)
    parts = [_parse_region(*pair) for pair in zip(regions.values(), sizes.tolist(), strict=True)]
    if len(parts) == 1:
        return parts[0]
    palette = make_palette(dict.fromkeys([AIR, *(s for part in parts for s in part.palette)]))
    index_by_state = {state: index for index, state in enumerate(palette)}
    blocks = _reshape_to_xyz(np.zeros(cell_count, np.uint16), total_size)
    for part, corner, end in zip(parts, corners, corners + sizes, strict=True):
        remapped = np.array([index_by_state[state] for state in part.palette], np.uint16)[
            part.blocks
        ]
        np.copyto(blocks[tuple(map(slice, corner, end))], remapped, where=remapped > 0)
    return Blueprint(palette, blocks)


def _parse_region(region: Any, size: Sequence[int]) -> Blueprint:
    """Unpack indices bit-packed into 64-bit integers. Eight indices occupy `bits` bytes."""
    palette = make_palette(map(_format_block_state, region["BlockStatePalette"]))
    cell_count, bits = validate_volume(size), max(2, (len(palette) - 1).bit_length())
    longs = np.frombuffer(region["BlockStates"], ">u8")
    if longs.size * 64 < cell_count * bits:
        raise BlueprintError(
            f"a region's BlockStates is too short for {cell_count:,} cells.", hint=REEXPORT_HINT
        )
    packed = np.zeros(longs.size + 3, "<u8")
    packed[: longs.size] = longs
    indices = np.empty((-(-cell_count // 8), 8), np.uint16)
    for column in range(8):
        byte, shift = divmod(column * bits, 8)
        windows = np.ndarray(len(indices), "<u2" if bits < 10 else "<u4", packed, byte, (bits,))
        indices[:, column] = windows.copy() >> shift
    indices &= (1 << bits) - 1
    return Blueprint(palette, _reshape_to_xyz(indices.ravel()[:cell_count], size))


def _parse_structure(root: Any) -> Blueprint:
    states = dict(enumerate(map(_format_block_state, root.get("palette") or root["palettes"][0])))
    size = [int(side) for side in root["size"]]
    validate_volume(size)
    corners = [[0, 0, 0], [side - 1 for side in size]]  # empty margins count towards the size
    blueprint = create_blueprint(
        corners + [block["pos"] for block in root["blocks"]],
        [AIR, AIR] + [states[int(block["state"])] for block in root["blocks"]],
    )
    if list(blueprint.size_xyz) != size:
        raise BlueprintError(f"a block lies outside the size {size}.", hint=REEXPORT_HINT)
    return blueprint
