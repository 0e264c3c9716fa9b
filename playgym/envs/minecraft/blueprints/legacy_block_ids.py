"""Names for the numeric block ids of Minecraft 1.12 and before."""

DOUBLE_PLANT = 175

_COLOURS = (
    *("white", "orange", "magenta", "light_blue", "yellow", "lime", "pink", "gray", "light_gray"),
    *("cyan", "purple", "blue", "brown", "green", "red", "black"),
)
_WOODS = ("oak", "spruce", "birch", "jungle", "acacia", "dark_oak")
_FAMILIES = {"*": _COLOURS, "+": _WOODS, "<": _WOODS[:4], ">": _WOODS[4:]}
_STONE_SLABS = (
    "smooth_stone_slab|sandstone_slab|petrified_oak_slab|cobblestone_slab|brick_slab|"
    "stone_brick_slab|nether_brick_slab|quartz_slab"
)

# One entry per block id. The data value selects a variant: one of the `|`-separated names, or
# a member of the `_FAMILIES` entry for the first character.
_NAMES = f"""
air stone|granite|polished_granite|diorite|polished_diorite|andesite|polished_andesite grass_block
dirt|coarse_dirt|podzol cobblestone +_planks +_sapling bedrock water water
lava lava sand|red_sand gravel gold_ore iron_ore coal_ore <_log <_leaves sponge|wet_sponge
glass lapis_ore lapis_block dispenser sandstone|chiseled_sandstone|cut_sandstone note_block red_bed
powered_rail detector_rail sticky_piston
cobweb dead_bush|grass|fern dead_bush piston piston_head *_wool moving_piston dandelion
poppy|blue_orchid|allium|azure_bluet|red_tulip|orange_tulip|white_tulip|pink_tulip|oxeye_daisy
brown_mushroom
red_mushroom gold_block iron_block {_STONE_SLABS}
{_STONE_SLABS} bricks tnt bookshelf mossy_cobblestone obsidian
torch fire spawner oak_stairs chest redstone_wire diamond_ore diamond_block crafting_table wheat
farmland furnace furnace oak_sign oak_door ladder rail cobblestone_stairs oak_wall_sign lever
stone_pressure_plate iron_door oak_pressure_plate redstone_ore redstone_ore redstone_torch
redstone_torch stone_button snow ice
snow_block cactus clay sugar_cane jukebox oak_fence carved_pumpkin netherrack soul_sand glowstone
nether_portal jack_o_lantern cake repeater repeater *_stained_glass oak_trapdoor
infested_stone|infested_cobblestone|infested_stone_bricks|infested_mossy_stone_bricks|\
infested_cracked_stone_bricks|infested_chiseled_stone_bricks
stone_bricks|mossy_stone_bricks|cracked_stone_bricks|chiseled_stone_bricks brown_mushroom_block
red_mushroom_block iron_bars glass_pane melon pumpkin_stem melon_stem vine oak_fence_gate
brick_stairs stone_brick_stairs
mycelium lily_pad nether_bricks nether_brick_fence nether_brick_stairs nether_wart enchanting_table
brewing_stand cauldron end_portal
end_portal_frame end_stone dragon_egg redstone_lamp redstone_lamp +_slab +_slab cocoa
sandstone_stairs emerald_ore
ender_chest tripwire_hook tripwire emerald_block spruce_stairs birch_stairs jungle_stairs
command_block beacon cobblestone_wall|mossy_cobblestone_wall
flower_pot carrots potatoes oak_button skeleton_skull anvil|chipped_anvil|damaged_anvil
trapped_chest light_weighted_pressure_plate heavy_weighted_pressure_plate comparator
comparator daylight_detector redstone_block nether_quartz_ore hopper
quartz_block|chiseled_quartz_block|quartz_pillar|quartz_pillar|quartz_pillar quartz_stairs
activator_rail dropper *_terracotta
*_stained_glass_pane >_leaves >_log acacia_stairs dark_oak_stairs slime_block barrier iron_trapdoor
prismarine|prismarine_bricks|dark_prismarine sea_lantern
hay_block *_carpet terracotta coal_block packed_ice
sunflower|lilac|tall_grass|large_fern|rose_bush|peony
white_banner white_wall_banner daylight_detector
red_sandstone|chiseled_red_sandstone|cut_red_sandstone
red_sandstone_stairs red_sandstone_slab red_sandstone_slab spruce_fence_gate birch_fence_gate
jungle_fence_gate dark_oak_fence_gate acacia_fence_gate spruce_fence birch_fence
jungle_fence dark_oak_fence acacia_fence spruce_door birch_door jungle_door acacia_door
dark_oak_door end_rod chorus_plant
chorus_flower purpur_block purpur_pillar purpur_stairs purpur_slab purpur_slab end_stone_bricks
beetroots dirt_path end_gateway
repeating_command_block chain_command_block frosted_ice magma_block nether_wart_block
red_nether_bricks bone_block structure_void observer
{" ".join(f"{colour}_shulker_box" for colour in _COLOURS)}
{" ".join(f"{colour}_glazed_terracotta" for colour in _COLOURS)}
*_concrete *_concrete_powder legacy:253 legacy:254 structure_block
""".split()
_DOUBLE_SLABS = (43, 125, 181, 204)
_SPECIAL_STATES = {
    (43, 8): "smooth_stone",
    (43, 9): "smooth_sandstone",
    (43, 15): "smooth_quartz",
    (155, 6): "quartz_pillar[axis=x]",
    (155, 10): "quartz_pillar[axis=z]",
    (181, 8): "smooth_red_sandstone",
    **{(id_, data): "mushroom_stem" for id_ in (99, 100) for data in (10, 15)},
}


