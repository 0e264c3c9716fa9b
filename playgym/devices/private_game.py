"""A game that runs on a private X display, with a private home directory."""

import hashlib
import logging
import math
import platform
import subprocess
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from Xlib import X

from playgym.devices.inputs import InputController
from playgym.devices.launch_config import LaunchConfig
from playgym.devices.lockstep.launch import launch_in_lockstep
from playgym.devices.lockstep.scheduler import Scheduler
from playgym.devices.lockstep.snapshots.errors import SnapshotError
from playgym.devices.lockstep.snapshots.game import GameSnapshotter, GameState
from playgym.devices.lockstep.syscalls import get_architecture
from playgym.devices.lockstep.thread_monitor import ThreadMonitor
from playgym.devices.processes.cleanup import create_cleanup_stack
from playgym.devices.processes.executables import find_program
from playgym.devices.processes.supervised import SupervisedProcess
from playgym.devices.rate_limiter import RateLimiter
from playgym.devices.target import Controls, Snapshot
from playgym.devices.x11.damage import DamageMonitor
from playgym.devices.x11.inputs import XTestSender
from playgym.devices.x11.window_manager import WindowManager
from playgym.devices.x11.xvfb import DISPLAY_ERRORS, Xvfb
from playgym.diagnosis import Check
from playgym.errors import OutputError, PlaygymError, ProfileError, TargetLostError
from playgym.redaction import find_secrets, mask_values
from playgym.vision.frame import Frame

_MIN_DISPLAY_TIMEOUT_S = 8.0  # Xvfb starts slowly on a loaded machine
_log = logging.getLogger(__name__)


def _run_check(name: str, probe: Callable[[], object]) -> Check:
    try:
        return Check(name, "ready", str(probe()))
    except PlaygymError as error:
        return Check.from_error(name, error)


def _check_architecture() -> str:
    get_architecture()
    return platform.machine()


def check_host_requirements(*, lockstep: bool) -> list[Check]:
    """Check the programs and architecture that a private display needs."""
    display = _run_check("private display", lambda: find_program("Xvfb", ["xvfb"]))
    return [display, _run_check("lockstep", _check_architecture)] if lockstep else [display]


class _Session:
    """One launch of the game, with its display."""

    def __init__(
        self, config: LaunchConfig, seed: int, cleanup: ExitStack, *, lockstep: bool
    ) -> None:
        self.server = Xvfb(config.size, cleanup, max(config.timeout_s, _MIN_DISPLAY_TIMEOUT_S))
        self.display = self.server.connect()
        # Auto-repeat runs in real time. Errors from moving a destroyed window are ignored.
        self.display.change_keyboard_control(auto_repeat_mode=X.AutoRepeatModeOff)
        self.display.set_error_handler(lambda *_: None)
        self.inputs = InputController(XTestSender(self.display))
        self.window_manager = WindowManager(self.display)
        self.display.sync()
        self.home = self.server.authority_path.with_name("home")
        command, env, cwd = config.prepare_launch(self.home, seed)
        self.program = Path(command[0])
        env |= {"DISPLAY": self.server.name, "XAUTHORITY": str(self.server.authority_path)}
        self.scheduler: Scheduler | None = None
        if lockstep:
            self.process, self.scheduler = launch_in_lockstep(
                command,
                env=env,
                cwd=cwd,
                seed=seed,
                config=config,
                server=self.server.process,
                damage=DamageMonitor(self.server.connect(), self.window_manager),
                cleanup=cleanup,
            )
            self.snapshotter = GameSnapshotter(self.scheduler, self.server, self.home)
            cleanup.callback(self.snapshotter.close)
        else:
            self.process = SupervisedProcess(command, env=env, cwd=cwd)
            cleanup.callback(self.process.stop)
            self.threads = ThreadMonitor(self.process.subreaper_pid)
            cleanup.callback(self.threads.close)


