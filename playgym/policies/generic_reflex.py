"""Game-independent reflexes, configured by a profile's `[reflexes]` table."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from playgym.envs.base import Observation
from playgym.envs.info import decode_readings
from playgym.envs.profile import Profile
from playgym.envs.profile.conditions import Readings, evaluate_conditions
from playgym.envs.profile.fields import to_pixel_box
from playgym.envs.profile.reflexes import AvoidRule, DodgeRule, NavigateRule
from playgym.errors import UsageError
from playgym.policies.base import Decision, NumericReadings, Reflex
from playgym.vision.colour import mask_colour, to_luma
from playgym.vision.frame import Box, Pixels
from playgym.vision.templates import Template
from playgym.vision.tracking import Camera, Point, Track, Tracker, spots

# Displacements, in box widths, that reset the stuck timer: forward and backward.
_MIN_PROGRESS, _MAX_REGRESSION = 0.015, 0.1


class GenericReflex(Reflex):
    """Parries, dodges, avoids and navigates, in that order of priority.

    Attributes:
        player_position: The player's (x, y), in widths of `reflexes.box` from its top left.
        tracked_objects: The tracks in the last frame, by rule name.
    """

    def __init__(self, profile: Profile) -> None:
        if profile.reflexes is None:
            raise UsageError(f"{profile.path} has no [reflexes] table.", hint="Add one.")
        self._rules = rules = profile.reflexes
        self._step_s = profile.step.frames / profile.step.fps
        self._idle_action = rules.idle or next(iter(profile.actions))
        # Convert the table's screen coordinates to observation coordinates.
        screen = profile.size
        observation_box, reflex_box = (
            to_pixel_box(t.box, screen, screen) for t in (profile.observation, rules)
        )
        size = profile.observation.get_image_size(observation_box)
        scale = [size[axis] / observation_box.size[axis] for axis in (0, 1)]
        edges = [
            (edge - observation_box[i % 2]) * scale[i % 2] for i, edge in enumerate(reflex_box)
        ]
        self._box = Box.from_float_edges(
            min(max(edge, 0), size[i % 2]) for i, edge in enumerate(edges)
        )
        if min(self._box.size) < 8:
            raise UsageError(
                f"{profile.path}: reflexes.box is barely in the observation.", hint="Widen it."
            )
        x, y = (
            (
                (rules.player.at[axis] * screen[axis] - observation_box[axis]) * scale[axis]
                - self._box[axis]
            )
            for axis in (0, 1)
        )
        self._default_position = x / self._box.size[0], y / self._box.size[0]
        self._template: Template | None = rules.player.image and rules.player.image.rescale(*scale)
        if self._template and any(np.greater(self._template.size, self._box.size)):
            raise UsageError(
                f"{profile.path}: reflexes.player.image is larger than the box.", hint="Crop it."
            )
        self._reading_names = list(profile.readings)
        super().__init__(profile)

    def reset(self, seed: int | None = None) -> None:
        """Reset the per-episode state."""
        self._camera, self._trackers = Camera(), {"parry": Tracker(), "dodge": Tracker()}
        self.player_position: Point = self._default_position
        self.tracked_objects: dict[str, list[Track]] = {}
        self._info_readings: Readings = dict.fromkeys(self._reading_names)
        self._has_info = False
        self._now_s = self._last_frame_s = self._last_moved_s = self._displacement = 0.0
        self._held_decision: Decision = ("", "")
        self._held_until_s = -math.inf
        self._last_triggered_s: dict[str, float] = {}

    def inform(self, observation: Any, info: Mapping[str, Any]) -> None:
        """Store the game time and all readings, including those not in the observation."""
        self._now_s, self._info_readings = info["game_time_s"], decode_readings(info)
        self._has_info = True

    def __call__(self, observation: Observation) -> Any:
        """Return the action, and advance the estimated game time."""
        action = super().__call__(observation)
        self._now_s += self._step_s  # an estimate, which `inform` overwrites
        return action

    def decide(self, image: Pixels, readings: NumericReadings) -> Decision:
        """Return the action of the first rule that triggers."""
        rules, box = self._rules, self._box
        all_readings = (
            self._info_readings if self._has_info else {**self._info_readings, **readings}
        )
        view = image[box.y0 : box.y1, box.x0 : box.x1]
        self._update_tracking(view)
        if not evaluate_conditions(rules.when, all_readings):
            self._last_moved_s = self._now_s
            return self._idle_action, "reflexes.when does not hold"
        for name, rule in (("parry", rules.parry), ("dodge", rules.dodge)):
            if (
                rule
                and self._can_trigger(name, rule, all_readings)
                and (reason := self._detect_threat(name, rule))
            ):
                return self._start_action(name, rule.action, rule.hold_s, reason)
        if self._now_s < self._held_until_s:
            return self._held_decision
        avoid = rules.avoid
        if (
            avoid
            and self._can_trigger("avoid", avoid, all_readings)
            and (reason := self._detect_hazard(view, avoid))
        ):
            return self._start_action("avoid", avoid.action, avoid.hold_s, reason)
        return (
            self._choose_navigation(rules.navigate, all_readings)
            if rules.navigate
            else (self._idle_action, "no threat")
        )

    def _update_tracking(self, image: Pixels) -> None:
        rules, camera = self._rules, self._camera
        step_s = max(self._now_s - self._last_frame_s, self._step_s)
        self._last_frame_s = self._now_s
        tracking_rules = {"parry": rules.parry, "dodge": rules.dodge}
        masks = {
            name: mask_colour(image, rule.colour, rule.tolerance)
            if rule.colour
            else camera.movers(image)
            for name, rule in tracking_rules.items()
            if rule
        }
        if not rules.dodge or rules.dodge.colour:
            camera.update(image)
        self.tracked_objects = {
            name: self._trackers[name].update(spots(mask, 1), step_s, camera.shift)
            for name, mask in masks.items()
        }
        previous_position = self.player_position
        self.player_position = self._find_player(image) or previous_position
        self._displacement += (
            camera.shift[0] + self.player_position[0] - previous_position[0]
        ) * self._direction_sign
        if not -_MAX_REGRESSION < self._displacement < _MIN_PROGRESS:
            self._last_moved_s, self._displacement = self._now_s, 0.0

    @property
    def _direction_sign(self) -> int:
        return -1 if self._rules.navigate and self._rules.navigate.direction == "left" else 1

    def _find_player(self, image: Pixels) -> Point | None:
        player = self._rules.player
        if self._template:
            score, (x, y) = self._template.find_best_match(image)
            return (x / image.shape[1], y / image.shape[1]) if score >= player.threshold else None
        detections = (
            spots(mask_colour(image, player.colour, player.tolerance), 1) if player.colour else []
        )
        return detections[0][:2] if detections else None

    def _can_trigger(
        self, name: str, rule: DodgeRule | AvoidRule | NavigateRule, readings: Readings
    ) -> bool:
        is_cooldown_over = (
            self._now_s - self._last_triggered_s.get(name, -math.inf) >= rule.cooldown_s
        )
        return is_cooldown_over and evaluate_conditions(rule.when, readings)

    def _start_action(self, name: str, action: str, hold_s: float, reason: str) -> Decision:
        self._last_triggered_s[name] = self._now_s
        self._held_decision = action, f"{name}: {reason}"
        self._held_until_s = self._now_s + hold_s - self._step_s / 2
        return self._held_decision

    def _detect_threat(self, name: str, rule: DodgeRule) -> str:
        """Return a reason if a nearby object is on a collision course, else an empty string."""
        radius = self._rules.player.radius
        parried = self.tracked_objects.get("parry", []) if name == "dodge" else []
        for track in self.tracked_objects[name]:
            dx, dy = self.player_position[0] - track.x, self.player_position[1] - track.y
            distance, speed = math.hypot(dx, dy), math.hypot(track.vx, track.vy)
            if distance > rule.within or speed < rule.min_speed:
                continue
            if rule.colour is None and distance < radius:
                continue  # the player's own motion
            if any(math.hypot(other.x - track.x, other.y - track.y) < radius for other in parried):
                continue
            closing = dx * track.vx + dy * track.vy > 0
            on_course = abs(dx * track.vy - dy * track.vx) <= (radius + track.size / 2) * speed
            if (closing and on_course) or not rule.min_speed:
                side = "left" if dx > 0 else "right"
                return f"{'a bullet' if track.is_bullet else 'something'} comes from the {side}"
        return ""

    def _detect_hazard(self, image: Pixels, rule: AvoidRule) -> str:
        height, width = image.shape[:2]
        (x, y), radius = self.player_position, self._rules.player.radius
        left, right = sorted(
            max(round((x + self._direction_sign * at) * width), 0) for at in rule.ahead
        )
        head, feet, depth = (max(round((y + at * radius) * width), 0) for at in (-1, 1, 2))
        if left >= min(right, width) or head >= height:
            return ""
        lane, ground = image[head : max(depth, head + 1), left:right], image[feet:depth, left:right]
        if rule.colour and mask_colour(lane, rule.colour, rule.tolerance).any():
            return "a hazard lies ahead"
        if rule.gaps and ground.size:
            dark = to_luma(ground).max(axis=0) < rule.gap_below
            return "a gap lies ahead" if dark.sum() >= radius * width / 2 else ""
        return ""

    def _choose_navigation(self, rule: NavigateRule, readings: Readings) -> Decision:
        if rule.interact and self._can_trigger("interact", rule, readings):
            return self._start_action(
                "interact", rule.interact, 0.14, " and ".join(map(str, rule.when))
            )
        since_s = max(self._last_moved_s, self._held_until_s)
        if rule.stuck and self._now_s - since_s >= rule.stuck_after_s:
            return self._start_action(
                "stuck", rule.stuck, rule.hold_s, "neither player nor view moves"
            )
        return rule.action, "navigate: the way is free"
