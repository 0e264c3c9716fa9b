import math
import random

import pytest

from playgym.errors import RefusedError, UsageError
from playgym.policies.minecraft.goals import Chat
from tests.support.minecraft.scenarios import FEET_Y, WorldScenario, create_scenario


@pytest.fixture(params=["practice", "basic"])
def scenario(request, monkeypatch):
    instance = create_scenario(request.param, monkeypatch)
    with instance.env:
        yield instance


@pytest.fixture
def practice():
    return WorldScenario(terrain="flat")


def test_goto_avoids_walls_and_lava_and_climbs_a_step(scenario):
    world = scenario.world
    world.fill((3, FEET_Y, -4), (3, FEET_Y + 1, 4), "create:casing")
    world.fill((2, FEET_Y - 1, 5), (4, FEET_Y - 1, 7), "lava")
    world.fill((6, FEET_Y, -9), (9, FEET_Y, 9), "stone")
    assert scenario.run_goal("goto x=8 z=1 within=0") == "completed"
    assert (scenario.feet_cell, world.player.health) == ((8, FEET_Y + 1, 1), 20)
    scenario.step()
    assert not world.player.keys


@pytest.mark.parametrize(("height", "outcome"), [(3, "completed"), (4, "failed")])
def test_goto_drops_at_most_the_safe_fall_height(scenario, height, outcome):
    scenario.world.fill((-1, FEET_Y, -1), (1, FEET_Y + height - 1, 1), "stone")
    scenario.world.player.y = FEET_Y + height
    assert scenario.run_goal(f"goto x=5 y={FEET_Y} z=0") == outcome
    assert scenario.world.player.health == 20


@pytest.mark.parametrize("goal", [f"x=5 y={FEET_Y + 2} z=0 within=0", "x=5 y=30 z=0", "x=900 z=0"])
def test_goto_reports_unreachable_without_moving(scenario, goal):
    scenario.world.fill((5, FEET_Y, 0), (5, FEET_Y + 1, 0), "stone")
    assert scenario.run_goal(f"goto {goal}") == "failed"
    assert "unreachable" in scenario.summary
    assert scenario.feet_cell == (0, FEET_Y, 0)


def test_goto_replans_when_lava_appears(scenario):
    scenario.start_goal("goto x=20 z=0 within=0")
    scenario.run(2)
    scenario.world.fill((12, FEET_Y - 1, -3), (13, FEET_Y - 1, 3), "lava")
    assert scenario.run() == "completed"
    assert (scenario.feet_cell, scenario.world.player.health) == ((20, FEET_Y, 0), 20)


def test_goto_swims_up_and_across_and_climbs_out(practice):
    practice.world.fill((-4, FEET_Y - 5, -4), (4, FEET_Y - 1, 4), "water")
    practice.world.player.y = FEET_Y - 5
    assert practice.run_goal("goto x=8 z=0 within=0") == "completed"
    assert practice.feet_cell == (8, FEET_Y, 0)


def test_goto_crosses_random_pits_and_lava_without_damage():
    arrivals = 0
    for seed in range(25):
        scenario, rng = WorldScenario(terrain="flat"), random.Random(seed)
        for x, z in {(x, z) for x in range(-9, 10) for z in range(-9, 10)} - {(0, 0), (9, 9)}:
            block, low, high = rng.choice(
                [("lava", -1, -1), ("air", -10, -1), ("stone", 0, 0), ("stone", 0, 2)]
                + [("dirt", -1, -1)] * 6
            )
            scenario.world.fill((x, FEET_Y + low, z), (x, FEET_Y + high, z), block)
        outcome = scenario.run_goal("goto x=9 z=9 within=0")
        arrivals += outcome == "completed" and scenario.feet_cell == (9, FEET_Y, 9)
        assert scenario.world.player.health == 20
        assert "stuck" not in scenario.summary
    assert arrivals >= 22


