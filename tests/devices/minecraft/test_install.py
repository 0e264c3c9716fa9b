import hashlib
import io
import json
import os
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests
from typer.testing import CliRunner

from playgym.cli import app
from playgym.devices.minecraft import bridge, install, node
from tests.support.doc_examples import find_example
from tests.support.minecraft.connection_helpers import run_example

FORGE = "1.20.1-forge-47.4.0"


def build_jar(**files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


def build_forge_mod(mod_id, version, **files):
    metadata = f'[[mods]] # 模组\r\nmodId="{mod_id}"\r\nversion="{version}"\r\n'.encode("utf-8-sig")
    return build_jar(**{"META-INF/mods.toml": metadata}, **files)


def build_feature_rule(feature, *args):
    return {"rules": [{"action": "allow", "features": {feature: True}}], "value": list(args)}


def compute_sha1(data):
    return hashlib.sha1(data).hexdigest()


MINESCRIPT = build_forge_mod("minescript", "4.0")
COMMON = {"type": "release", "releaseTime": "2023-06-12T13:25:51+00:00", "libraries": []}
VANILLA = json.dumps(
    COMMON
    | {"id": "1.20.1", "mainClass": "Main"}
    | {
        "downloads": {
            "client": {"url": "https://x.invalid/client.jar", "sha1": compute_sha1(b"game")}
        }
    }
    | {
        "arguments": {
            "jvm": ["-cp", "${classpath}"],
            "game": [
                *("--username", "${auth_player_name}", "--uuid", "${auth_uuid}"),
                *("--accessToken", "${auth_access_token}"),
                build_feature_rule(
                    "is_quick_play_singleplayer",
                    "--quickPlaySingleplayer",
                    "${quickPlaySingleplayer}",
                ),
                build_feature_rule(
                    "is_quick_play_multiplayer", "--quickPlayMultiplayer", "${quickPlayMultiplayer}"
                ),
            ],
        }
    }
).encode()
MANIFEST_ENTRY = {
    "id": "1.20.1",
    "url": "https://x.invalid/1.20.1.json",
    "sha1": compute_sha1(VANILLA),
}
DOWNLOADS = {
    "version_manifest_v2.json": json.dumps({"versions": [COMMON | MANIFEST_ENTRY]}).encode(),
    "1.20.1.json": VANILLA,
    "client.jar": b"game",
    "maven-metadata.xml": b"<release></release><latest></latest><version>1.20.1-47.4.0</version>",
    "forge-1.20.1-47.4.0-installer.jar": build_jar(
        **{
            "install_profile.json": '{"minecraft": "1.20.1"}',
            "version.json": json.dumps(COMMON | {"inheritsFrom": "1.20.1", "mainClass": "Forge"}),
        }
    ),
    "minescript.jar": MINESCRIPT,
}


@pytest.fixture(autouse=True)
def downloads(monkeypatch):
    """Redirect every download to a loopback server that looks files up by base name."""
    files = dict(DOWNLOADS)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content = files.get(self.path.rpartition("/")[2])
            self.send_response(404 if content is None else 200)
            self.end_headers()
            self.wfile.write(content or b"")

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        base, send = f"http://127.0.0.1:{server.server_port}", requests.adapters.HTTPAdapter.send

        def send_to_loopback(adapter, request, **options):
            request.url = base + urlsplit(request.url).path
            return send(adapter, request, **options | {"proxies": {}})

        monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", send_to_loopback)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(install, "MINESCRIPT_URL", f"{base}/minescript.jar")
        monkeypatch.setattr(install, "MINESCRIPT_SHA512", hashlib.sha512(MINESCRIPT).hexdigest())
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield files
        server.shutdown()


@pytest.fixture
def game_dir(tmp_path):
    return tmp_path / "我的 世界"


@pytest.fixture
def run_cli(game_dir):
    def run_cli(command, *args):
        arguments = ["minecraft", command, "--game-dir", str(game_dir), *map(str, args)]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    return run_cli


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_install_is_complete_and_idempotent(game_dir, run_cli):
    assert json.loads(run_cli("install", "--json").stdout)["version"] == FORGE
    assert (game_dir / f"versions/{FORGE}/{FORGE}.jar").read_bytes() == b"game"
    assert (game_dir / "mods" / install.MINESCRIPT_JAR).read_bytes() == MINESCRIPT
    assert "pauseOnLostFocus:false\n" in (game_dir / "options.txt").read_text()
    assert (game_dir / "minescript/config.txt").read_text().splitlines() == [
        f'python="{sys.executable}"',
        "autorun[*]=start_playgym 2> log",
    ]
    before = read_files(game_dir)
    assert "Kept" not in run_cli("install").stdout
    assert read_files(game_dir) == before


def test_forge_installer_receives_no_secrets(game_dir, run_cli, downloads, tmp_path, monkeypatch):
    profile = {"minecraft": "1.20.1", "data": {}}
    profile["processors"] = [{"jar": "a:b:1", "classpath": [], "args": []}]
    version = COMMON | {"inheritsFrom": "1.20.1", "mainClass": "Forge"}
    downloads["forge-1.20.1-47.4.0-installer.jar"] = build_jar(
        **{"install_profile.json": json.dumps(profile), "version.json": json.dumps(version)}
    )
    (processor := game_dir / "libraries/a/b/1/b-1.jar").parent.mkdir(parents=True)
    processor.write_bytes(build_jar(**{"META-INF/MANIFEST.MF": "Main-Class: Main"}))
    (tmp_path / "java").write_text(f'#!/bin/sh\necho "$HOME,$PLAYGYM_API_KEY" > {tmp_path}/output')
    (tmp_path / "java").chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PLAYGYM_API_KEY", "secret")
    assert run_cli("install").exit_code == 0
    assert (tmp_path / "output").read_text() == f"{os.environ['HOME']},\n"
    assert os.environ["PLAYGYM_API_KEY"] == "secret"


def test_the_installed_bridge_starts_with_only_the_standard_library(game_dir):
    run_example(find_example("minecraft-backends.md", "--no-forge").replace("DIR", f"'{game_dir}'"))
    fake_module = "def register_chat_message_listener(handler):\n    raise SystemExit('reached')\n"
    (game_dir / "minescript/minescript.py").write_text(fake_module)
    command = [sys.executable, "-S", "-u", game_dir / "minescript/start_playgym.py"]
    assert subprocess.run(command, env={}, capture_output=True).stderr == b"reached\n"


def test_install_removes_stale_bridge_modules(game_dir, run_cli):
    package = game_dir / "minescript/playgym_bridge"
    package.mkdir(parents=True)
    for path in (package / "hands.py", package.parent / "user_script.py"):
        path.touch()
    assert run_cli("install", "--no-forge").exit_code == 0
    expected = {path.name for path in Path(bridge.__file__).parent.glob("*.py")}
    assert {path.name for path in package.iterdir()} == expected
    assert (package.parent / "user_script.py").exists()


def test_user_settings_and_mods_are_preserved_without_overwrite(game_dir, run_cli):
    user_files = {
        game_dir / "options.txt": "lang:zh_cn\r\npauseOnLostFocus:true\r\nlastServer:服".encode(
            "gbk"
        ),
        game_dir / "minescript/config.txt": b'python = "C:\\py.exe"\r\nautorun[*]=mine',
        game_dir / "mods/old.jar": build_forge_mod("minescript", "3.2"),
    }
    for path, content in user_files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    options, config, old_jar = user_files
    assert run_cli("install", "--no-forge").stdout.count("Kept") == 3
    assert read_files(game_dir / "mods") == {old_jar: user_files[old_jar]}
    assert options.read_bytes() == user_files[options]
    assert config.read_bytes() == user_files[config] + b"\r\nautorun[*]=start_playgym 2> log\r\n"

    run_cli("install", "--no-forge", "--overwrite")
    assert options.read_bytes() == user_files[options].replace(b"true", b"false")
    assert config.read_bytes().startswith(f'python="{sys.executable}"\r\nautorun[*]=mine'.encode())
    assert sorted(read_files(game_dir / "mods").values()) == sorted(
        [user_files[old_jar], MINESCRIPT]
    )
    assert not old_jar.exists()


def test_failed_downloads_report_cause_and_hint(game_dir, run_cli, downloads, tmp_path):
    downloads["minescript.jar"] = b"<html>"
    result = run_cli("install")
    assert (result.exit_code, read_files(game_dir)) == (1, {})
    assert "checksum" in result.stderr
    (tmp_path / "saved.jar").write_bytes(MINESCRIPT)
    downloads["client.jar"] = b"gam"
    assert (
        "Forge could not be installed"
        in run_cli("install", "--minescript", tmp_path / "saved.jar").stderr
    )
    downloads["client.jar"] = b"game"
    assert "Available versions include: 47.4.0" in run_cli("install", "--forge-version", "9").stderr


def test_launch_opens_world_and_passes_token_only_to_game(game_dir, run_cli, tmp_path, monkeypatch):
    assert "playgym minecraft install" in run_cli("launch", "--auth", "offline").stderr
    run_cli("install")
    (game_dir / "saves/创造 A").mkdir(parents=True)
    (game_dir / "saves/创造 A/level.dat").touch()
    java = tmp_path / "java"
    java.write_text('#!/bin/sh\nprintf "%s\\n" "$@" | tee arguments.txt\n')
    java.chmod(0o700)
    # The real login.js, with a fake prismarine-auth.
    packages = tmp_path / "node/node_modules"
    packages.mkdir(parents=True)
    (packages / "prismarine-auth.js").write_text("""
exports.Authflow = function (name, cache, options, onCode) {
  this.getMinecraftJavaToken = async () => {
    onCode({ verification_uri: 'LINK', user_code: 'CODE' })
    return { token: 'secret-token', profile: { id: 'abc', name: 'Ann' } }
  }
}""")
    (packages / ".playgym-package-lock.json").write_bytes(
        (node.SCRIPTS_DIRECTORY / "package-lock.json").read_bytes()
    )
    monkeypatch.setenv("PLAYGYM_NODE_PACKAGES", str(packages.parent))
    notices = []
    monkeypatch.setattr(node._logger, "warning", lambda _, text: notices.append(text))

    result = run_cli("launch", "--world", "创造 a", "--java", java)
    assert notices == ["To sign in, open LINK and enter CODE"]
    assert (game_dir / "arguments.txt").read_text().splitlines()[-9:] == [
        *("Forge", "--username", "Ann", "--uuid", "abc", "--accessToken", "secret-token"),
        *("--quickPlaySingleplayer", "创造 A"),
    ]
    for output in (result.output, run_cli("launch", "--print").output):
        assert "<token>" in output
        assert "secret-token" not in output

    monkeypatch.setattr("playgym.devices.minecraft.forge.get_default_game_dir", lambda: game_dir)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    text = find_example("minecraft-backends.md", "minecraft launch").replace("New World", "创造 A")
    assert run_example(text)[-1].endswith("--quickPlaySingleplayer\n创造 A\n")

    offline = ("launch", "--auth", "offline", "--username", "Notch")
    stdout = run_cli(*offline, "--server", "LocalHost:5", "--print").stdout
    assert "--uuid b50ad385829d3141a2167e7d7539ba7f " in stdout
    assert stdout.endswith("--quickPlayMultiplayer 127.0.0.1:5\n")
    assert "did you mean '创造 A'" in run_cli(*offline, "--world", "创造").stderr
    assert "Pass Java 17" in run_cli(*offline, "--java", tmp_path / "absent").stderr


def test_mods_are_listed_from_jars_and_nested_jars(tmp_path):
    nested_files = {
        "META-INF/jarjar/flywheel.jar": build_forge_mod("flywheel", "0.6"),
        "META-INF/MANIFEST.MF": "Implementation-Version: 0.5.1\r\n",
    }
    (tmp_path / "[机械动力] create.JAR").write_bytes(
        build_forge_mod("create", "${file.jarVersion}", **nested_files)
    )
    (tmp_path / "b.jar").write_bytes(
        build_jar(**{"fabric.mod.json": '{"id": "sodium", "version": "2"}'})
    )
    (tmp_path / "off.jar.disabled").write_bytes(MINESCRIPT)
    (tmp_path / "cut.jar").write_bytes(MINESCRIPT[:50])
    result = CliRunner().invoke(app, ["minecraft", "mods", str(tmp_path), "--json"])
    report = json.loads(result.stdout)
    versions = {mod["id"]: mod["version"] for mod in report["mods"]}
    assert versions == {"create": "0.5.1", "flywheel": "0.6", "sodium": "2"}
    assert (list(report["unreadable"]), result.exit_code) == (["cut.jar"], 1)


def test_setup_reuses_installed_packages_and_rejects_foreign_project(tmp_path, monkeypatch):
    result = CliRunner().invoke(app, ["minecraft", "setup", "--json"])
    assert json.loads(result.stdout)["folder"] == os.environ["PLAYGYM_NODE_PACKAGES"]
    monkeypatch.setenv("PLAYGYM_NODE_PACKAGES", str(tmp_path))
    (tmp_path / "package.json").write_text("{}")
    assert "another project" in CliRunner().invoke(app, ["minecraft", "setup"]).stderr
    assert read_files(tmp_path) == {tmp_path / "package.json": b"{}"}


def test_lock_file_pins_every_package_by_hash_without_host():
    packages = json.loads((node.SCRIPTS_DIRECTORY / "package-lock.json").read_text())["packages"]
    assert all("integrity" in p and "resolved" not in p for name, p in packages.items() if name)
