import gymnasium as gym
import pytest

from playgym import agents
from playgym.envs.android.task import load_android_task
from playgym.envs.info import NAN
from playgym.errors import ProfileError, RefusedError, ResetError, UnsupportedError
from playgym.policies import make_policy
from playgym.vision.frame import resize_area

POP_TASK = r"""
# a comment
id: "pop" name: "Pop"
reset_steps: [
  { adb_request: { force_stop: { package_name: "org.playgym.pop" } } },
  { adb_request: { start_activity: { full_activity: "org.playgym.pop/.Main" force_stop: true } }
    success_condition: { wait_for_app_screen: { timeout_sec: 5 app_screen: {
      activity: "org.playgym.pop/org.playgym.pop.Main" view_hierarchy_path: ["^DecorView@"] } } } }
]
expected_app_screen { activity: "org.playgym.pop/.Main" }
max_episode_steps: 60
log_parsing_config {
  filters: ["Pop:V", "AndroidRLTask:V"]
  log_regexps {
    score: "^score: ([-+]?[0-9]*\\.?[0-9]*)$"
    reward: "^reward: (.*)$"
    reward_event { event: "^miss$" reward: -0.25 }
    episode_end: "^episode[ _]end$"
    extra: "^extra: (?P<name>[^ ]*)[ ]?(?P<extra>.*)$"
    json_extra: "^json_extra: (?P<json_extra>.*)$"
  }
}
extras_spec { name: "grid" shape: [2] dtype: INT32 }
"""
PRIVILEGED_TASK = """
setup_steps { adb_request { install_apk { filesystem { path: "app.apk" } } }
              success_condition { check_install { package_name: "org.new.app" timeout_sec: 5 } } }
setup_steps { adb_request { install_apk { blob { contents: "org.other.app" } } } }
setup_steps { adb_request { uninstall_package { package_name: "org.absent.app" } } }
setup_steps { adb_request { push { content: "\\377x" path: "/sdcard/a b" } } }
setup_steps { adb_request { generic { args: ["uninstall", "org.other.app"] } } }
setup_steps { adb_request { generic { args: ["shell", "settings put", "global a 1"] } } }
setup_steps { adb_request { settings { name_space: SECURE put { key: "b" value: "2" } } } }
setup_steps { adb_request { package_manager { grant { package_name: "a.b" permissions: "P" } } } }
setup_steps { adb_call { rotate { orientation: LANDSCAPE_90 } } }
reset_steps { adb_call { clear_cache { package_name: "org.playgym.form" } } }
reset_steps { adb_request { start_activity { full_activity: "org.playgym.form/.Main"
                                             extra_args: ["--ez", "x", "true"] } } }
reset_steps { adb_request { start_screen_pinning { full_activity: "org.playgym.form/.Main" } } }
reset_steps { adb_request { send_broadcast { action: "GO" } } }
reset_steps { adb_request { dumpsys { service: "battery" } } }
reset_steps { adb_request { tap { x: 300 y: 300 } } }
reset_steps { adb_request { input_text { text: "two%swords" } } }
reset_steps { adb_request { press_button { button: ENTER } } }
reset_steps { sleep { time_sec: 0.01 } }
"""


