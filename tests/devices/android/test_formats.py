"""Wire and text formats defined by Android and scrcpy."""

import io
import os
import pty
import shutil
import struct
import subprocess
import tty
from xml.sax.saxutils import quoteattr

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from playgym.devices.android import scrcpy_protocol as protocol
from playgym.devices.android import ui_tree
from playgym.devices.android.adb_transport import AdbTransport, parse_screencap
from playgym.devices.android.connection import CommandError, DeviceConnection
from playgym.devices.android.shell_allowlist import parse_read_only_command
from playgym.devices.android.transport import build_watchdog_script
from playgym.envs.android.phone import run_shell
from tests.support.android import fake_scrcpy_server
from tests.support.paths import SHARED_DIRECTORY


def test_control_messages_match_scrcpy_reference_examples():
    assert protocol.encode_key(1, 66, 5, 0x41) == bytes.fromhex("00 01 00000042 00000005 00000041")
    assert protocol.encode_text("hello, world!") == bytes.fromhex("01 0000000d") + b"hello, world!"
    assert protocol.encode_set_clipboard(b"hello, world!", 0x0102030405060708, True) == (
        bytes.fromhex("09 0102030405060708 01 0000000d") + b"hello, world!"
    )
    # The example ends with two mouse button fields, which are 0 for a finger.
    assert protocol.encode_touch(0, 0x1234567887654321, (100, 200), (1080, 1920)) == bytes.fromhex(
        "02 00 1234567887654321 00000064 000000c8 0438 0780 ffff 00000000 00000000"
    )


def test_each_frame_is_decoded_before_the_next_packet_is_read_across_rotation():
    stream, ends = b"h264", []
    for header, size in (("000002d0 00000500", (720, 1280)), ("00000500 000002d0", (1280, 720))):
        codec = fake_scrcpy_server.create_encoder(size, 30)
        stream += bytes.fromhex(f"80000000 {header}")
        for index in range(4):
            grey = np.full((*size[::-1], 3), 40 + 50 * index, np.uint8)
            stream += fake_scrcpy_server.encode_packets(codec, grey, 33_000 * index)
            ends.append((len(stream), size, 40 + 50 * index, index == 0))
    source = io.BytesIO(stream)
    video = protocol.decode_video(source)
    for end, size, level, first in ends:
        assert not first or next(video) == size
        frame = next(video)
        assert (source.tell(), (frame.width, frame.height)) == (end, size)
        assert abs(frame.to_ndarray(format="rgb24").mean() - level) < 4


@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from([0, 4]), st.integers(0, 99))
def test_raw_screenshots_parse_with_either_header_size(width, height, extra, seed):
    rgba = np.random.default_rng(seed).integers(0, 256, (height, width, 4), np.uint8)
    data = struct.pack("<III", width, height, 1) + bytes(extra) + rgba.tobytes()
    assert np.array_equal(parse_screencap(data), rgba[..., :3])
    assert parse_screencap(data[:-5]) is None
    assert parse_screencap(b"[Warning] Multiple displays were found\n" + data) is None


def test_rgb565_screenshots_keep_channel_order():
    rgb = parse_screencap(struct.pack("<IIIHH", 2, 1, 4, 0xF800, 0x001F))
    assert rgb.tolist() == [[[248, 0, 0], [0, 0, 248]]]


@pytest.mark.parametrize(
    "command",
    [
        "getprop",
        " getprop  'ro.product.model'\n",
        "wm size",
        "dumpsys battery",
        "dumpsys window windows",
        "dumpsys package com.android.settings",
    ],
)
def test_read_only_commands_are_allowlisted(command):
    assert parse_read_only_command(command).split() == command.replace("'", "").split()


@pytest.mark.parametrize(
    "command",
    [
        "",
        "wm size 100x100",
        "wm size reset",
        "dumpsys battery unplug",
        "dumpsys batterystats --reset",
        "dumpsys gfxinfo a.b reset",
        "dumpsys package write",
        "dumpsys deviceidle force-idle",
        "getprop; reboot",
        "getprop\nreboot",
        "getprop $(reboot)",
        "getprop > /sdcard/x",
        "getprop 'unfinished",
        "setprop a b",
    ],
)
def test_other_commands_are_not_allowlisted(command):
    assert parse_read_only_command(command) is None


@given(
    st.sampled_from(["getprop ", "wm size", "dumpsys package "]), st.text("a.;&|$`()<>'\"\\\n *")
)
def test_allowlisted_commands_contain_no_shell_metacharacters(start, rest):
    assert not set(parse_read_only_command(start + rest) or "") & set(";&|$`()<>'\"\\\n*")


class MkshConnection(DeviceConnection):
    """Runs commands in mksh, Android's shell, with a fake `input` that logs its arguments."""

    serial = "mksh"
    open_stream = run_adb = None

    def __init__(self, directory):
        self.log_path = directory / "input.log"
        (directory / "input").write_text(f"#!/bin/sh\nprintf '%s\\n' \"$@\" >> {self.log_path}\n")
        (directory / "input").chmod(0o755)
        self.env = {"PATH": f"{directory}:/usr/bin:/bin"}

    def read_bytes(self, command, timeout_s=30):
        return subprocess.run(["mksh", "-c", command], env=self.env, capture_output=True).stdout


@pytest.fixture(scope="module")
def mksh(tmp_path_factory):
    assert shutil.which("mksh"), "Run: sudo apt-get install mksh"
    return MkshConnection(tmp_path_factory.mktemp("mksh"))