def test_unscheduled_job_is_suspended_and_can_resume(scenario):
    scenario.start_goal("goto x=25 z=0 within=0")
    scenario.run(4)
    for _ in range(8):
        scenario.step()
    stop_cell = scenario.feet_cell
    for _ in range(20):
        scenario.step()
    assert 0 < scenario.feet_cell[0] == stop_cell[0] < 20
    assert scenario.info["sent"] == scenario.info["held"] == ""
    assert scenario.run() == "completed"


def test_chat_is_sent_and_received_while_a_job_runs(scenario):
    scenario.start_goal("goto x=25 z=0")
    scenario.run(2)
    assert Chat(text="我在路上").steer(scenario.policy)
    scenario.world.append_chat("<Ann> 快点")
    messages = []
    assert scenario.run(on_step=lambda: messages.extend(scenario.info["chat"])) == "completed"
    assert messages == ["<Player> 我在路上", "<Ann> 快点"]


@pytest.mark.parametrize("text", ["/op me", "  /op me", "\n/op me", "\u3000/op me"])
def test_chat_commands_require_allow_commands(practice, text):
    with pytest.raises(RefusedError, match="allow_commands"):
        practice.env.unwrapped.say(text)
    assert practice.run_goal("chat text=/stop") == "aborted"
    assert practice.world.chat == []
    permissive = WorldScenario(allow_commands=True)
    permissive.env.unwrapped.say(text)
    assert permissive.world.chat == ["/op me"]


def test_chat_is_one_line_and_whisper_recipient_is_validated(practice):
    say = practice.env.unwrapped.say
    say("hello\n/op me")
    assert practice.run_goal("chat text=/hi to=Ann_1") == "completed"
    for text, to in [
        ("x" * 257, None),
        ("x" * 250, "Ann_1"),
        ("§k", None),
        ("hi", "@a"),
        (" ", None),
    ]:
        with pytest.raises(UsageError):
            say(text, to)
    assert practice.world.chat == ["<Player> hello /op me", "/tell Ann_1 /hi"]


def test_follow_tracks_the_named_player(scenario):
    scenario.world.spawn("player", "player", (-3.5, FEET_Y, 0.5), "Bob")
    ann = scenario.world.spawn("player", "player", (3.5, FEET_Y, 0.5), "Ann")
    start = scenario.world.time

    def move_player():
        ann.z = min((scenario.world.time - start) / 10, 15)

    assert scenario.run_goal("follow player=ann seconds=14", move_player) == "completed"
    assert math.dist(ann.position, scenario.world.player.position) < 4
    assert scenario.run_goal("follow player=Cy") == "failed"
    assert scenario.summary == "Cy is not in sight"


def test_collect_finds_modded_blocks_by_registry_name(scenario):
    scenario.world.fill((6, FEET_Y, 3), (7, FEET_Y + 1, 3), "create:cogwheel")
    assert scenario.run_goal("collect block=Create:Cogwheel count=3") == "completed"
    assert scenario.count_item("create:cogwheel") == 3
    assert scenario.run_goal("collect block=create:cogwheel count=3") == "partial"
    assert scenario.summary.startswith("collected 1 of 3 create:cogwheel: no more")


def test_collect_tunnels_to_buried_ore_and_can_walk_back(scenario):
    scenario.world.fill((5, FEET_Y - 6, 2), (5, FEET_Y - 6, 3), "coal_ore")
    scenario.world.give("stone_pickaxe")
    assert scenario.run_goal("collect block=coal_ore count=2") == "completed"
    assert scenario.count_item("coal") == 2
    assert scenario.run_goal(f"goto x=-5 y={FEET_Y} z=0") == "completed"