@pytest.fixture
def start_episode(tmp_path):
    """Return a function that resets an env on a task's text and returns (env, device)."""

    def start_task(text, name="task.toml"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        env = gym.make("playgym/Android-v0", device="practice", task=tmp_path / name)
        env.reset(seed=0)
        return env, env.unwrapped.phone.session.transport.connection.device

    return start_task


@pytest.mark.parametrize(
    "content", [POP_TASK.encode(), POP_TASK.replace("\n", "\r\n").encode("utf-8-sig")]
)
def test_textproto_rewards_and_termination_match_android_env(start_episode, content):
    env, device = start_episode(content, "任务 1.TextProto")
    result = agents.play(env, make_policy("play_practice_game", env), seed=0)
    assert (result.end, result.steps, result.score) == ("max_steps", 60, 60)
    env.reset()
    for line in ("reward: 1.5", "reward: nan", "miss", "score: 10", "score: 12", "extra: on"):
        device.write_log("AndroidRLTask", line)
    for line in ("extra: grid [1, 2]", "extra: bad [", 'json_extra: {"grid": [3, 4]}'):
        device.write_log("AndroidRLTask", line)
    device.write_log("Other", "reward: 100")
    _, reward, terminated, _, info = env.step(0)
    assert (reward, terminated) == (13.25, False)
    assert info["extras"] == {"on": [1], "grid": [[1, 2], [3, 4]]}
    device.set_rotation(1)
    device.write_log("AndroidRLTask", "episode end")
    assert env.step(0)[1:3] == (0, True)


def test_leaving_the_expected_screen_truncates(start_episode):
    env, device = start_episode(POP_TASK, "pop.textproto")
    device.launch_app("org.playgym.form")
    ends = [env.step(0)[3:] for _ in range(32)]
    assert [(truncated, info["end"]) for truncated, info in ends if info["end"]] == [
        (True, "left_app")
    ]


def test_adb_steps_run_only_once_all_are_approved(make_env, adb_device, tmp_path):
    (task := tmp_path / "task.textproto").write_text(PRIVILEGED_TASK)
    (tmp_path / "app.apk").write_text("org.new.app")
    device, requests = adb_device.device, []
    for approve in (False, lambda command: "broadcast" not in command):
        with make_env(task=task, approve=approve) as env, pytest.raises(RefusedError):
            env.reset()
    assert len(device.installed_packages) == 3
    env = make_env(task=task, transport="adb", approve=lambda c: requests.append(c) is None)
    env.reset()
    assert device.installed_packages - set(device.running_apps) == {
        "org.new.app",
        "org.playgym.pop",
    }
    assert (device.files, device.rotation) == ({"/sdcard/a b": b"\xffx"}, 1)
    assert device.settings.items() >= {"global/a": "1", "secure/b": "2"}.items()
    assert {("am", "task", "lock", "7"), ("pm", "grant", "a.b", "P")} < set(device.input_events)
    env.reset()
    assert device.app.values["Name"] == "two words"
    events = (("key", 66), ("pm", "grant", "a.b", "P"))
    assert [device.input_events.count(event) for event in events] == [2, 1]
    assert len(requests) == 13
    assert "words" not in env.unwrapped.profile.text


def test_pixels_log_and_ui_tree_work_together(start_episode):
    env, device = start_episode("""
        reset.steps = [
            {tap_element = "Form", until_shown = "org.playgym.form"},
            {until_shown = {app = "org.playgym.form/.Main", views = ["Decor", ".*CheckBox"]}},
        ]
        limits.seconds = 0.2
        [readings]
        paper = {kind = "colour", colour = [246, 246, 250], box = [0, 1200, 720, 1280]}
        agreed = {kind = "ui", element = "agree", value = "checked"}
        title = {kind = "ui", element = "title", value = "text"}
        level = {kind = "logcat", tag = "App", pattern = 'level (\\d+)', value = "last"}
        said = {kind = "LOGCAT", tag = "App:i", pattern = 'got (.*)', value = "text"}
        [rewards.agreeing]
        when = ["agreed == 1", "title contains sign up"]
        once = true
    """)
    first = {"paper": 1, "agreed": 0, "title": "Sign up", "level": NAN, "said": ""}
    assert env.step(0)[4]["readings"] == first
    env.unwrapped.phone.tap_element("I agree")
    env.unwrapped.phone.type_text("my secret")
    device.write_log("App", "level 3")
    device.write_log("App", "got My Secret!")
    _, reward, _, _, info = env.step(0)
    assert (reward, info["readings"]) == (1, first | {"agreed": 1, "level": 3, "said": "•••!"})
    device.launch_app("org.playgym.pop")  # no UI tree: readings must be unreadable, not stale
    *_, truncated, info = env.step(0)
    assert (truncated, info["end"]) == (True, "max_seconds")
    assert info["readings"].items() >= {"paper": 0, "agreed": NAN, "level": 3}.items()


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ('readings.a = {kind = "logact"}', ProfileError, "did you mean 'logcat'"),
        ('readings.a = {kind = "logcat", pattern = "x"}', ProfileError, "readings.a.tag: missing"),
        ('readings.a = {kind = "logcat", tag = "T", pattern = "("}', ProfileError, "not a valid"),
        ('readings.a = {kind="logcat", tag="T", pattern="x", value="sum"}', ProfileError, "group"),
        ('readings.a = {kind = "bar"}', ProfileError, "readings.a.colour: missing"),
        ('readings.a = {kind = "logcat", tag = "-c", pattern = "x"}', ProfileError, "a tag"),
        ('reset.steps = [{key = "back", wait_s = 1}]', ProfileError, "one operation"),
        ('actions.keys = "bak"', ProfileError, "did you mean 'back'"),
        ("actions.box = [0, 0, 900, 900]", ProfileError, "outside the 720x1280"),
        ('reset.steps = [{tap_element = "Nope"}]', ResetError, r"reset.steps\[0\]: unknown"),
        ('reset.steps = [{until_shown = "a.b"}]', ResetError, "did not reach the foreground"),
        (
            'reset.steps = [{until_shown = {app = "org.playgym.home", views = ["Decor", "Map"]}}]',
            ResetError,
            "did not reach the foreground",
        ),
        ('reset.steps = [{shell = "echo"}]', RefusedError, "not approved"),
        ('reset.snapshot = "a"', UnsupportedError, "Only the emulator"),
    ],
)
def test_invalid_tasks_raise_descriptive_errors(start_episode, text, error, message):
    with pytest.raises(error, match=message):
        start_episode(text)


