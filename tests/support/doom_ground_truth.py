"""Ground truth for Freedoom: its demo file, and the HUD decoded from its WAD."""

import random
import struct
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

from tests.support.paths import DATA

WAD = Path("/usr/share/games/doom/freedoom1.wad")
FRAMES_PER_STEP = 4
TURN, QUIT = 1, 2
EXAMPLE_PROFILE = DATA / "minimal.toml"


def write_recording_profile(directory):
    recording = '"-nosound", "-nogui", "-record", "demo"'  # or a message box blocks its exit
    text = EXAMPLE_PROFILE.read_text().replace('"-nosound"', recording)
    path = directory / "recording.toml"
    path.write_text(text.replace('fire = ["ctrl"]', 'quit = ["q"]'))
    return path


def count_mismatched_tics(profile, steps, *, max_pause_s=0.0, seed=0):
    """Turn on random steps. Return the expected tic count, and the demo's mismatch count."""
    rng = random.Random(seed)
    turns = [True, *(rng.random() < 0.5 for _ in range(steps - 2)), True]
    with gym.make("playgym:playgym/Window-v0", profile=profile) as env:
        env.reset(seed=seed)
        for turn in turns:
            env.step(TURN if turn else 0)
            time.sleep(rng.random() ** 4 * max_pause_s)
        # The game writes its demo as it quits, and the env then deletes its home directory.
        demo = env.unwrapped.target.home / "demo.lmp"
        demo.touch()
        with demo.open("rb") as file:
            while not env.step(QUIT)[3]:
                pass
            tics = file.read()[13:-1]
    recorded = np.trim_zeros(np.frombuffer(tics, np.uint8)[2::4] != 0)
    expected = np.repeat(turns, FRAMES_PER_STEP)
    common_length = min(len(recorded), len(expected))
    mismatch_count = int((recorded[:common_length] != expected[:common_length]).sum())
    return len(expected), mismatch_count + abs(len(recorded) - len(expected))


class HudGroundTruth:
    """Decodes a 320x240 frame by exact comparison with the WAD's digits under each palette."""

    RIGHT_EDGES = (("ammo", 44), ("health", 90), ("armour", 221))
    TOP = 171

    def __init__(self):
        wad = WAD.read_bytes()
        lump_count, table_offset = struct.unpack_from("<II", wad, 4)
        entries = struct.iter_unpack("<II8s", wad[table_offset : table_offset + 16 * lump_count])
        lumps = {
            name.rstrip(b"\0").decode(): wad[offset : offset + size]
            for offset, size, name in entries
        }
        self.palettes = np.frombuffer(lumps["PLAYPAL"], np.uint8).reshape(-1, 256, 3).astype(int)
        self.digits = [self._decode_patch(lumps[f"STTNUM{digit}"]) for digit in range(10)]
        self.width = struct.unpack_from("<H", lumps["STTNUM0"])[0]

    def _decode_patch(self, patch):
        width, _, left, top = struct.unpack_from("<HHhh", patch)
        pixels = []
        for x, offset in enumerate(struct.unpack_from(f"<{width}I", patch, 8)):
            while patch[offset] != 255:
                first_row, length = patch[offset : offset + 2]
                for y in range(length):
                    screen_row = int((self.TOP - top + first_row + y + 0.5) * 240 / 200)
                    pixels.append((screen_row, x - left, patch[offset + 3 + y]))
                offset += length + 4
        return np.array(pixels).T

    def read(self, frame):
        """Return the numbers (None for a blank field), and the palette: 0 unless flashing."""
        values, palette = {}, 0
        for name, right in self.RIGHT_EDGES:
            text = ""
            for left in range(right - 3 * self.width, right, self.width):
                for digit, (rows, columns, colours) in enumerate(self.digits):
                    errors = np.abs(self.palettes[:, colours] - frame[rows, left + columns])
                    if (max_errors := errors.max(axis=(1, 2))).min() <= 4:  # 6-bit colour channels
                        text, palette = text + str(digit), int(max_errors.argmin())
            values[name] = float(text) if text else None
        return values, palette
