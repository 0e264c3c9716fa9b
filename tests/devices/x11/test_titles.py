"""Window titles in each encoding of the `WM_NAME` property."""

from contextlib import closing

import pytest

from playgym.devices.desktop.window_matching import WindowMatcher
from playgym.devices.desktop_factory import open_desktop
from tests.support.desktop.virtual_desktop import VirtualDesktop

TITLES = [
    ("Café", "STRING", b"Caf\xe9"),
    ("Café 2", "STRING", "Café 2".encode()),
    ("Café 3", "UTF8_STRING", "Café 3".encode()),
    ("Café 4", "COMPOUND_TEXT", b"Caf\xe9 4"),
    ("Игра é", "COMPOUND_TEXT", b"\x1b-L\xb8\xd3\xe0\xd0 \x1b-A\xe9"),
    ("艾希 ICEY", "COMPOUND_TEXT", b"\x1b$(A0,O#\x1b(B ICEY"),
    ("ゲーム", "COMPOUND_TEXT", b"\x1b$)B\xa5\xb2\xa1\xbc\xa5\xe0"),
    ("A ⚔ é", "COMPOUND_TEXT", b"A \x1b%G\xe2\x9a\x94\x1b%@ \xe9"),
]


@pytest.mark.parametrize(("title", "property_type", "value"), TITLES)
def test_a_window_is_found_by_its_wm_name(tmp_path, monkeypatch, title, property_type, value):
    with VirtualDesktop(tmp_path, window_manager=False) as virtual_desktop:
        for name in ("DISPLAY", "XAUTHORITY"):
            monkeypatch.setenv(name, virtual_desktop.env[name])
        display = virtual_desktop.server.connect()
        window = display.screen().root.create_window(0, 0, 320, 180, 0, 0)
        window.change_property(*map(display.get_atom, ("WM_NAME", property_type)), 8, value)
        window.map()
        display.sync()
        with closing(open_desktop()) as desktop:
            assert WindowMatcher(None, title, 100).find_best_match(desktop.list_windows())