def test_task_file_errors_name_the_file_and_line(tmp_path):
    (path := tmp_path / "a.textproto").write_text('id: "a"\nreset_step { }')
    with pytest.raises(ProfileError, match=r"a.textproto: line 2: .*reset_step"):
        load_android_task(path)
    with pytest.raises(ProfileError, match="did you mean 'practice-form'"):
        load_android_task("practise-form")


def test_rewards_use_typed_text_that_info_redacts(start_episode):
    env, device = start_episode("""
        readings.said = {kind = "logcat", tag = "App", pattern = '(.*)', value = "text"}
        rewards.found.when = "said contains weather"
    """)
    for text in ("Ada", "ada@example.com", "weather", "你好"):
        env.unwrapped.phone.type_text(text)
    device.write_log("App", "Weather for ada@example.com in Canada, 你好1")
    _, reward, _, _, info = env.step(0)
    assert (reward, info["readings"]["said"]) == (1, "••• for ••• in Canada, •••1")


def test_a_log_reading_filters_by_its_own_level_and_tag(start_episode):
    env, device = start_episode("""
        [readings]
        every = {kind = "logcat", tag = "App", pattern = "x"}
        errors = {kind = "logcat", tag = "App:E", pattern = "x"}
        anyones = {kind = "logcat", tag = "*", pattern = "x"}
    """)
    device.write_log("App", "x")
    device.write_log("Other", "x")
    assert env.step(0)[4]["readings"] == {"every": 1, "errors": 0, "anyones": 2}


def test_touches_stay_inside_the_action_box(start_episode):
    env, device = start_episode('actions = {kind = "touch", box = [100, 100, 300, 1120]}')
    for corner, pixel in ((1, (299, 1119)), (-1, (100, 100))):
        env.step([1, corner, corner])
        assert device.fingers[0][2] == pixel


def test_rotated_screen_is_not_cropped(start_episode):
    env, device = start_episode('reset.app = "org.playgym.pop"')
    device.set_rotation(1)
    image = env.step(0)[0]["image"]
    assert abs(image - resize_area(device.render_screen(), (90, 160)).astype(int)).mean() < 2
