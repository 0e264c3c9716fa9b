"""Block and item properties derived from registry names."""

import re
import zlib
from functools import cache

AIR = "minecraft:air"
UNLOADED = ""

# Block kinds for pathfinding. Each fits in two bits, which `terrain` packs into a byte.
OPEN, SOLID, WATER, AVOID = range(4)

_AVOID = re.compile(
    r"lava.*|(soul_)?(camp)?fire|magma_block|cactus|cobweb|powder_snow|sweet_berry_bush|wither_rose"
    r"|pointed_dripstone|bubble_column|.*_(portal|gateway|fence|fence_gate|wall|door|pane|bars)"
)
_WATER = re.compile(r"water|(tall_)?seagrass|kelp(_plant)?")
_REPLACEABLE = re.compile(r"(cave_|void_)?air|water|(tall_)?(sea)?grass|(large_)?fern|snow|vine")
_OPEN = re.compile(
    r"(?!potted_).*(_sapling|_tulip|_sign|_banner|_button|_pressure_plate|_carpet|_coral|_fan"
    r"|_mushroom|_fungus|_bush|(melon|pumpkin)_stem|_vines(_plant)?|torch|rail)"
    r"|(crimson|warped|hanging)_roots|dandelion|poppy|blue_orchid|allium|azure_bluet|oxeye_daisy"
    r"|(corn|sun|torch)flower|lily_of_the_valley|lilac|peony|pink_petals|wheat|carrots|potatoes"
    r"|beetroots|sugar_cane|nether_(wart|sprouts)|lever|redstone_wire|tripwire(_hook)?|light"
    r"|glow_lichen|sculk_vein|spore_blossom|mangrove_propagule"
)
_TOOLS = {
    "axe": re.compile(r".*(_log|_wood|_planks|chest|crafting_table)"),
    "shovel": re.compile(r".*(dirt|sand|gravel|clay|grass_block|podzol|mycelium|snow(_block)?)"),
    "pickaxe": re.compile(r".*(stone|_ore|bricks?|slate|ite|obsidian|rack|terracotta|concrete)"),
}
TOOL_TIERS = ("wooden", "stone", "iron", "diamond", "netherite")

_ORES = {"coal": "coal", "diamond": "diamond", "emerald": "emerald", "redstone": "redstone"}
_ORES |= {"lapis": "lapis_lazuli"} | {metal: f"raw_{metal}" for metal in ("iron", "gold", "copper")}
_DROPS = {"stone": "cobblestone", "deepslate": "cobbled_deepslate", "clay": "clay_ball"}
_DROPS |= dict.fromkeys(("grass_block", "podzol", "mycelium"), "dirt")
_DROPS |= {f"{deep}{ore}_ore": item for ore, item in _ORES.items() for deep in ("", "deepslate_")}
DROPS = {f"minecraft:{block}": f"minecraft:{item}" for block, item in _DROPS.items()}

# Hunger points restored by common foods without harmful effects.
_FOODS = {"cooked_beef": 8, "cooked_porkchop": 8, "pumpkin_pie": 8, "cooked_chicken": 6}
_FOODS |= {"cooked_mutton": 6, "cooked_salmon": 6, "golden_carrot": 6, "bread": 5, "cooked_cod": 5}
_FOODS |= {"baked_potato": 5, "cooked_rabbit": 5, "apple": 4, "carrot": 3, "beef": 3, "porkchop": 3}
_FOODS |= {"cookie": 2, "melon_slice": 2, "sweet_berries": 2, "potato": 1, "dried_kelp": 1}
FOODS = {f"minecraft:{food}": points for food, points in _FOODS.items()}

HOSTILE_MOBS = re.compile(
    r"minecraft:(zombie(_villager)?|husk|drowned|skeleton|stray|(cave_)?spider|creeper|slime|witch"
    r"|pillager|vindicator|silverfish|phantom)"
)


@cache
def to_full_name(name: str) -> str:
    """Return `name` in lower case, with its namespace and without block states."""
    name = name.partition("[")[0].strip().lower().replace(" ", "_")
    return name if ":" in name or not name else f"minecraft:{name}"


def to_short_name(name: str) -> str:
    """Return the display name: `name` without the `minecraft:` namespace."""
    return name.removeprefix("minecraft:")


def _strip_namespace(name: str) -> str:
    return to_full_name(name).partition(":")[2]


@cache
def name_id(name: str) -> float:
    """Return the id of a registry name in observations: 0 for air, otherwise in [0.5, 1).

    The id is a hash that float32 represents exactly, so it is stable across runs and mod packs.
    """
    if _strip_namespace(name) in ("air", "cave_air", "void_air"):
        return 0.0
    return 0.5 + zlib.crc32(to_full_name(name).encode()) % 2**23 / 2**24


@cache
def classify_block(name: str, solid: bool | None = None) -> int:
    """Return a block's pathfinding kind. Unknown blocks are `SOLID` unless `solid` is False."""
    path = _strip_namespace(name)
    if name == UNLOADED or _AVOID.fullmatch(path):
        return AVOID
    if _WATER.fullmatch(path):
        return WATER
    return OPEN if solid is False or is_replaceable(name) or _OPEN.fullmatch(path) else SOLID


def is_replaceable(name: str) -> bool:
    """Return whether placing a block overwrites the block `name`."""
    return bool(_REPLACEABLE.fullmatch(_strip_namespace(name)))


def get_tool_type(block: str) -> str | None:
    """Return the tool type that digs `block` fastest."""
    return next(
        (tool for tool, blocks in _TOOLS.items() if blocks.fullmatch(_strip_namespace(block))), None
    )


def get_tool_tier(item: str, tool: str | None) -> int:
    """Return the tier of `item`, from 1 (wooden) to 5 (netherite), or 0 if it is not a `tool`."""
    material, _, kind = _strip_namespace(item).rpartition("_")
    return 0 if kind != tool else TOOL_TIERS.index(material) + 1 if material in TOOL_TIERS else 1


def get_source_blocks(name: str) -> set[str]:
    """Return the blocks that yield `name`: itself, and those that drop it."""
    return {name} | {block for block, item in DROPS.items() if item == name}


def get_drop_items(block: str) -> set[str]:
    """Return the items that count as having collected a block."""
    return {block, DROPS.get(block, block)}