def convert_legacy_id(block_id: int, data: int) -> str:
    """Return the 1.20.1 block state of a legacy id. A non-vanilla id becomes `legacy:ID`."""
    if block_id >= len(_NAMES):
        return f"legacy:{block_id}"
    if (block_id, data) in _SPECIAL_STATES:
        return _SPECIAL_STATES[block_id, data]
    entry = _NAMES[block_id]
    variants = [kind + entry[1:] for kind in _FAMILIES.get(entry[0], ())] or entry.split("|")
    if entry.endswith(("_log", "_leaves")):
        variant = data & 3
    elif entry.endswith(("_slab", "_sapling")) or block_id == DOUBLE_PLANT:
        variant = data & 7
    else:
        variant = data >> 2 if entry.endswith("anvil") else data
    return _add_orientation(variants[variant if variant < len(variants) else 0], block_id, data)


def _add_orientation(name: str, block_id: int, data: int) -> str:
    """Append the half and facing properties that `data` encodes."""
    has_high_bit, kind = data >= 8, name.rpartition("_")[2]
    if kind == "slab":
        slab_type = "double" if block_id in _DOUBLE_SLABS else "top" if has_high_bit else "bottom"
        return f"{name}[type={slab_type}]"
    if kind == "stairs":
        facing = ("east", "west", "south", "north")[data & 3]
        return f"{name}[facing={facing},half={'top' if data & 4 else 'bottom'}]"
    if kind == "log":
        return f"{name[:-3]}wood" if data >= 12 else f"{name}[axis={'yxz'[data >> 2]}]"
    if kind == "door" or block_id == DOUBLE_PLANT:
        return f"{name}[half={'upper' if has_high_bit else 'lower'}]"
    if kind == "bed":
        facing = ("south", "west", "north", "east")[data & 3]
        return f"{name}[facing={facing},part={'head' if has_high_bit else 'foot'}]"
    if kind == "torch" and 1 <= data <= 4:
        return f"{name[:-5]}wall_torch[facing={('east', 'west', 'south', 'north')[data - 1]}]"
    if kind in ("chest", "furnace", "ladder") and 2 <= data <= 5:
        return f"{name}[facing={('north', 'south', 'west', 'east')[data - 2]}]"
    return name
