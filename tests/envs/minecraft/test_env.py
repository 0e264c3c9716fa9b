import json
import subprocess
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

from playgym.agents.episode_runner import play
from playgym.devices.target import Controls
from playgym.envs.info import NAN
from playgym.envs.minecraft.actions import SKILLS
from playgym.envs.minecraft.names import name_id
from playgym.errors import BusyError, ConsentError, ResetError, UnsupportedError, UsageError
from playgym.policies import make_policy
from tests.support.minecraft.scenarios import (
    FEET_Y,
    FakeClientConnection,
    WorldScenario,
    create_scenario,
    make_env,
)

FORWARD = [1, 0, 0, 0, 0, 0, 0, 0]
TASKS = {"navigate": "arrived", "collect": "collected", "build": "built", "survive": "time_limit"}


@pytest.mark.parametrize("actions", ["keys", "skills"])
@pytest.mark.parametrize("task", TASKS)
def test_env_checkers_pass_and_seeded_episodes_are_deterministic(task, actions):
    from stable_baselines3.common.env_checker import check_env as check_for_sb3

    env = make_env(task=task, actions=actions, pixels="64,48", render_mode="rgb_array")
    check_env(env.unwrapped)
    check_for_sb3(env.unwrapped)

    def run_episode(seed):
        env.action_space.seed(seed)
        return [env.reset(seed=seed), *(env.step(env.action_space.sample()) for _ in range(12))]

    first = run_episode(1)
    assert data_equivalence(first, run_episode(1), exact=True)
    assert not data_equivalence(first[0], run_episode(2)[0])
    assert len({tuple(transition[-1]) for transition in first}) == 1
    assert all(transition[0] in env.observation_space for transition in first)
    json.dumps([transition[-1] for transition in first])


@pytest.mark.parametrize(("task", "end"), TASKS.items())
def test_reflex_solves_each_task_and_idle_policy_does_not(task, end):
    env = make_env(task=task, ticks=4)
    for seed in range(3):
        result = play(env, make_policy("reflex", env), seed=seed)
        assert result.end == end
    idle = WorldScenario(task=task, ticks=20)
    score = sum(idle.step() for _ in range(200) if not idle.info["end"])
    assert idle.info["end"] == ("death" if task == "survive" else "time_limit")
    assert score < result.score - 1


def test_target_observation_is_sufficient_for_navigation():
    for seed in range(10):
        scenario = WorldScenario(seed, task="navigate", terrain="flat")
        while not scenario.info["end"]:
            forward, left = scenario.observation["target"][:2]
            scenario.step([forward > 0.5, 0, 0, 0, 0, 3 if left > 0 else 4, 0, 0])
        assert scenario.info["end"] == "arrived"


def test_observation_encodes_voxels_inventory_and_entities():
    scenario = WorldScenario(terrain="flat", inventory={"create:wrench": 16}, radius="1,1,2")
    scenario.world.player.yaw = 0
    scenario.world.fill((1, FEET_Y, -2), (1, FEET_Y, -2), "create:cogwheel")
    scenario.world.fill((-1, FEET_Y - 1, 2), (-1, FEET_Y - 1, 2), "lava")
    scenario.world.spawn("mob", "cow", (4.5, FEET_Y, 8.5))
    scenario.step()
    observation = scenario.observation
    voxels = observation["voxels"].reshape(3, 3, 5)
    assert [voxels[2, 1, 0], voxels[0, 0, 4], voxels[1, 1, 2]] == [
        name_id("create:cogwheel"),
        -name_id("lava"),
        0,
    ]
    assert list(observation["inventory"][:3]) == [name_id("create:wrench"), 0.25, 0]
    assert list(observation["entities"][:5]) == [name_id("cow"), 0.5, 0.25, 0, 0]


def test_name_ids_are_stable_across_releases():
    assert name_id("Minecraft:Stone") == name_id("stone[x=1]") == 0.8679516315460205


