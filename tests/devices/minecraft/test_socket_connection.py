import json
import socket
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from playgym.cli import app
from playgym.devices.minecraft import forge, socket_connection
from playgym.devices.minecraft.forge import MOD_STATUS_FILE, ForgeConnection
from playgym.devices.minecraft.protocol import BASIC_OPS, OpError
from playgym.devices.minecraft.socket_connection import parse_address
from playgym.errors import TargetLostError, TargetNotFoundError, UnsupportedError, UsageError
from tests.support.doc_examples import find_example
from tests.support.minecraft.connection_helpers import get_rejection_reason, run_example
from tests.support.minecraft.fake_client import FakeMod


@pytest.fixture
def mod(tmp_path):
    with closing(FakeMod(tmp_path)) as mod:
        yield mod


@pytest.fixture
def connection(mod, tmp_path):
    with closing(ForgeConnection(game_dir=tmp_path)) as connection:
        connection.connect()
        yield connection


def override_next_reply(mod, split_reply):
    def split_once(line):
        mod.split_reply = lambda line: [line]
        return split_reply(line)

    mod.split_reply = split_once


def test_mod_is_discovered_by_status_file_and_supports_basic_ops(mod, connection):
    assert (connection.name, connection.ops) == (
        f"the Minecraft client at 127.0.0.1:{mod.port}",
        BASIC_OPS,
    )
    assert connection.call("block_at", x=np.int64(0), y=200, z=0, unset=None)["air"]
    assert get_rejection_reason(connection, "select_item", item="diamond") == "no-item"
    with pytest.raises(UnsupportedError, match="cannot do 'step'"):
        connection.call("step")
    assert [check_reassembly.level for check_reassembly in connection.diagnose()] == [
        "ready",
        "risk",
        "ready",
    ]
    mod.in_menu = True
    assert connection.diagnose()[-1].remedy == "Enter a world."


def test_default_endpoints_are_tried_in_order(mod, tmp_path, monkeypatch):
    monkeypatch.setattr(forge, "MOD_PORT", mod.port)
    monkeypatch.setenv("HOME", str(tmp_path))
    status = tmp_path / ".minecraft" / MOD_STATUS_FILE
    status.parent.mkdir(parents=True)
    with socket.socket() as stale:
        stale.bind(("127.0.0.1", 0))
        for content in ({"port": stale.getsockname()[1]}, {"port": -1}, "half a fi"):
            status.write_text(json.dumps(content))
            assert ForgeConnection().diagnose()[0].level == "ready"
            with pytest.raises(TargetNotFoundError, match="playgym minecraft install"):
                ForgeConnection(game_dir=status.parents[1]).connect()


def test_replies_may_be_reordered_fragmented_and_mixed_with_garbage(mod, connection):
    garbage = st.sampled_from([b"\xff\xfe\n", b"[]\n", b'{"gen": []}\n', b'{"gen": 0}\n', b"{\r\n"])
    messages = ["大家好", "你好 🙂", "三"]
    for message in messages:
        connection.call("chat", message=message)

    @settings(max_examples=25)
    @given(st.permutations(range(3)), st.lists(garbage), st.integers(1, 40))
    def check_reassembly(order, noise, size):
        buffered_lines = []

        def split_reply(line):
            buffered_lines.append(line)
            stream = (
                b"".join(b"".join(noise) + buffered_lines[index] for index in order)
                if len(buffered_lines) == 3
                else b""
            )
            return [stream[offset : offset + size] for offset in range(0, len(stream), size)]

        mod.split_reply = split_reply
        replies = connection.call_many("chat_log", [{"since": since} for since in range(3)])
        assert [reply["lines"][0]["text"] for reply in replies] == [
            f"<Player> {message}" for message in messages
        ]

    check_reassembly()


def test_batch_larger_than_socket_buffers_does_not_deadlock(mod, connection):
    mod.split_reply = lambda line: [b" " * 20_000 + line]
    requests = [{"pad": "x" * 20_000}] * 1000
    assert len(connection.call_many("ping", requests)) == 1000