@settings(max_examples=40)
@given(text=st.text("%s '\"\\$`;&|<>()*~#!-a", min_size=1))
def test_typed_text_passes_androids_shell_intact(mksh, text):
    mksh.log_path.write_text("")
    AdbTransport(mksh).type_text(text)
    arguments = mksh.log_path.read_text().split("\n")[:-1]
    assert set(arguments[::2]) == {"text"}
    assert "".join(argument.replace("%s", " ") for argument in arguments[1::2]) == text


def test_output_and_status_survive_any_command(mksh):
    assert run_shell(mksh, "printf 'a:1'; cat; exit 7 # comment") == ("a:1", 7)


@pytest.mark.parametrize("held", [True, False])
def test_watchdog_survives_sighup_and_releases_only_a_pressed_finger(mksh, held):
    mksh.log_path.write_text("")
    master_fd, slave_fd = pty.openpty()  # as adbd runs a command
    tty.setraw(slave_fd)
    command = ["setsid", "--ctty", "--wait", "mksh", "-c", build_watchdog_script(34)]
    with subprocess.Popen(command, env=mksh.env, stdin=slave_fd, stdout=slave_fd, stderr=slave_fd):
        for line in [b"1\n"] if held else [b"1\n", b"0\n"]:
            os.write(master_fd, line)
            assert os.read(master_fd, 1) == b"\n"
        os.close(slave_fd)
        os.close(master_fd)
    assert mksh.log_path.read_text().split() == held * ["motionevent", "CANCEL", "0", "0"]


def load_sample_dump(name):
    if not SHARED_DIRECTORY.is_dir():
        pytest.skip("no shared samples")
    return ui_tree.parse_hierarchy(
        (SHARED_DIRECTORY / "samples/ui-dumps" / name).read_text(encoding="utf-8")
    )


@pytest.mark.parametrize(
    ("name", "text", "centre"),
    [
        ("launcher_480x800.xml", "analog CLOCK", (240, 255)),
        ("avc_api27.xml", "chrome", (742, 1571)),
        ("avc_api17_chinese.xml", "语言", (505, 327)),
        ("avc_default.xml", "Apps", (53, 77)),
    ],
)
def test_elements_are_found_in_real_dumps(name, text, centre):
    elements = load_sample_dump(name)
    assert ui_tree.find_element(elements, text).centre == centre
    assert all(min(element.bounds.size) > 0 for element in elements)


def format_node(bounds, children="", **attributes):
    pairs = " ".join(f"{k.replace('_', '-')}={quoteattr(v)}" for k, v in attributes.items())
    return '<node bounds="[{},{}][{},{}]" {}>{}</node>'.format(*bounds, pairs, children)


def parse_nodes(*nodes):
    return ui_tree.parse_hierarchy(
        f"<hierarchy>{''.join(nodes)}</hierarchy>UI hierchary dumped to: x"
    )


def test_partial_label_matches_only_whole_words():
    elements = parse_nodes(format_node((0, 0, 9, 9), text="Bookmarks and history"))
    assert (
        ui_tree.match_elements(elements, "ok"),
        ui_tree.match_elements(elements, "history"),
    ) == ([], elements)


def test_row_inherits_child_labels_and_clips_children():
    children = format_node((0, 50, 100, 300), text="Wi-Fi") + format_node(
        (0, 200, 9, 209), text="out of sight"
    )
    row, label = parse_nodes(format_node((0, 0, 100, 100), children, clickable="true"))
    assert (row.label, label.tappable, label.centre) == ("Wi-Fi", True, (50, 75))


def test_ambiguous_label_needs_an_index_and_tappable_elements_are_preferred():
    buttons = [format_node((0, y, 10, y + 10), text="Delete", clickable="true") for y in (20, 40)]
    title = format_node((0, 0, 10, 10), text="Delete")
    assert ui_tree.find_element(parse_nodes(title, buttons[0]), "delete").centre == (5, 25)
    assert ui_tree.find_element(parse_nodes(title, *buttons), "delete", 1).centre == (5, 45)
    with pytest.raises(ui_tree.ElementError, match=r"0 at \(5, 25\), 1 at \(5, 45\)"):
        ui_tree.find_element(parse_nodes(*buttons), "delete")
    with pytest.raises(ui_tree.ElementError, match="did you mean 'Delete'"):
        ui_tree.find_element(parse_nodes(*buttons), "deleet")


@given(
    st.text(st.characters(codec="utf-8", exclude_categories=["C"]), min_size=1), st.integers(0, 90)
)
def test_any_label_round_trips_and_a_truncated_dump_is_rejected(label, cut):
    dump = f"<hierarchy>{format_node((0, 0, 9, 9), text=label)}</hierarchy>"
    assert ui_tree.parse_hierarchy(dump)[0].label == label
    with pytest.raises(CommandError):
        ui_tree.parse_hierarchy(dump[: min(cut, len(dump) - 1)])


def test_deep_dumps_parse_and_oversized_dumps_and_entities_are_rejected():
    opening = '<node bounds="[0,0][9,9]" text="x">'
    assert len(parse_nodes(opening * 20_000 + "</node>" * 20_000)) == 20_000
    with pytest.raises(CommandError, match="50,000 nodes"):
        parse_nodes(opening * 400_000)
    with pytest.raises(CommandError, match="undefined entity"):
        ui_tree.parse_hierarchy('<!DOCTYPE hierarchy [<!ENTITY a "b">]><hierarchy>&a;</hierarchy>')