def test_recollecting_a_dropped_item_gives_no_reward():
    scenario = WorldScenario(task="collect", block="sand", count=3)
    rewards = []
    for change in (2, -2, 2, 5):
        scenario.world.give("sand", change)
        scenario.world.inventory.remove_items("minecraft:sand", max(-change, 0))
        rewards.append(scenario.step())
    assert (rewards, scenario.info["end"]) == ([2, 0, 0, 1], "collected")


def test_skill_actions_run_to_completion():
    scenario = WorldScenario(
        terrain="flat", actions="skills", items="sand,dirt", inventory={"sand": 1}
    )
    for skill, offset, item in [
        ("place", (2, 0, -1), 0),
        ("goto", (-4, 0, 3), 0),
        ("collect", (0, 0, 0), 1),
    ]:
        action = [SKILLS.index(skill), *np.mod(offset, 9), item]
        while scenario.step(action) or not scenario.info["job_outcome"]:
            pass
        assert scenario.info["job_outcome"] == "completed"
        assert skill != "goto" or scenario.feet_cell == (-4, FEET_Y, 3)
    assert (scenario.find_cells("sand"), scenario.count_item("dirt")) == ({(2, FEET_Y, -1)}, 1)


def test_goal_replaces_only_the_default_task():
    for task, end in ((None, "completed"), ("navigate", "time_limit")):
        env = make_env(task=task, terrain="flat")
        assert play(env, make_policy("survive seconds=30", env), seed=0).end == end


def test_env_runs_in_spawned_vector_envs():
    env_factory = partial(gym.make, "playgym:playgym/Minecraft-v0", backend="practice")
    envs = gym.vector.AsyncVectorEnv([env_factory] * 2, context="spawn")
    envs.reset(seed=0)
    assert envs.step(np.array([FORWARD] * 2))[4]["sent"].tolist() == ["forward"] * 2
    envs.close()


def test_a_goal_runs_from_the_command_line(tmp_path):
    command = ["play", "minecraft", "--set", "backend=practice", "--json", "--policy"]
    result = subprocess.run(
        [sys.executable, "-m", "playgym", *command, "collect block=dirt count=2"],
        capture_output=True,
        cwd=tmp_path,
    )
    assert json.loads(result.stdout)["episodes"][0]["end"] == "completed"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"backend": "fabric"}, "'forge', 'server' or 'practice'"),
        ({"tsak": "build"}, "did you mean 'task'"),
        ({"address": "localhost"}, "address requires the backend or task forge or server"),
        ({"block": "dirt"}, "block requires the backend or task collect"),
        ({"target": "1,2"}, "target: .*, got '1,2'"),
        ({"radius": (99, 1, 1)}, "radius"),
        ({"control": "yes"}, "control"),
        ({"task": "build", "blueprint": "cube 3x3x3 stone"}, "cube"),
    ],
)
def test_invalid_arguments_are_named_in_the_error(arguments, message):
    with pytest.raises(UsageError, match=message):
        make_env(**arguments)


def test_invalid_actions_are_rejected():
    scenario = WorldScenario()
    for action in (1, [1, 0], [3, *FORWARD[1:]], [-1, *FORWARD[1:]], [0.5] * 8):
        with pytest.raises(UsageError, match="MultiDiscrete"):
            scenario.step(action)


def test_client_requires_consent_and_an_exclusive_controller(monkeypatch):
    scenario = create_scenario("keys", monkeypatch)
    with scenario.env:
        with pytest.raises(ConsentError):
            make_env(backend="forge").reset()
        with pytest.raises(BusyError):
            make_env(backend="forge", control="live").reset()


