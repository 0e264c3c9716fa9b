"""Drive Arena from its ground-truth state to the situations that tests need."""

from playgym.envs.arena.game import FPS, Arena, ArenaState

FRAMES_PER_STEP = 4
MAX_FRAMES = 120 * FPS


def choose_keys(state: ArenaState) -> set[str]:
    """Scripted policy that uses only on-screen state and never dodges."""
    is_press_step = state.frame // FRAMES_PER_STEP % 2 == 0
    if state.execute_prompt:
        return {"l"} if is_press_step else set()
    if state.interaction_prompt == "door":
        return {"enter"} if is_press_step else set()
    offsets = [e.position[0] - state.player[0] for e in state.enemies if 0 < e.position[0] < 1]
    if not offsets:
        return set() if state.barrier else {"d"}
    offset = min(offsets, key=abs)
    if abs(offset) > 0.12 or (offset > 0) != (state.facing == "right"):
        return {"d" if offset > 0 else "a"}
    return {"j"} if is_press_step else set()


def choose_keys_without_execute(state: ArenaState) -> set[str]:
    return choose_keys(state) - {"l"}


def iter_frames(arena, policy=choose_keys):
    """Yield `arena` after each frame, until it leaves the play screen or reaches `MAX_FRAMES`."""
    while arena.screen == "play" and arena.frame < MAX_FRAMES:
        keys = policy(arena.state())
        for _ in range(FRAMES_PER_STEP):
            arena.tick(keys)
            yield arena


def play_until(condition, policy=choose_keys, arena=None) -> Arena:
    return next(game for game in iter_frames(arena or Arena(3), policy) if condition(game.state()))


def hold_keys(arena, keys, frame_count=1) -> ArenaState:
    for _ in range(frame_count):
        arena.tick(set(keys))
    return arena.state()


def tap_key(arena, key) -> ArenaState:
    hold_keys(arena, [key])
    return hold_keys(arena, [])


def play_to_station() -> Arena:
    arena = next(
        game for game in iter_frames(Arena(3)) if game.world.available_interaction == "station"
    )
    hold_keys(arena, ["d"], 20)
    hold_keys(arena, [], 30)
    return arena


def play_to_door() -> Arena:
    return play_until(lambda state: state.interaction_prompt == "door")


def play_to_question() -> Arena:
    arena = play_until(lambda state: state.kills and not state.barrier)
    return play_until(lambda state: state.question, lambda _: {"a"}, arena)


def play_until_dead() -> Arena:
    arena = play_until(lambda state: state.boss_hp is not None)
    return play_until(lambda state: state.screen == "dead", lambda _: set(), arena)


def list_combo_moves(notation: str, spacing: int = 4) -> list[str]:
    """Input a combo, where k jumps and `w+j` holds w, and return the resulting move names."""
    presses = []
    for phase in notation.split("|"):
        held, _, tapped = phase.rpartition("+")
        for key in tapped:
            presses += [{*held, "space" if key == "k" else key}] * spacing + [set(held)] * spacing
    arena, names = Arena(0), []
    for keys in presses + [set()] * 2 * FPS:
        arena.tick(keys)
        if arena.world.player.move is not None and arena.world.player.move_age == 0:
            names.append(arena.state().last_move)
    return names