@dataclass(frozen=True, slots=True)
class _SessionSnapshot:
    """A `Snapshot` that is valid until the game is closed or launched again."""

    game: "weakref.ref[PrivateGame]"
    session: weakref.ref[_Session]
    state: GameState
    held: tuple[str, ...]
    window_size: tuple[int, int] | None
    request_serial: int

    @property
    def size_bytes(self) -> int:
        return self.state.size_bytes

    def restore(self) -> bool:
        game = self.game()
        return game is not None and game._restore_snapshot(self)


class PrivateGame:
    """The `Target` for a launched game, in lockstep or in real time.

    Attributes:
        snapshot_failure: Why the latest snapshot could not be taken or restored, or "".
    """

    gate = ""  # a private display needs no consent

    def __init__(self, config: LaunchConfig, *, lockstep: bool) -> None:
        self._config = config
        self._lockstep = lockstep
        self._rate_limiter = RateLimiter(config.fps)
        self._cleanup = create_cleanup_stack(self)
        self._session: _Session | None = None
        self._is_aligned = False
        self.snapshot_failure = ""

    @property
    def home(self) -> Path | None:
        """The running game's home directory, which is deleted when the game is closed."""
        return self._session.home if self._session else None

    @property
    def held(self) -> tuple[str, ...]:
        """The keys and buttons that are down."""
        return self._session.inputs.held if self._session else ()

    def launch(self, seed: int) -> int:
        """Start a new game process. Return the number of frames until its window appeared."""
        self.close()
        try:
            session = _Session(self._config, seed, self._cleanup, lockstep=self._lockstep)
        except DISPLAY_ERRORS as error:
            raise TargetLostError(f"The display exited as it started ({error})") from None
        except OSError as error:
            raise OutputError(
                f"Cannot set up the game's display and home directory: {error}",
                hint="Free disk space, or set TMPDIR to another directory.",
            ) from None
        self._session = session
        self._is_aligned = False
        self._rate_limiter.reset()
        for frames in range(math.ceil(self._config.timeout_s * self._config.fps)):
            self.advance_frames(1)
            if session.window_manager.size:
                return frames + 1 if self._lockstep else 0  # real loading time is not game time
        output = self._get_game_output(session)
        raise TargetLostError(
            f"The game opened no window in {self._config.timeout_s:g} s ({output})"
        )

    def _get_game_output(self, session: _Session) -> str:
        """Stop the game, and return its exit status and last output with secrets masked."""
        return mask_values(
            session.process.stop_and_describe_exit(), find_secrets(asdict(self._config))
        )

    @contextmanager
    def _use_session(self) -> Iterator[_Session]:
        """Yield the session, and convert any loss of the game or display to `TargetLostError`."""
        if (session := self._session) is None:
            raise TargetLostError("The game is not running")
        try:
            yield session
        except DISPLAY_ERRORS:
            if session.server.has_timed_out:
                raise TargetLostError("The display stopped answering") from None
            output = session.server.process.stop_and_describe_exit()
            raise TargetLostError(f"The display exited ({output})") from None
        except TargetLostError as error:
            raise TargetLostError(f"{error} ({self._get_game_output(session)})") from None

    def prepare_episode(self) -> None:
        """Check the window and the clock, and count frames from the next step."""
        with self._use_session() as session:
            window, screen = session.window_manager.size or self._config.size, self._config.size
            if window[0] > screen[0] or window[1] > screen[1]:
                raise ProfileError(
                    f"launch.size: the game's window is {list(window)}, larger than {list(screen)}",
                    hint="Set launch.size to that, or make the game open a smaller window.",
                )
            if session.scheduler and not self._is_aligned:
                session.scheduler.align_frames()
                self._is_aligned = True
            if not session.scheduler:
                session.threads.refresh_threads()
        self._rate_limiter.reset()

    def send(self, controls: Controls) -> None:
        """Deliver input."""
        with self._use_session() as session:
            if not session.inputs.send(controls):
                return
            if session.scheduler:
                session.display.get_input_focus()  # a round trip, so input precedes the wake-up
                session.scheduler.notify_input_sent()
            else:
                session.display.flush()

    def advance_frames(self, frame_count: int) -> int:
        """Run `frame_count` frames. Return the number of frames that a late caller missed."""
        with self._use_session() as session:
            if session.scheduler:
                session.scheduler.advance_frames(frame_count)
                session.window_manager.process_events()
                return 0
            session.window_manager.process_events()
            missed_frames = self._rate_limiter.wait_frames(frame_count)
            if not session.process.is_running():
                raise TargetLostError("The game exited")
            if session.threads.has_stopped_process():
                raise TargetLostError("The game is suspended")
            return missed_frames

    @contextmanager
    def capture_frame(self) -> Iterator[Frame]:
        """Yield the screen, which does not change inside the block."""
        with self._use_session() as session:
            if session.scheduler:
                yield Frame(session.server.screen)
                return
            # A grabbed server processes no other client's requests, which prevents tearing.
            session.display.grab_server()
            try:
                session.display.get_input_focus()  # the cheapest round trip
                yield Frame(session.server.screen)
            finally:
                session.display.ungrab_server()
                session.display.flush()

    def take_snapshot(self) -> Snapshot | None:
        """Return a snapshot of a lockstep game, or None if it has state that cannot be saved."""
        with self._use_session() as session:
            if not session.scheduler:
                return None
            session.display.get_input_focus()  # no request or event may be in flight
            session.window_manager.process_events()
            try:
                state = session.snapshotter.save_game()
            except (SnapshotError, OSError) as error:
                self._report_snapshot_failure(error)
                return None
            return _SessionSnapshot(
                weakref.ref(self),
                weakref.ref(session),
                state,
                session.inputs.held,
                session.window_manager.size,
                session.display.display.request_serial,
            )

    def _restore_snapshot(self, snapshot: _SessionSnapshot) -> bool:
        if self._session is None or snapshot.session() is not self._session:
            return False
        try:
            with self._use_session() as session:
                session.display.get_input_focus()
                session.window_manager.process_events()
                session.snapshotter.restore_game(snapshot.state)
        except (SnapshotError, OSError, TargetLostError) as error:
            self._report_snapshot_failure(error)
            self.close()
            return False
        session.inputs.assume_held(snapshot.held)
        session.window_manager.size = snapshot.window_size
        session.display.display.request_serial = snapshot.request_serial
        return True

    def _report_snapshot_failure(self, error: Exception) -> None:
        self.snapshot_failure = str(error)
        _log.info("The game's snapshot is unusable: %s", error)

    def get_version(self) -> str:
        """Return the versions of the game's Debian packages, and the hash of its program."""
        versions = ""
        if self._config.packages:
            query = ["dpkg-query", "-Wf", "${Package} ${Version}, ", "--", *self._config.packages]
            with suppress(FileNotFoundError):
                versions = subprocess.run(query, capture_output=True, text=True).stdout
        with self._use_session() as session, session.program.open("rb") as program:
            return f"{versions}sha256:{hashlib.file_digest(program, 'sha256').hexdigest()[:16]}"

    def finish_step(self) -> None:
        """In real time, keep steps evenly spaced."""
        if not self._lockstep:
            self._rate_limiter.wait_for_step_end()

    def measure_size_and_fps(self) -> tuple[tuple[int, int] | None, float | None]:
        """Return the window size and, in lockstep, the draw rate. This changes the frame length."""
        with self._use_session() as session:
            fps = session.scheduler.measure_fps() if session.scheduler else None
            return session.window_manager.size, fps

    def diagnose(self) -> list[Check]:
        """Check that the game and its dependencies are installed, without starting them."""
        with tempfile.TemporaryDirectory() as directory:
            game = _run_check(
                "game", lambda: self._config.prepare_launch(Path(directory, "home"), 0)[0][0]
            )
        return [game, *check_host_requirements(lockstep=self._lockstep)]

    def close(self) -> None:
        """End the game and its display."""
        self._session = None
        self._cleanup.close()
