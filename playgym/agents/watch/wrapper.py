"""The wrapper that connects an env to the live page."""

import threading
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from playgym.devices.rate_limiter import RateLimiter
from playgym.devices.target import Controls
from playgym.envs.info import decode_readings
from playgym.envs.protocols import get_end, get_refusal, is_realtime, supports_drive
from playgym.errors import PlaygymError
from playgym.policies.base import Outcome
from playgym.replays.episode import find_image
from playgym.vision.frame import Pixels
from playgym.wrappers.episode_loop import Info, Transition
from playgym.wrappers.wrapper_chain import Env, create_event_callback, release_input

_PAGE_TIMEOUT_S = 1.0
_MAX_EVENTS = 50
_MAX_EVENT_CHARACTERS = 300
_MAX_QUEUED_INPUTS = 256

NormalizedPoint = tuple[float, float]


class Watched(gym.Wrapper[Any, Any, Any, Any]):
    """Serves a web page with the live frames, a stop button and manual control (takeover).

    Stop truncates the episode with `info["end"] == "aborted"`. `step` blocks during a takeover.

    Args:
        env: The env to wrap.
        port: The loopback port; 0 selects a free port.
        paced: Whether a newly opened page throttles a faster game to real time.

    Attributes:
        url: The page's URL, including its access token.
        taken: Whether a takeover is active.
        stopped: Whether the user has pressed stop and has not returned control since.
        step_waits: Whether `step` blocks until a takeover ends. If false, the caller must call
            `process_requests` during a takeover.
    """

    def __init__(self, env: Env, *, port: int = 0, paced: bool = True) -> None:
        from playgym.agents.watch.server import LiveViewServer  # slow to import

        super().__init__(env)
        self._unwrapped_env: Any = env.unwrapped
        self._supports_manual_input = supports_drive(self._unwrapped_env)
        self._record_inner_event = create_event_callback(env)
        self._rate_limiter = RateLimiter(env.metadata.get("render_fps") or 30)
        self._paced, self._is_throttled = paced, False
        self.taken = self.stopped = self._is_manual_control = False
        self.step_waits = True
        self._observation: Any = None
        self._info: Info = {}
        self._step_count, self._score, self._goal, self._reason = 0, 0.0, "", ""
        self._events: deque[str] = deque(maxlen=_MAX_EVENTS)
        self._input_queue: deque[tuple[tuple[str, ...], NormalizedPoint | None]] = deque()
        self._held_keys: tuple[str, ...] = ()
        self._frame: Pixels | None = None
        self._frame_requested, self._is_frame_stale = False, True
        self._frame_ready, self._page_connected = threading.Event(), threading.Event()
        self._last_request_time = -_PAGE_TIMEOUT_S
        self._server: LiveViewServer | None = LiveViewServer(self, port)
        self.url = self._server.url

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, Info]:
        """Start an episode."""
        self._observation, self._info = self.env.reset(seed=seed, options=options)
        self._step_count, self._score, self._is_frame_stale = 0, 0.0, True
        self.process_requests()
        return self._observation, self._info

    def step(self, action: Any) -> Transition:
        """Wait until any takeover ends, then step the env."""
        while (self.taken or self._is_manual_control) and not self.stopped:
            self.process_requests()
            if not self.step_waits:
                break
        if self.stopped:
            release_input(self)
            return self._observation, 0.0, False, True, self._info | {"end": Outcome.ABORTED.value}
        transition = self.env.step(action)
        self._observation, reward, _, _, self._info = transition
        self._step_count, self._score = self._step_count + 1, self._score + float(reward)
        self._is_frame_stale = True
        if self._frame_requested:
            self._publish_frame()
        if self._is_throttled and self._is_page_open:
            self._throttle_to_realtime()
        return transition

    def process_requests(self) -> None:
        """Serve pending page requests without `step`. Blocks for one step during a takeover."""
        taken = self.taken and not self.stopped
        if taken != self._is_manual_control:
            self._is_manual_control, self._held_keys = taken, ()
            release_input(self)
            if taken:
                self._record_inner_event("takeover", reason="the live page")
            self._events.append("a person took over" if taken else "they handed back")
        if taken:
            self._send_manual_input()
            self._throttle_to_realtime()
        if self._frame_requested and self._is_frame_stale:
            self._publish_frame()

    def _send_manual_input(self) -> None:
        point = None
        if not self._is_page_open:  # release all keys when the page disconnects
            self._input_queue.clear()
            self._held_keys = ()
        elif self._input_queue:
            self._held_keys, position = self._input_queue.popleft()
            if position and self._frame is not None:
                height, width = self._frame.shape[:2]
                point = round(position[0] * (width - 1)), round(position[1] * (height - 1))
        try:
            self._unwrapped_env.drive(Controls(self._held_keys, point))
        except PlaygymError as error:
            self.taken = False
            self._events.append(str(error)[:_MAX_EVENT_CHARACTERS])
        self._is_frame_stale = True

    def _throttle_to_realtime(self) -> None:
        if not is_realtime(self._unwrapped_env):
            self._rate_limiter.wait_frames(1)

    def _publish_frame(self) -> None:
        if self._observation is None:
            return
        rendered = self.env.render() if self.render_mode == "rgb_array" else None
        if self.render_mode is None and self.drivable:
            # playgym's envs retain full frames only in this mode.
            self._unwrapped_env.render_mode = "rgb_array"
        self._frame = find_image(self._observation if rendered is None else rendered)
        self._frame_requested = self._is_frame_stale = False
        self._frame_ready.set()

    def note(self, kind: str, /, **data: Any) -> None:
        """Show an event on the page."""
        if kind == "decision":
            self._reason = str(data.get("reason"))
            return
        self._goal = {"goal": str(data.get("goal")), "outcome": ""}.get(kind, self._goal)
        summary = ", ".join(str(value) for value in list(data.values())[:2] if value)
        self._events.append(f"{kind}: {summary}"[:_MAX_EVENT_CHARACTERS])

    def wait_for_page(self) -> None:
        """Block until a page has connected and sent its `paced` setting."""
        self._page_connected.wait()

    def close(self) -> None:
        """Stop the server and close the env."""
        server, self._server = self._server, None
        if server:
            server.close()
        self.env.close()

    # The server's request threads call the members below.

    @property
    def drivable(self) -> bool:
        """Whether the env accepts manual input."""
        return self._supports_manual_input

    @property
    def _is_page_open(self) -> bool:
        return time.monotonic() - self._last_request_time < _PAGE_TIMEOUT_S

    def get_page_state(self) -> Mapping[str, Any]:
        """Return the state that the page displays next to the frame."""
        self._last_request_time, info = time.monotonic(), self._info
        return {
            **{"goal": self._goal, "reason": self._reason, "step": self._step_count},
            **{"score": self._score, "gate": get_refusal(info), "end": get_end(info)},
            **{"readings": decode_readings(info), "events": list(self._events.copy())},
            **{"taken": self.taken, "stopped": self.stopped, "drivable": self.drivable},
            **{"paced": self._paced, "realtime": is_realtime(self._unwrapped_env)},
        }

    def wait_for_frame(self, timeout_s: float) -> Pixels | None:
        """Return the next frame, or the previous frame after `timeout_s`."""
        self._frame_ready.clear()
        self._frame_requested = True
        self._frame_ready.wait(timeout_s)
        return self._frame

    def set_paced(self, enabled: bool) -> None:
        """Enable or disable throttling to real time, which applies while a page is open."""
        self._paced = self._is_throttled = enabled
        self._page_connected.set()

    def set_takeover(self, enabled: bool) -> None:
        """Start a takeover, or return control to the policy."""
        self._input_queue.clear()
        self._last_request_time, self.taken = time.monotonic(), enabled and self.drivable
        self.stopped &= enabled

    def queue_input(self, held_keys: tuple[str, ...], position: NormalizedPoint | None) -> None:
        """Queue keys and pointer position. Each key change lasts a step, so no tap is lost."""
        self._last_request_time = time.monotonic()
        if self.taken:
            try:
                is_pointer_move = self._input_queue[-1][0] == self._input_queue[-2][0] == held_keys
                if is_pointer_move or len(self._input_queue) >= _MAX_QUEUED_INPUTS:
                    self._input_queue.pop()
            except IndexError:  # the env's thread has consumed the entries
                pass
            self._input_queue.append((held_keys, position))
