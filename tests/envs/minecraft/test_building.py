import json
from itertools import product

import numpy as np
import pytest

from playgym.envs.minecraft.blueprint_placement import get_placement_item
from playgym.envs.minecraft.blueprints import load_blueprint
from playgym.envs.minecraft.practice.items import Inventory
from playgym.errors import UsageError
from tests.support.minecraft.scenarios import FEET_Y, WorldScenario, create_scenario
from tests.support.paths import SHARED_DIRECTORY

ORIGIN = (2, FEET_Y, 1)
BOX_GOAL = f"build blueprint='hollow_box 5x4x5 sand' origin=2,{FEET_Y},1"
BOX_CELLS = set(product(range(2, 7), range(FEET_Y, FEET_Y + 4), range(1, 6)))
BOX_CELLS -= set(product(range(3, 6), range(FEET_Y + 1, FEET_Y + 3), range(2, 5)))


def create_sand_scenario(count, **extra_items):
    return WorldScenario(terrain="flat", inventory={"sand": count} | extra_items)


@pytest.mark.parametrize("kind", ["practice", "basic"])
def test_hollow_box_is_built_bottom_up_from_inside_its_footprint(kind, monkeypatch):
    scenario = create_scenario(kind, monkeypatch)
    scenario.world.give("sand", len(BOX_CELLS))
    scenario.world.player.x = scenario.world.player.z = 4.5
    heights, place_block = [], scenario.world.place_block
    scenario.world.place_block = lambda cell: (place_block(cell), heights.append(cell[1]))
    with scenario.env:
        assert scenario.run_goal(BOX_GOAL) == "completed"
        assert scenario.run_goal(f"goto x=-3 y={FEET_Y} z=0") == "completed"
    assert scenario.find_cells("sand") == BOX_CELLS
    assert heights == sorted(heights)


@pytest.mark.parametrize(
    "shape", ["tower 4x11x4", "pyramid 11x6x11", "floor 12x1x12", "wall 9x8x1"]
)
def test_tall_and_wide_shapes_are_built_and_scaffolding_is_removed(shape):
    blueprint = load_blueprint(f"{shape} sand")
    cells = np.argwhere(blueprint.blocks == blueprint.palette.index("minecraft:sand")) + ORIGIN
    scenario = create_sand_scenario(len(cells), dirt=12)
    assert scenario.run_goal(f"build blueprint='{shape} sand' origin=2,{FEET_Y},1") == "completed"
    assert scenario.find_cells("sand") == set(map(tuple, cells.tolist()))
    assert not scenario.find_cells("dirt")
    assert scenario.run_goal(f"goto x=-3 y={FEET_Y} z=0") == "completed"
    assert scenario.world.player.health == 20


def test_missing_materials_fail_before_placing_and_dry_run_sends_no_input():
    scenario, sent = create_sand_scenario(80), []
    assert scenario.run_goal(BOX_GOAL) == "failed"
    assert scenario.summary == "nothing placed: it takes 2 sand more"
    assert (
        scenario.run_goal(f"{BOX_GOAL} dry_run=true", lambda: sent.append(scenario.info["sent"]))
        == "completed"
    )
    assert scenario.policy.report.details["needed"] == {"minecraft:sand": 82}
    assert "lacks 2 sand" in scenario.summary
    assert not scenario.find_cells("sand")
    assert not any(sent)


def test_repeated_build_places_only_missing_blocks():
    scenario = create_sand_scenario(30)
    assert scenario.run_goal(f"{BOX_GOAL} partial=true") == "partial"
    assert len(scenario.policy.report.details["failed"]) == 52
    scenario.world.give("sand", 52)
    assert scenario.run_goal(BOX_GOAL) == "completed"
    assert (scenario.find_cells("sand"), scenario.policy.report.done_count) == (BOX_CELLS, 52)


def test_each_failed_block_is_reported_and_the_rest_is_built():
    scenario = create_sand_scenario(9, torch=1, oak_door=1)
    scenario.world.fill((3, FEET_Y, 1), (3, FEET_Y, 1), "chest")
    blocks = [[0, 0, 0, "sand"], [1, 0, 0, "sand"], [2, 0, 0, "water"], [0, 3, 4, "sand"]]
    blocks += [[0, 1, 0, "sand"], [0, 0, 1, "sand"]]
    goal = f"build blueprint='{json.dumps(blocks)}' origin=2,{FEET_Y},1"
    assert scenario.run_goal(goal) == "partial"
    failed = {
        (b["x"], b["y"], b["z"]): b["reason"] for b in scenario.policy.report.details["failed"]
    }
    assert failed == {
        (3, FEET_Y, 1): "occupied by chest",
        (4, FEET_Y, 1): "no item places it",
        (2, FEET_Y + 3, 5): "nothing to build against",
    }
    assert f"3,{FEET_Y},1: occupied by chest" in scenario.summary
    assert len(scenario.find_cells("sand")) == 3
    scenario.run_goal(f"{goal} replace=true")
    assert (3, FEET_Y, 1) in scenario.find_cells("sand")


