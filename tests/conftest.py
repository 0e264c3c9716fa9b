import os
import shutil
import signal
import socket

import psutil
import pytest
from hypothesis import HealthCheck, settings

from tests.support.paths import ROOT

pytest_plugins = ["tests.support.desktop.fixtures", "tests.support.minecraft.fixtures"]

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile(
    "deep", settings.get_profile("quick"), derandomize=False, max_examples=5000
)
settings.load_profile("quick")
# A shell's background job ignores SIGINT, and the tests' subprocesses would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def isolate_user_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PLAYGYM_HOME", str(tmp_path_factory.mktemp("playgym")))
        patch.setenv("PYTHONPATH", str(ROOT))  # subprocesses import tests.support
        # Isolate the tests from the user's adb server, devices and SDK.
        with socket.create_server(("127.0.0.1", 0)) as unused_socket:
            patch.setenv("ANDROID_ADB_SERVER_PORT", str(unused_socket.getsockname()[1]))
        for name in ("ADB_EMU", "ADB_MDNS", "ADB_USB"):
            patch.setenv(name, "0")
        patch.setenv("ANDROID_HOME", str(tmp_path_factory.mktemp("sdk")))
        yield


def find_subreapers():
    children = (child for child in psutil.Process().children() if child.status() != "zombie")
    return {child.pid for child in children if "subreaper.py" in " ".join(child.cmdline())}


@pytest.fixture(autouse=True)
def check_for_leaked_games(request):
    existing_pids = find_subreapers()
    yield
    # `scenario` starts a module-scoped desktop during the test.
    assert "scenario" in request.fixturenames or find_subreapers() <= existing_pids


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    for flag in (
        *("headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync"),
        *("disable-background-networking", "disable-component-update", "window-size=1280,1100"),
        f"user-data-dir={tmp_path_factory.mktemp('chromium')}",
        *(["no-sandbox"] if os.geteuid() == 0 else []),
    ):
        options.add_argument(f"--{flag}")
    driver_path = shutil.which("chromedriver")
    assert driver_path, "Install chromium-driver."
    with webdriver.Chrome(options, webdriver.ChromeService(driver_path)) as chrome:
        yield chrome


@pytest.fixture
def browser(chromium):
    """A real browser, whose console must stay free of errors."""
    yield chromium
    errors = chromium.get_log("browser")
    chromium.get("about:blank")
    chromium.get_log("browser")
    assert not errors
