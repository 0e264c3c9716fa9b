import json
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playgym.envs.profile import list_builtin_profiles
from playgym.redaction import (
    find_secrets,
    format_toml,
    mask_values,
    redact_arguments,
    redact_data,
    redact_profile,
)
from playgym.safety.audit import AuditLog

SECRET = "swordfish"


@pytest.mark.parametrize(
    "command",
    [
        *([option, SECRET] for option in ("-password", "+password", "--pass", "--apiKey", "/pw")),
        ["+set", "rcon_password", SECRET],
        ["+login", "me", SECRET],
        [f"--password={SECRET}"],
        [f"--password=two {SECRET}"],
        [f"-Dserver.password={SECRET}"],
        [f"/password:{SECRET}"],
        ["sh", "-c", f"game -password {SECRET} -window"],
        ["sh", "-c", f"game +password 'two {SECRET}'"],
        ["sh", "-c", f'cd x; TOKEN="{SECRET}" game'],
        ["sh", "-c", f"game +set sv_password {SECRET}"],
        ["sh", "-c", f"steam -login me {SECRET}"],
        [f"https://me:p@{SECRET}@example.com/"],
        [f"https://example.com/?user=me&access_token={SECRET}&level=2"],
        ["-H", f"Authorization: Basic {SECRET}"],
    ],
)
def test_secret_in_command_is_redacted(command):
    launch = {"launch": {"command": ["game", *command, "--level", "3"]}}
    redacted = redact_data(launch)
    assert SECRET not in str(redacted)
    assert redacted["launch"]["command"][-2:] == ["--level", "3"]
    assert any(SECRET in secret for secret in find_secrets(launch))


@pytest.mark.parametrize(
    "line",
    [
        "password=X",
        "Password = two X",
        "  password: X",
        "password X",
        'seta rcon_password "X"',
        "machine example.com login me password X",
        '{"user": "me", "password": "a\\"X"}',
        '{"authToken":\n "X"}',
        '"password"\t\t"X"',
        "config['password'] = 'X'",
        "<password>X</password>",
        '<password type="plain">\nX\n</password>',
        '<login user="me" password="X"/>',
        '<setting name="password" value="X"/>',
        '<string name="password">X</string>',
        "<key>password</key>\n<string>X</string>",
        "cd_key=X",
        "key=0123456789X",
    ],
)
def test_secret_in_launch_file_is_redacted(line):
    text = f"volume=3\n{line.replace('X', SECRET)}\nlevel=2\n"
    redacted = redact_data({"launch": {"files": {"game.cfg": text}}})["launch"]["files"]["game.cfg"]
    assert SECRET not in redacted
    assert redacted.startswith("volume=3\n") and redacted.endswith("\nlevel=2\n")


@pytest.mark.parametrize(
    "table",
    [
        'env = { PGPASSWORD = "X", TOKEN_PROD = "X", STEAM_KEY = "X", PIN_PASS = 123456 }',
        'files = { "token.txt" = "X" }',
        "# the password was X",
        'cwd = "." # ftp://me:X@example.com',
        'env.PASSWORD = """\\u0073wordfish"""',
    ],
)
def test_secret_in_any_toml_spelling_is_redacted(table):
    redacted = redact_profile(f"[launch]\n{table.replace('X', SECRET)}\nsize = [8, 8]\n")
    assert "wordfish" not in redacted and "123456" not in redacted
    assert tomllib.loads(redacted)["launch"]["size"] == [8, 8]


@pytest.mark.parametrize(
    "arguments",
    [
        {"rewards": {"pickup_key": "mod:f", "secret": "mod:f"}},
        {"readings": {"token": {"pattern": r"token=(\d+)"}, "key": "mod:f"}},
        {"keys": {"pass": "space"}, "jump_key": "space", "key": "KEYCODE_NUMPAD_1"},
        {"max_tokens": 4096, "tokenizer": "bytes", "token": None, "token_file": "a/b"},
        {"items": ["token", "stone"], "description": "Enter the password and tap OK"},
        {"command": ["game", "--no-password", "map01", "-secret-level", "thirty"]},
        {"command": ["sh", "-c", "game -password $PASSWORD http://localhost:80/a@b"]},
        {"files": {"a.cfg": 'key_fire 29\nuse_key = "enter"\nsave_password=1\npassword=\nx=2'}},
    ],
)
def test_other_values_are_unchanged(arguments):
    assert redact_arguments(arguments) == arguments


@pytest.mark.parametrize("name", list_builtin_profiles())
def test_builtin_profiles_have_no_secrets(name):
    assert not find_secrets(tomllib.loads(list_builtin_profiles()[name].read_text()))


def test_redaction_keeps_the_order_of_actions():
    text = 'launch.env.TOKEN = "abcdef"\n[actions]\na = []\nb = { tap = "x" }\nc = []'
    assert list(tomllib.loads(redact_profile(text))["actions"]) == ["a", "b", "c"]


TOML_VALUES = st.recursive(
    st.text() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.datetimes(),
    lambda values: st.lists(values) | st.dictionaries(st.text(), values),
    max_leaves=8,
)


@given(st.dictionaries(st.text(), TOML_VALUES, max_size=3))
def test_format_toml_round_trips(document):
    assert tomllib.loads(format_toml(document)) == document


def test_value_is_masked_in_quoted_output():
    secret = "it's\\secret"
    for output in (secret, repr(secret), repr(f'"{secret}"')):
        assert "secret" not in mask_values(output, [secret])


def test_audit_log_contains_no_credentials():
    log = AuditLog()
    log.write("attach", target=f"tcp://me:{SECRET}@localhost", key="back")
    log.close()
    line = json.loads(log.path.read_text())
    assert (line["target"], line["key"]) == ("tcp://me:[redacted]@localhost", "back")
