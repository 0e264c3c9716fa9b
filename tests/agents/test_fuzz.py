import json
import socket
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from playgym.agents import Runner, make_env
from playgym.agents.llm.planner import Finish
from playgym.agents.llm.response_parsing import ChatResponse
from playgym.agents.mcp.tool_handlers import ToolDispatcher
from playgym.agents.prompt_context import to_compact_json
from playgym.agents.watch import Watched
from playgym.policies import android, icey, minecraft
from playgym.policies.goals import parse_goal
from playgym.wrappers import GoalWrapper
from tests.support.resource_limits import limit_resources

COMMAND_TYPES = [*icey.GOALS, *minecraft.GOALS, *android.GOALS, Finish]
EDGE_CASE_STRINGS = st.sampled_from(
    [
        *(
            "",
            " ",
            "\ud800",
            "\0",
            "看",
            "nan",
            "-1",
            "1e999",
            "9" * 5000,
            "[" * 5000,
            "j" * 50_000,
        ),
        *("jjj", "wait:99999999999", "left", "safe", "stone", "0,5,0", "box 9999x9999x9999 stone"),
        *("home", "Name", '{"Name": "\\ud800"}', '["a"]', "'", "wm size"),
    ]
)
VALUES = st.recursive(
    EDGE_CASE_STRINGS
    | st.text(max_size=9)
    | st.none()
    | st.booleans()
    | st.integers()
    | st.floats(),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(EDGE_CASE_STRINGS, inner, max_size=3)
    ),
    max_leaves=4,
)


@st.composite
def generate_commands(draw, command_types):
    """Draw a valid command name, mostly valid field names, and arbitrary values."""
    command_type = draw(st.sampled_from(command_types))
    fields, values = {}, st.integers(0, 9) | EDGE_CASE_STRINGS | VALUES
    for name, field in command_type.model_fields.items():
        if field.is_required() or draw(st.integers(0, 3)) == 3:
            fields[name] = draw(values)
    if draw(st.integers(0, 9)) == 9:
        fields[draw(EDGE_CASE_STRINGS)] = draw(values)
    return command_type.get_name(), fields


@st.composite
def mutate_bytes(draw, valid):
    data = bytearray(draw(valid))
    for _ in range(draw(st.integers(0, 2))):
        offset = draw(st.integers(0, len(data)))
        replacement = draw(
            st.binary(max_size=4) | EDGE_CASE_STRINGS.map(lambda text: text.encode(errors="ignore"))
        )
        data[offset : offset + draw(st.integers(0, 9))] = replacement
    return bytes(data)


def format_command(command):
    return " ".join([command[0], *(f"{name}='{value}'" for name, value in command[1].items())])


@given(
    generate_commands(COMMAND_TYPES).map(format_command)
    | generate_commands(COMMAND_TYPES).map(lambda command: command[1] | {"goal": command[0]})
    | st.text()
)
@example("sequence items=" + "j" * 10**7)
@example("fill_form fields=" + "[" * 50_000)
@example("""fill_form fields={} check='["\\ud800"]'""")
def test_goal_is_rejected_or_encodable(goal):
    with limit_resources():
        str(parse_goal(goal, COMMAND_TYPES)).encode()


def build_response_body(command, as_tool_call, usage):
    name, fields = command
    message = {"content": json.dumps({"next": {"goal": name, **fields}})}
    if as_tool_call:
        message["tool_calls"] = [{"function": {"name": name, "arguments": json.dumps(fields)}}]
    counts = {"prompt_tokens": usage, "completion_tokens": 10**400}
    return json.dumps({"choices": [{"message": message}], "usage": counts}).encode()


@given(
    mutate_bytes(
        st.builds(build_response_body, generate_commands(COMMAND_TYPES), st.booleans(), VALUES)
    )
    | VALUES.map(lambda message: json.dumps({"choices": [{"message": message}]}).encode())
)
@example(b"[" * 4_000_000)
@example(json.dumps({"choices": [{"message": {"content": '{"a":' * 100_000}}]}).encode())
def test_any_response_parses_to_serializable_command_or_comment(body):
    response = None
    with limit_resources():
        response = ChatResponse(body, COMMAND_TYPES, "JSON")
    assert response.command or response.comment
    to_compact_json([str(response.command), response.comment, response.text]).encode()
    assert all(0 < count <= 10**9 for count in response.usage.values())


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("arena", {}), ("minecraft", {"backend": "practice"}), ("android", {"device": "practice"})],
)
def test_any_tool_call_succeeds_or_raises_playgym_error(name, arguments):
    with GoalWrapper(make_env(name, **arguments), key_frames=0) as env, Runner(env) as runner:
        dispatcher = ToolDispatcher(runner)
        runner.reset(0)

        @given(
            generate_commands(
                [
                    command_type
                    for command_type in dispatcher.command_types
                    if command_type.get_name() != "doctor"
                ]
            )
        )
        def check_tool_call(command):
            tool, fields = command
            with limit_resources():
                dispatcher.call_tool(
                    tool, fields | ({"wait_s": 0.002} if tool in env.goals.kinds else {})
                )
                runner.stop()
            assert env.end != "error", env.info["error"]

        check_tool_call()


REQUESTS = st.builds(
    lambda method, name, body: (
        f"{method} /TOKEN/{name} HTTP/1.1\r\nHost: localhost\r\nOrigin: http://localhost\r\n"
        f"Content-Length: {len(body)}\r\n\r\n{body}"
    ).encode(),
    st.sampled_from(["POST", "GET"]),
    st.sampled_from(["control", "state", "page.js", ""]),
    st.dictionaries(
        st.sampled_from(["held", "point", "take_over", "paced"]),
        st.sampled_from([["a"], ["mouse_left", "pad_a"], [1, 0], True]) | VALUES,
    ).map(json.dumps),
)


def test_no_request_causes_live_view_error(caplog):
    with Watched(make_env("arena")) as env:
        env.reset(seed=0)
        url = urlsplit(env.url)

        @given(mutate_bytes(REQUESTS) | st.binary())
        def check_request(request):
            with (
                limit_resources(),
                socket.create_connection((url.hostname, url.port), 30) as connection,
            ):
                with suppress(ConnectionError, OSError):
                    connection.sendall(request.replace(b"/TOKEN/", url.path.encode()))
                    connection.shutdown(socket.SHUT_WR)
                with suppress(ConnectionError):
                    while connection.recv(1 << 16):
                        pass
                env.process_requests()
            assert not caplog.records

        check_request()