@pytest.mark.parametrize("kind", ["keys", "basic"])
def test_a_dry_run_changes_nothing(kind, monkeypatch):
    scenario = create_scenario(kind, monkeypatch, control="dry-run")
    scenario.world.give("dirt", 9)
    before = scenario.world.player.position, scenario.world.player.yaw
    with scenario.env:
        for goal in ("goto x=5 z=5", "drop item=dirt", "chat text=hi", "collect block=dirt"):
            assert scenario.run_goal(goal) == "aborted"
        assert scenario.run_goal("build blueprint='wall 2x1x1 dirt' dry_run=1") == "completed"
        scenario.step(FORWARD if kind == "keys" else None)
    assert (scenario.info["gate"], scenario.info["sent"], scenario.info["held"]) == (
        "dry_run",
        "",
        "",
    )
    assert (scenario.world.player.position, scenario.world.player.yaw) == before
    assert (scenario.count_item("dirt"), scenario.world.chat) == (9, [])


def test_keys_are_released_on_release_episode_end_and_close(monkeypatch):
    scenario = create_scenario("keys", monkeypatch, max_ticks=3)
    env, player = scenario.env.unwrapped, scenario.world.player
    for press, release in [
        (partial(scenario.step, FORWARD), env.release),
        (partial(scenario.step, FORWARD), partial(scenario.step, FORWARD)),  # reaches max_ticks
        (partial(env.drive, Controls(("w", "left", "f5"))), env.close),
    ]:
        press()
        assert player.keys == {"forward"}
        release()
        assert not player.keys
    env.close()


@pytest.mark.parametrize("kind", ["keys", "basic"])
def test_pause_suspends_the_job_and_game_time(kind, monkeypatch):
    scenario = create_scenario(kind, monkeypatch)
    with scenario.env:
        scenario.start_goal("goto x=20 z=0")
        scenario.run(3)
        scenario.env.unwrapped.link.paused = True
        assert scenario.run(5) is None
        time_s = scenario.info["game_time_s"]
        assert scenario.run(1000) is None
        assert (scenario.info["gate"], scenario.info["game_time_s"]) == ("paused", time_s)
        scenario.env.unwrapped.link.paused = False
        assert scenario.run() == "completed"


@pytest.mark.parametrize("goal", ["collect block=dirt", "goto x=9 z=0"])
def test_job_waits_while_a_screen_is_open(monkeypatch, goal):
    scenario = create_scenario("keys", monkeypatch)
    with scenario.env:
        scenario.env.unwrapped.link.screen_open = True
        scenario.start_goal(goal)
        assert scenario.run(500) is None
        assert scenario.info["sent"] == ""
        scenario.env.unwrapped.link.screen_open = False
        assert scenario.run() == "completed"


def test_a_lost_client_truncates_and_reset_reconnects(monkeypatch):
    scenario = create_scenario("keys", monkeypatch)
    with scenario.env:
        scenario.start_goal("goto x=20 z=0")
        scenario.run(3)
        scenario.env.unwrapped.link.is_disconnected = True
        assert scenario.run() == "aborted"
        assert (scenario.info["end"], scenario.info["held"]) == ("target_lost", "")
        assert set(scenario.info["readings"].values()) == {NAN}
        scenario.world.player.health = 0
        assert scenario.env.reset()[1]["readings"]["health"] == 20


def test_basic_backend_opens_a_world_and_reports_unsupported_features(monkeypatch):
    client = FakeClientConnection(monkeypatch, basic=True)
    client.is_in_menu, make_live_env = (
        True,
        partial(make_env, backend="forge", control="live", task="free"),
    )
    with make_live_env() as env:
        assert env.unwrapped.call("screen")["open"]
        with pytest.raises(ResetError, match="world=NAME"):
            env.reset()
    with make_live_env(world="创造1", render_mode="rgb_array") as env:
        observation, info = env.reset()
        assert (set(observation["voxels"]), info["readings"]["yaw"]) == ({-1}, NAN)
        assert env.render().shape == (360, 640, 3)
        with pytest.raises(UnsupportedError, match="no key-level control"):
            env.step(FORWARD)
    with make_live_env(pixels=(64, 64)) as env, pytest.raises(UnsupportedError, match="frame"):
        env.reset()