def test_only_read_ops_are_retried_after_disconnect(mod, connection):
    mod.practice.world.give("dirt", 5)
    override_next_reply(mod, lambda line: [line[:9], None])
    with pytest.raises(TargetLostError, match="during 'drop'"):
        connection.call("drop", item="dirt", count=1)
    with pytest.raises(TargetLostError, match="not connected"):
        connection.call("drop", item="dirt", count=1)
    connection.call("stats")
    override_next_reply(mod, lambda line: [line[:9], None])
    assert connection.call("inventory")["inventory"]["totals"][0]["count"] == 4
    assert (mod.received_ops.count("drop"), mod.received_ops.count("inventory")) == (1, 2)
    connection.close()
    with pytest.raises(TargetLostError):
        connection.call("stats")


def test_timeout_and_oversized_reply_raise_target_lost(mod, connection, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(connection, "_timeout_s", 0.1)
        mod.split_reply = lambda line: [] if b"paused" in line else [line]
        with pytest.raises(TargetLostError, match="no response in"):
            connection.call("stats")
    connection.connect()
    monkeypatch.setattr(socket_connection, "MAX_LINE_BYTES", 1 << 20)
    override_next_reply(mod, lambda line: [bytes(2 << 20)])
    with pytest.raises(TargetLostError, match="exceeds 1 MiB"):
        connection.call("stop_walk")


def test_invalid_chat_and_nan_are_rejected_before_sending(mod, connection):
    for message in ["", "a\n/op me", "§4red", "好" * 257, "🙂" * 129, 7]:
        assert get_rejection_reason(connection, "chat", message=message) == "bad-request"
    with pytest.raises(OpError, match="look"):
        connection.call("look", x=float("nan"), y=0, z=0)
    assert mod.received_ops == ["ping"]


def test_parse_address_normalizes_and_validates():
    for text in ("LocalHost", " 127.0.0.1:7 ", "localhost\uff1a7"):
        assert parse_address(text, 7) == ("127.0.0.1", 7)
    assert parse_address("[::1]:8", 7) == ("::1", 8)
    for text in ("", "a:b", "a:0", "http://a", "a..b"):
        with pytest.raises(UsageError):
            parse_address(text, 7)


@pytest.fixture
def default_game_dir(tmp_path, monkeypatch):
    """Make `tmp_path` the default game directory."""
    monkeypatch.setattr(forge, "get_default_game_dir", lambda: tmp_path)
    monkeypatch.chdir(tmp_path)


def test_the_menu_command_shows_buttons_and_clicks_only_with_consent(mod, default_game_dir):
    mod.in_menu = True
    result = CliRunner().invoke(app, ["minecraft", "menu", "--click", "0"])
    assert (result.exit_code, mod.in_menu) == (2, True)
    outputs = run_example(find_example("minecraft-backends.md", "minecraft menu"))
    assert outputs[:2] == ["Loading Error\n   0  继续\n", "No screen is open.\n"]
    assert mod.menu_selections == [{"index": 1}, {"world": "创造1"}]


def test_goal_completes_with_basic_ops_only(mod, default_game_dir):
    mod.practice.world.fill((2, 12, 0), (2, 13, 0), "oak_log")
    run_example(find_example("minecraft-backends.md", "block=oak_log"))
    assert mod.practice.world.inventory.count_items("minecraft:oak_log") == 2


def test_a_read_does_not_reconnect_to_another_game(mod, connection, tmp_path):
    (tmp_path / "other").mkdir()
    with closing(FakeMod(tmp_path / "other")) as other:
        (tmp_path / "other" / MOD_STATUS_FILE).replace(tmp_path / MOD_STATUS_FILE)
        mod.split_reply = lambda line: [None]
        with pytest.raises(TargetLostError):
            connection.call("stats")
        assert not other.received_ops
