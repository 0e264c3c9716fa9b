"""Fuzz tests of combo parsing, Steam's VDF files and the input process's messages."""

import io
import os

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from playgym.devices.desktop.launcher import start_directly
from playgym.devices.target import Controls
from playgym.envs.profile import load_profile
from playgym.errors import MissingDependencyError, UsageError
from playgym.policies.icey.combo_parser import ComboParser
from playgym.safety import ipc
from tests.support.resource_limits import limit_resources

PROFILE = load_profile("arena")
PARSER = ComboParser(PROFILE)
TOKENS = st.sampled_from(
    [*"jikwsao89+|_:, \0\u0663", "move", "dash", "wait", "menu", "left", "400"]
)
ITEMS = st.lists(TOKENS, max_size=8).map("".join) | st.text()
ARBITRARY_VALUES = st.recursive(ITEMS | st.none() | st.integers() | st.binary(), st.lists)


def mutate_bytes(original):
    """Return a strategy that replaces one slice of `original` with possibly repeated noise."""
    offsets = st.integers(0, len(original))
    noise = st.binary(max_size=20) | st.sampled_from([b'"', b"\0", b"\\", b"~x/", b"\n", b"{"])
    edits = st.tuples(offsets, st.integers(0, 9), noise, st.sampled_from([1, 1, 300, 20_000]))
    return edits.map(lambda e: original[: e[0]] + e[2] * e[3] + original[e[0] + e[1] :])


@given(st.lists(ITEMS | ARBITRARY_VALUES, min_size=1, max_size=12))
@example([["j"] * 10**4, "j" * 10**7, "wait:" + "9" * 59])
def test_each_combo_item_is_parsed_or_skipped_with_a_bounded_reason(items):
    with limit_resources():
        actions, skipped = PARSER.parse_sequence(items)
    assert {action.action for action in actions} <= PROFILE.actions.keys()
    assert all(0 <= action.duration_s <= 5 for action in actions)
    assert bool(actions) == (len(skipped) < len(items))
    assert all(len(reason) < 10_000 for reason in skipped)


@given(ITEMS | ARBITRARY_VALUES)
@example("\ufdfa" * 2_000_000)
def test_arbitrary_values_are_parsed_or_rejected(items):
    with limit_resources():
        PARSER.parse_sequence(items)


@pytest.mark.parametrize("items", ["", "j," * 13, ["j"] * 13, None], ids=range(4))
def test_a_sequence_has_one_to_twelve_items(items):
    with pytest.raises(UsageError, match="1 to 12"):
        PARSER.parse_sequence(items)


LIBRARIES = b'"libraryfolders"\n{\n\t"0"\n\t{\n\t\t"path"\t\t"library"\n\t\t"label"\t\t""\n\t}\n}\n'
MANIFEST = b'"AppState"\n{\n\t"appid"\t\t"7"\n\t"installdir"\t\t"Game"\n}\n'


@pytest.fixture(scope="module")
def get_launch_error(tmp_path_factory):
    """Yield a function that writes Steam's two files and returns the resulting launch error."""
    home = tmp_path_factory.mktemp("home")
    files = home / ".steam/steam/steamapps/libraryfolders.vdf", home / "library/steamapps"
    for directory in (files[0].parent, files[1]):
        directory.mkdir(parents=True)

    def launch(libraries, manifest):
        files[0].write_bytes(libraries)
        (files[1] / "appmanifest_7.acf").write_bytes(manifest)
        with limit_resources(), pytest.raises(MissingDependencyError) as raised:
            start_directly(["{steam}/absent-game"], home, 7)
        return str(raised.value)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.chdir(home)
        yield launch


@given(
    libraries=st.just(LIBRARIES) | mutate_bytes(LIBRARIES),
    manifest=mutate_bytes(MANIFEST) | st.binary(),
)
@example(libraries=b'"path" "a"' * 10**5, manifest=b"")
@example(libraries=LIBRARIES.replace(b'"library"', b'"~nobody-has-this-name"'), manifest=MANIFEST)
def test_malformed_steam_files_raise_a_bounded_error(get_launch_error, libraries, manifest):
    assert len(get_launch_error(libraries, manifest)) < 5000


def test_an_unreadable_steam_library_is_skipped(get_launch_error):
    libraries = b'\xef\xbb\xbf"path" "%s"\r\n' % ("长" * 100).encode() + LIBRARIES
    assert "common/Game/" in get_launch_error(libraries, MANIFEST.replace(b"installd", b"InstallD"))


def encode_message(message):
    read_fd, write_fd = os.pipe()
    ipc.send_message(write_fd, message)
    os.close(write_fd)
    with os.fdopen(read_fd, "rb") as pipe:
        return pipe.read()


MESSAGE = ("send", (Controls(("d", "mouse_left"), (3, 4)),))


@given(mutate_bytes(encode_message(MESSAGE)) | st.binary())
@example(b"0" * 5_000_000)
def test_a_corrupted_message_is_dropped_and_the_next_is_received(corrupted):
    received, pipe = [], io.BytesIO(corrupted + encode_message(("check", ())))
    with limit_resources():
        ipc.start_reader_thread(pipe, received.append).join()
    assert [message for message in received if message != MESSAGE] == [("check", ()), None]
