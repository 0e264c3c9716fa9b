"""Fake Android SDK tools and Docker, implemented from their documentation.

Run as `fake_sdk_tools.py NAME ARGUMENTS`. Calls and console commands are logged to `calls`.
"""

import os
import socket
import sys
import threading
import time
from pathlib import Path

STATE_DIRECTORY = Path(os.environ["FAKE_SDK_DIRECTORY"])


def record_call(*arguments):
    with (STATE_DIRECTORY / "calls").open("a") as calls:
        print(*arguments, file=calls)


def get_option_value(option):
    return sys.argv[sys.argv.index(option) + 1]


def boot_device(port=0):
    from tests.support.android.fake_adb_device import FakeAdbDevice

    adb_device = FakeAdbDevice(Path.home() / ".android" / "adbkey.pub", port)
    adb_device.device.properties["sys.boot_completed"] = ""
    threading.Timer(0.3, adb_device.device.properties.update, [{"sys.boot_completed": "1"}]).start()
    return adb_device


def run_emulator():
    if (STATE_DIRECTORY / "no-kvm").exists():
        sys.exit("ERROR: x86_64 emulation currently requires hardware acceleration!")
    (Path.home() / ".emulator_console_auth_token").write_text("token")
    port, snapshots = int(get_option_value("-port")), {}
    console, adb_device = socket.create_server(("127.0.0.1", port)), boot_device(port + 1)
    with socket.create_connection(("127.0.0.1", os.environ["ANDROID_ADB_SERVER_PORT"])) as server:
        request = b"host:emulator:%d" % (port + 1)
        server.sendall(b"%04x%s" % (len(request), request))
    while True:
        with console.accept()[0] as client, client.makefile() as lines:
            client.sendall(b"Android Console: Authentication required\r\nOK\r\n")
            for arguments in map(str.split, lines):
                if arguments == ["quit"]:
                    break
                response = "OK"
                record_call("console", *arguments)
                match arguments:
                    case ["kill"]:
                        return
                    case ["avd", "name"]:
                        response = f"{get_option_value('-avd')}\r\nOK"
                    case ["avd", "snapshot", "list"]:
                        response = "".join(f"--  {name}  68M\r\n" for name in snapshots) + "OK"
                    case ["avd", "snapshot", "save", "too-big"]:
                        response = "KO: not enough disk space"
                    case ["avd", "snapshot", "save", name]:
                        snapshots[name] = dict(adb_device.device.settings)
                    case ["avd", "snapshot", "load", name]:
                        adb_device.device.settings = dict(snapshots[name])
                client.sendall(f"{response}\r\n".encode())


def run_docker():
    state = STATE_DIRECTORY / "container"
    match sys.argv[2:]:
        case ["pull", _]:
            (STATE_DIRECTORY / "image").touch()
        case ["image", "inspect", *_]:
            sys.exit(not (STATE_DIRECTORY / "image").exists())
        case ["run", *_]:
            state.write_text(boot_device().address)
            while state.exists():
                time.sleep(0.02)
        case ["port", *_]:
            print(state.read_text())
        case ["rm", "--force", _]:
            state.unlink(missing_ok=True)


def run_sdkmanager():
    if input("Accept? (y/N): ") == "y":
        for package in sys.argv[sys.argv.index("--install") + 1 :]:
            print(f"[====      ] 40% Downloading {package}", end="\r")
            directory = Path(os.environ["ANDROID_HOME"], *package.split(";"))
            directory.mkdir(parents=True, exist_ok=True)
            (directory / "package.xml").touch()


def run_avdmanager():
    assert input("Do you wish to create a custom hardware profile? [no]") == "no"
    (directory := Path(get_option_value("--path"))).mkdir(parents=True)
    (directory / "config.ini").write_text("hw.lcd.width = 320\nhw.ramSize = 2048\n")
    directory.with_suffix(".ini").touch()


record_call(*sys.argv[1:])
globals()[f"run_{sys.argv[1]}"]()