def test_collect_reports_missing_drops_and_skips_blocks_next_to_lava(practice):
    practice.world.fill((3, FEET_Y, 0), (3, FEET_Y, 5), "andesite")
    assert practice.run_goal("collect block=andesite") == "failed"
    assert "better tool" in practice.summary
    practice.world.fill((-4, FEET_Y, 0), (-4, FEET_Y, 0), "sand")
    practice.world.fill((-5, FEET_Y, 0), (-5, FEET_Y, 0), "lava")
    assert practice.run_goal("collect block=sand") == "failed"
    assert practice.find_cells("sand") == {(-4, FEET_Y, 0)}


def test_dig_place_and_drop(scenario):
    scenario.world.give("sand", 5)
    assert scenario.run_goal(f"place item=sand x=0 y={FEET_Y} z=0") == "completed"  # own cell
    assert scenario.find_cells("sand") == {(0, FEET_Y, 0)}
    assert scenario.run_goal(f"place item=sand x=0 y={FEET_Y} z=0") == "failed"
    assert scenario.run_goal("drop item=sand count=9") == "partial"
    assert [(entity.item, entity.count) for entity in scenario.world.entities] == [
        ("minecraft:sand", 4)
    ]
    assert scenario.run_goal(f"dig x=0 y={FEET_Y} z=0") == "completed"
    assert not scenario.find_cells("sand")


def test_stone_pickaxe_is_crafted_from_an_empty_inventory():
    scenario = WorldScenario(seed=3)
    for goal in (
        "collect block=oak_log count=4",
        "craft item=wooden_pickaxe",
        "collect block=cobblestone count=3",
        "craft item=stone_pickaxe",
    ):
        assert scenario.run_goal(goal) == "completed", scenario.summary
    assert scenario.count_item("stone_pickaxe") == 1


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ("chest", "each craft takes 8 oak_planks"),
        ("wooden_sword", "crafting table"),
        ("x", "no recipe"),
    ],
)
def test_failed_craft_consumes_no_items(practice, goal, message):
    practice.world.give("oak_log")
    assert practice.run_goal(f"craft item={goal}") == "failed"
    assert message in practice.summary
    assert practice.count_item("oak_log") == 1


def test_deposit_and_withdraw(practice):
    practice.world.fill((9, FEET_Y, 4), (9, FEET_Y, 4), "chest")
    practice.world.give("dirt", 70)
    assert practice.run_goal("deposit item=dirt") == "completed"
    assert practice.run_goal(f"withdraw item=dirt count=66 at=9,{FEET_Y},4") == "completed"
    assert practice.count_item("dirt") == 66
    assert practice.world.chests[9, FEET_Y, 4].count_items("minecraft:dirt") == 4
    assert practice.run_goal("withdraw item=dirt count=9") == "partial"
    assert practice.run_goal("withdraw item=dirt") == "failed"


def test_eat_selects_the_best_food_and_requires_hunger(practice):
    for food in ("apple", "rotten_flesh", "bread"):
        practice.world.give(food)
    assert practice.run_goal("eat") == "failed"
    practice.world.player.food = 10
    assert practice.run_goal("eat") == "completed"
    assert (practice.info["readings"]["food"], practice.count_item("bread")) == (15, 0)


def test_fight_attacks_only_hostile_mobs(practice):
    practice.world.give("stone_sword")
    others = [
        practice.world.spawn("mob", "cow", (1.5, FEET_Y, 1.5)),
        practice.world.spawn("player", "player", (2, FEET_Y, 0)),
    ]
    practice.world.spawn("mob", "zombie", (7.5, FEET_Y, 0.5))
    assert practice.run_goal("fight") == "completed"
    assert practice.world.entities == others
    assert [other.health for other in others] == [20, 20]


@pytest.mark.parametrize("goal", ["eat", "craft item=stick", "deposit item=dirt", "fight"])
def test_basic_backend_reports_unsupported_goals(monkeypatch, goal):
    scenario = create_scenario("basic", monkeypatch)
    with scenario.env:
        assert scenario.run_goal(goal) == "failed"
    assert "a client cannot do" in scenario.summary