def test_hanging_blocks_are_deferred_until_supported():
    scenario = create_sand_scenario(9)
    blocks = [[0, y, 0, "sand"] for y in range(4)] + [[x, 3, 0, "sand"] for x in (1, 2)]
    blocks += [[2, 2, 0, "sand"], [2, 1, 0, "sand"]]
    assert (
        scenario.run_goal(f"build blueprint='{json.dumps(blocks)}' origin=2,{FEET_Y},1")
        == "completed"
    )
    assert len(scenario.find_cells("sand")) == 8


def test_diagonal_blocks_get_a_temporary_support():
    scenario = create_sand_scenario(4, dirt=4)
    blocks = [[step, step, 0, "sand"] for step in range(4)]
    assert (
        scenario.run_goal(f"build blueprint='{json.dumps(blocks)}' origin=2,{FEET_Y},1")
        == "completed"
    )
    assert scenario.find_cells("sand") == {(2 + step, FEET_Y + step, 1) for step in range(4)}
    assert not scenario.find_cells("dirt")


@pytest.mark.skipif(not SHARED_DIRECTORY.is_dir(), reason="the sample files are missing")
def test_over_99_percent_of_a_sample_house_is_built():
    house = SHARED_DIRECTORY / "samples/schematics/viking-house1.schematic"
    scenario, blueprint = WorldScenario(terrain="flat"), load_blueprint(house)
    scenario.world.inventory, scenario.world.hunger_rate = Inventory(200), 0
    for block, count in [*blueprint.census().items(), ("dirt", 256)]:
        scenario.world.give(get_placement_item(block) or "dirt", count)
    scenario.start_goal(f"build blueprint='{house}' origin=-20,{FEET_Y},-20")
    scenario.run(50_000)
    match_count = sum(
        scenario.world.get_block(x - 20, y + FEET_Y, z - 20)
        == blueprint.palette[index].partition("[")[0]
        for (x, y, z), index in np.ndenumerate(blueprint.blocks)
        if blueprint.palette[index] != "minecraft:air"
    )
    assert match_count > 0.99 * sum(blueprint.census().values())
    assert scenario.run_goal(f"goto x=20 y={FEET_Y} z=20") == "completed"


def test_without_spare_blocks_the_top_is_reported_out_of_reach():
    scenario = create_sand_scenario(9)
    assert scenario.run_goal(f"build blueprint='wall 1x9x1 sand' origin=2,{FEET_Y},1") == "partial"
    assert "out of reach" in scenario.summary


def test_oversized_blueprint_is_rejected_before_the_job_starts():
    with pytest.raises(UsageError, match="250,000"):
        create_sand_scenario(1).start_goal("build blueprint='box 100x100x100 sand'")


def test_directional_blocks_are_placed_with_the_required_yaw():
    yaws = {"south": 0, "west": 90, "north": 180, "east": -90}
    cases = [(kind, facing) for kind in ("oak_stairs", "chest") for facing in yaws]
    blocks = [
        [2 * n, 0, n % 2, f"{kind}[facing={facing}]"] for n, (kind, facing) in enumerate(cases)
    ]
    scenario, placement_yaws = (
        WorldScenario(terrain="flat", inventory={"oak_stairs": 4, "chest": 4}),
        {},
    )
    place_block, player = scenario.world.place_block, scenario.world.player
    scenario.world.place_block = lambda cell: (
        place_block(cell),
        placement_yaws.update({cell[0] // 2: player.yaw}),
    )
    assert (
        scenario.run_goal(f"build blueprint='{json.dumps(blocks)}' origin=0,{FEET_Y},4")
        == "completed"
    )
    for n, (kind, facing) in enumerate(cases):
        yaw_error = (placement_yaws[n] - yaws[facing] + 180 * (kind == "chest") + 180) % 360 - 180
        assert abs(yaw_error) < 45
    assert "wrong way" not in scenario.summary


def test_block_that_cannot_be_oriented_is_placed_and_reported():
    scenario = WorldScenario(terrain="flat", inventory={"oak_stairs": 1})
    goal = f"""build blueprint='[[0,0,0,"oak_stairs[facing=west]"]]' origin=31,{FEET_Y},0"""
    assert scenario.run_goal(goal) == "completed"
    assert scenario.policy.report.details["turned"] == [(31, FEET_Y, 0)]
    assert "1 may face the wrong way" in scenario.summary


def test_build_task_supplies_all_materials_and_detects_distant_changes():
    scenario = WorldScenario(
        terrain="flat", task="build", blueprint="floor 60 sand", origin=(-30, FEET_Y, -30)
    )
    assert scenario.count_item("sand") == 3600
    scenario.world.player.y += 1
    scenario.world.fill((-30, FEET_Y, -30), (29, FEET_Y, 28), "sand")
    assert sum(scenario.step() for _ in range(700)) == 3540
    scenario.world.fill((-30, FEET_Y, 29), (29, FEET_Y, 29), "sand")
    scenario.world.fill((-30, FEET_Y, -30), (-30, FEET_Y, -30), "air")
    assert sum(scenario.step() for _ in range(700)) == 59
    assert (scenario.info["end"], scenario.info["target"]) == ("", (-30, FEET_Y, -30))
