"""`playgym/Arena-v0`."""

from contextlib import AbstractContextManager, nullcontext

from playgym.devices.target import Controls, Snapshot
from playgym.diagnosis import Check
from playgym.envs.arena.game import Arena, ArenaState, Renderer
from playgym.envs.icey.base import TAP_SPACING_S, BrawlerEnv, apply_step_rate
from playgym.envs.object_snapshot import ObjectSnapshot
from playgym.envs.profile import load_profile
from playgym.envs.profile.loading import Functions
from playgym.errors import UsageError
from playgym.vision.frame import Frame

_MIN_SIZE, _MAX_SIZE = (320, 180), (3840, 2160)


class _InProcessTarget:
    """A `Target` that calls the game logic directly and renders only captured frames."""

    gate = ""

    def __init__(self, size: tuple[int, int]) -> None:
        self._size = size
        self._renderer: Renderer | None = None
        self.held: tuple[str, ...] = ()
        self.game = Arena(0)

    def launch(self, seed: int) -> int:
        self.game, self.held = Arena(seed), ()
        return 0

    def prepare_episode(self) -> None:
        pass

    def send(self, controls: Controls) -> None:
        self.held = controls.held

    def advance_frames(self, frame_count: int) -> int:
        keys = frozenset(self.held)
        for _ in range(frame_count):
            self.game.tick(keys)
        return 0

    def capture_frame(self) -> AbstractContextManager[Frame]:
        self._renderer = self._renderer or Renderer(self._size)
        return nullcontext(Frame(self._renderer.draw(self.game), owns_pixels=True))

    def take_snapshot(self) -> Snapshot:
        return ObjectSnapshot([(self, ("game", "held"))])

    def finish_step(self) -> None:
        pass

    def diagnose(self) -> list[Check]:
        return []

    def close(self) -> None:
        self.held = ()


class ArenaEnv(BrawlerEnv):
    """A side-scrolling brawler that runs in this process, read from pixels like a real game.

    ## Action Space
    `Discrete(27)`, as in `playgym/Icey-v0`; `action_names` lists them.

    ## Observation Space
    `"image"`, 160x90 RGB, and `"readings"`, which `reading_names` lists.

    ## Rewards
    Positive for forward progress, hits and boss damage, negative for lost health; +10 for a
    cleared level and -5 for death.

    ## Starting State
    The start of a level generated from the seed. Episodes are deterministic.

    ## Episode End
    `"cleared"` or `"death"`; truncated with `"time_limit"` after 120 s.

    ## Arguments
    - `size`: the width and height at which the game is rendered and read.
    - `step_hz`, `tap_spacing_s`, `pause_between_steps`: as in `playgym/Icey-v0`, but 15 steps
      per second by default.
    - `readings`, `rewards`: functions, by name, that replace or extend the profile's.
    - `render_mode`: `"rgb_array"` for the full frame.

    ## Version History
    - v0: first release.
    """

    def __init__(
        self,
        size: tuple[int, int] = (640, 360),
        *,
        step_hz: float = 15,
        tap_spacing_s: float = TAP_SPACING_S,
        pause_between_steps: bool = False,
        readings: Functions | None = None,
        rewards: Functions | None = None,
        render_mode: str | None = None,
    ) -> None:
        if len(size) != 2 or not all(_MIN_SIZE[i] <= size[i] <= _MAX_SIZE[i] for i in (0, 1)):
            raise UsageError(f"size must be from {_MIN_SIZE} to {_MAX_SIZE}, got {size!r}.")
        size = (int(size[0]), int(size[1]))
        self._arena_target = _InProcessTarget(size)
        super().__init__(
            apply_step_rate(load_profile("arena", readings=readings, rewards=rewards), step_hz),
            self._arena_target,
            tap_spacing_s=tap_spacing_s,
            pause_between_steps=pause_between_steps,
            frame_size=size,
            realtime=False,
            render_mode=render_mode,
        )
        self._ownership.is_fork_safe = True

    def true_state(self) -> ArenaState:
        """Return the ground-truth game state, for evaluating pixel readers."""
        return self._arena_target.game.state()
