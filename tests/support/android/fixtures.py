import gymnasium as gym
import pytest

import playgym  # noqa: F401
from playgym.devices.android import redroid, scrcpy_jar
from playgym.devices.android.adb import AdbServer
from playgym.envs.android.phone import Phone
from tests.support.android.adb_server import (
    JAR_SHA256,
    build_environment,
    generate_key,
    start_server,
    write_fake_jar,
)
from tests.support.android.fake_adb_device import FakeAdbDevice


@pytest.fixture(scope="session")
def adb_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("adb")
    variables = build_environment(home)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        key, server = generate_key(home), start_server()
    yield variables, key
    server.stop()


@pytest.fixture(autouse=True)
def isolate_android_environment(adb_home, tmp_path, monkeypatch):
    directories = {"PLAYGYM_HOME": "playgym", "ANDROID_HOME": "sdk", "ANDROID_AVD_HOME": "avd"}
    for name, value in (
        adb_home[0] | {k: str(tmp_path / v) for k, v in directories.items()}
    ).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(scrcpy_jar, "SHA256", JAR_SHA256)
    monkeypatch.setattr(scrcpy_jar, "URL", (tmp_path / "release").as_uri())
    monkeypatch.setattr(redroid, "BINDER_PROC_FILES", ())


@pytest.fixture
def make_adb_device(adb_home):
    """Yield a factory of `FakeAdbDevice`s, which are disconnected on teardown."""
    devices = []

    def create_device(key=adb_home[1]):
        devices.append(FakeAdbDevice(key))
        return devices[-1]

    yield create_device
    AdbServer().send_request("disconnect:")
    for device in devices:
        device.stop_listening()


@pytest.fixture
def adb_device(make_adb_device):
    return make_adb_device()


@pytest.fixture
def jar(tmp_path):
    return write_fake_jar(tmp_path)


@pytest.fixture(params=["adb", "scrcpy"])
def transport(request):
    return request.param


@pytest.fixture
def make_env(adb_device, jar):
    """Yield a factory of envs on `adb_device`, which are closed on teardown."""
    envs = []

    def create_env(**arguments):
        defaults = {"device": adb_device.address, "control": "live", "scrcpy_server": jar}
        envs.append(gym.make("playgym/Android-v0", **defaults | arguments))
        return envs[-1]

    yield create_env
    for env in envs:
        env.close()


@pytest.fixture
def phone(adb_device, jar, transport):
    with Phone(adb_device.address, control="live", transport=transport, scrcpy_server=jar) as phone:
        yield phone
