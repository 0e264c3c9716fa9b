"""Wrapper of the Minescript API: calls, tick counting and chat."""

import json
import re
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

TICK_S = 0.05
CALL_TIMEOUT_S = 5.0
_PAUSE_DETECTION_S = 0.4

_SNBT_TOKEN = re.compile(r"""\[[BIL];|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[\w.+-]+""", re.DOTALL)


class OpRejectedError(Exception):
    """An op was rejected. `args` is the protocol's error code and a message."""


def parse_snbt(text: str) -> Any:
    """Parse stringified NBT. Numbers remain strings, such as "1b"."""

    def token_to_json(match: re.Match[str]) -> str:
        token = match[0]
        if token[0] == "[":
            return "["
        quoted = token[0] in "\"'"
        return json.dumps(re.sub(r"\\(.)", r"\1", token[1:-1]) if quoted else token)

    return json.loads(_SNBT_TOKEN.sub(token_to_json, text))


class MinescriptClient:
    """Calls run on the render loop, which continues while the game is paused; ticks do not.

    Attributes:
        api: The `minescript` module.
        condition: Held while an op runs; notified on each heartbeat.
        heartbeat: Incremented on every tick, and every `TICK_S` while paused.
        screen: The title of the open screen, if any.
    """

    def __init__(self, api: Any) -> None:
        self.api = api
        self.condition = threading.Condition()
        self.heartbeat = self.tick = 0
        self.paused = False
        self.screen: str | None = None
        self.chat_lines: deque[dict[str, Any]] = deque(maxlen=1000)
        api.register_chat_message_listener(self._handle_chat_message)

    def _handle_chat_message(self, event: dict[str, Any]) -> None:
        seq = self.chat_lines[-1]["seq"] + 1 if self.chat_lines else 1
        self.chat_lines.append({"seq": seq, "text": event["message"]})

    def call_async(self, function: str, *arguments: Any, **options: Any) -> Any:
        """Queue a call and return its future. Calls run in order, up to 15 in a frame."""
        return getattr(self.api, function).as_async(*arguments, **options)

    def call(self, function: str, *arguments: Any, **options: Any) -> Any:
        """Call a Minescript function and wait for its result."""
        return self.call_async(function, *arguments, **options).wait(CALL_TIMEOUT_S)

    def wait_until(self, condition: Callable[[], object], max_heartbeats: int) -> bool:
        """Release the lock and poll `condition` on each heartbeat. Return False on timeout."""
        deadline = self.heartbeat + max_heartbeats
        while not condition():
            if self.heartbeat >= deadline:
                return False
            if not self.condition.wait(2 * CALL_TIMEOUT_S):  # the script is ending
                raise TimeoutError
        return True

    def wait_heartbeats(self, count: int) -> None:
        """Release the lock for `count` heartbeats."""
        self.wait_until(lambda: False, count)

    def run_heartbeat_loop(self, on_heartbeat: Callable[[], None]) -> None:
        """Call `on_heartbeat` on each heartbeat until Minescript ends the script."""
        while True:
            if not self.paused:
                with self.api.tick_loop:  # resolves after the player's movement in the next tick
                    screen_future = self.call_async("screen_name")
                    tick_future = self.call_async("player_health")
            try:
                if tick_future.wait(TICK_S if self.paused else _PAUSE_DETECTION_S) is None:
                    return
                self.paused, self.screen = False, screen_future.wait(0)
            except TimeoutError:
                self.paused = True
            with self.condition:
                self.heartbeat += 1
                self.tick += not self.paused
                with suppress(Exception):  # a timeout or Java error; retried on the next heartbeat
                    on_heartbeat()
                self.condition.notify_all()
