import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from playgym.agents import make_env, play
from playgym.agents.training import train
from playgym.agents.training.settings import Settings
from playgym.envs.profile.loading import list_builtin_profiles
from playgym.errors import UsageError
from playgym.policies import make_policy
from playgym.policies.trained.network_config import ObservationPreprocessor
from playgym.policies.trained.serialization import read_policy
from tests.support.paths import DATA
from tests.support.probe_helpers import write_probe_profile
from tests.support.scored_envs import IMAGES_ENV_ID

SHORT_RUN = {"steps": 8, "n_steps": 8, "copies": 1, "workers": 1}


@pytest.mark.parametrize(
    ("shapes", "plane_count"),
    [
        ([84, 84], 1),
        ([84, 84, 1], 1),
        ([84, 84, 4], 4),
        ([4, 84, 84], 4),
        ([3, 84, 84], 3),
        ([4, 84, 84, 3], 4),
        ([2, 3, 84, 84], 6),
        ({"depth": [60, 80], "rgb": [84, 84, 3], "stack": [4, 84, 84]}, 6),
    ],
    ids=str,
)
def test_every_image_layout_goes_to_the_cnn(shapes, plane_count):
    run = train(IMAGES_ENV_ID, arguments={"shapes": shapes}, stack=1, **SHORT_RUN)
    _, weights = read_policy(run)
    assert sum(weight.size for weight in weights.values()) < 300_000
    assert weights["encoder.eye.1.weight"].shape[1] == plane_count
    with run.make_env() as env:
        assert play(env, run.policy(env), seed=0).steps == 20
    with (
        make_env(IMAGES_ENV_ID, shapes=[5, 84, 84]) as env,
        pytest.raises(UsageError, match="picture"),
    ):
        run.policy(env)


@pytest.mark.parametrize("shape", [(4, 32, 48), (32, 48, 4), (4, 32, 48, 3), (2, 2, 32, 48)])
def test_image_planes_keep_their_order_and_orientation(shape):
    planes = np.random.default_rng(0).integers(256, size=(4, 32, 48), dtype=np.uint8)
    observation = {
        (32, 48, 4): planes.transpose(1, 2, 0),
        (4, 32, 48, 3): planes[..., None].repeat(3, -1),
    }.get(shape)
    observation = planes.reshape(shape) if observation is None else observation
    with make_env(IMAGES_ENV_ID, shapes=shape) as env:
        network_config = Settings.from_mapping({"width": 48, "stack": 1}).build_network_config(env)
        assert np.array_equal(
            ObservationPreprocessor(network_config, env)(observation, None)["picture"], planes
        )


def test_a_policy_of_release_0_3_0_with_a_flattened_image_acts_the_same():
    with make_env(IMAGES_ENV_ID, shapes=[24, 24]) as env:
        policy = make_policy(str(DATA / "flattened-image.npz"), env)
        policy.reset(0)
        env.reset(seed=0)
        actions = "".join(str(policy(env.step(0)[0])) for _ in range(40))
    assert actions == "0010100000001000101001100100010000101010"


@pytest.mark.skipif(sys.platform != "linux", reason="needs a private display")
def test_defaults_do_not_depend_on_the_profiles_file_name(tmp_path):
    def get_defaults(name):
        with make_env(str(name)) as env:
            return Settings.from_env(env, {})

    shutil.copytree(list_builtin_profiles()["freedoom"].parent, "profiles")
    renamed = Path("profiles/freedoom.toml").rename("profiles/mine.toml")
    assert get_defaults(renamed) == get_defaults("freedoom")
    assert get_defaults(renamed).width == 40
    unrelated = write_probe_profile(tmp_path)
    assert get_defaults(shutil.copy(unrelated, "freedoom.toml")) == get_defaults(unrelated)
