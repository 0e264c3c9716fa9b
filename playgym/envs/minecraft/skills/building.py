"""Bottom-up construction of a blueprint that always leaves the player an exit path."""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import groupby, product

from playgym.devices.minecraft.protocol import OpError
from playgym.envs.minecraft.blueprint_placement import BlueprintPlacement, get_placement_item
from playgym.envs.minecraft.blueprints import Blueprint
from playgym.envs.minecraft.names import UNLOADED, is_replaceable, to_short_name
from playgym.envs.minecraft.player_controller import PlayerController
from playgym.envs.minecraft.skills.digging import break_block
from playgym.envs.minecraft.skills.jobs import JobReport, SkillError, SkillSteps
from playgym.envs.minecraft.skills.navigation import UnreachableError, walk_into_reach
from playgym.envs.minecraft.skills.placing import has_support, walk_and_place
from playgym.envs.minecraft.skills.scaffolding import Scaffold
from playgym.envs.minecraft.voxels import FACE_NORMALS, Cell, shift_cell

_SCAFFOLD_ITEMS = ("minecraft:dirt", "minecraft:oak_planks", "minecraft:cobblestone")


def _format_counts(items: Counter[str]) -> str:
    return ", ".join(f"{count} {to_short_name(item)}" for item, count in items.most_common())


class _NearestCellQueue:
    """A spatial hash of cells in 4x4 buckets, for lookups independent of the build's area."""

    def __init__(self, cells: list[Cell]) -> None:
        self._buckets: dict[tuple[int, int], list[Cell]] = {}
        self.add_cells(cells)

    def add_cells(self, cells: list[Cell]) -> None:
        for cell in cells:
            self._buckets.setdefault((cell[0] >> 2, cell[2] >> 2), []).append(cell)

    def pop_nearest(self, feet: Cell) -> Cell | None:
        buckets, feet_key = self._buckets, (feet[0] >> 2, feet[2] >> 2)
        if not buckets:
            return None
        neighbour_keys = product(
            *(range(coordinate - 2, coordinate + 3) for coordinate in feet_key)
        )
        candidate_keys = buckets.keys() & neighbour_keys or [
            min(buckets, key=partial(math.dist, feet_key))
        ]
        cell = min(
            sorted(cell for key in candidate_keys for cell in buckets[key]),
            key=partial(math.dist, feet),
        )
        buckets[key := (cell[0] >> 2, cell[2] >> 2)].remove(cell)
        if not buckets[key]:
            del buckets[key]
        return cell


class _Builder:
    """Places the `pending` cells of a placement, and records the reason for each failure."""

    def __init__(
        self,
        controller: PlayerController,
        report: JobReport,
        placement: BlueprintPlacement,
        pending: list[Cell],
    ) -> None:
        self._controller = controller
        self._report = report
        self._placement = placement
        self._pending = pending
        self._required_items = placement.count_materials(pending)
        self._scaffold = Scaffold(controller, placement, self._find_spare_item)
        self._unsupported: set[Cell] = set()  # deferred until an adjacent block exists
        self.failure_reasons: dict[Cell, str] = {}

    def run(self) -> SkillSteps[None]:
        try:
            yield from self._build_layers()
            with suppress(SkillError, OpError):
                yield from self._scaffold.remove_pillar()
        finally:  # also report the leftover pillar when the job is cancelled
            if self._scaffold.top:
                self._report.details["left_over"].append(self._scaffold.top)

    def _build_layers(self) -> SkillSteps[None]:
        for _, layer in groupby(self._pending, lambda cell: cell[1]):
            self._scaffold.begin_layer(cells := [*layer])
            yield from self._place_cells(cells)
            for cell in cells:  # such as roofs, whose blocks touch only at their edges
                if cell in self._unsupported and (support := self._find_support_cell(cell)):
                    with suppress(SkillError, OpError):
                        yield from self._place_with_support(support, cell)
        self.failure_reasons |= dict.fromkeys(self._unsupported, "nothing to build against")

    def _place_cells(self, cells: list[Cell]) -> SkillSteps[None]:
        """Place `cells` nearest first, requeueing deferred cells once they have support."""
        queue = _NearestCellQueue(cells)
        while cell := queue.pop_nearest(self._controller.state.feet):
            self._unsupported.discard(cell)
            if not has_support(self._controller.get_terrain(cell[1]), cell):
                self._unsupported.add(cell)
                continue
            try:
                yield from self._place_cell(cell)
            except UnreachableError:
                lacks_scaffolding = self._controller.has_key_control and not self._find_spare_item()
                self.failure_reasons[cell] = (
                    "out of reach" + ", and no spare dirt to climb on" * lacks_scaffolding
                )
            except (SkillError, OpError) as error:
                self.failure_reasons[cell] = str(error)
            else:
                supported_cells = [
                    neighbour
                    for side in FACE_NORMALS
                    if (neighbour := shift_cell(cell, side)) in self._unsupported
                ]
                self._unsupported.difference_update(supported_cells)
                queue.add_cells(supported_cells)

    def _run_with_scaffold(
        self, cell: Cell, action: Callable[..., SkillSteps[None]], *args: str
    ) -> SkillSteps[None]:
        """Run `action` on `cell`, extending the scaffold while the cell is unreachable."""
        while True:
            try:
                yield from action(
                    self._controller,
                    cell,
                    *args,
                    self._scaffold.can_leave,
                    self._scaffold.max_detour,
                )
                return
            except UnreachableError:
                if not (yield from self._scaffold.extend_towards(cell)):
                    raise

    def _clear_cell(self, cell: Cell) -> SkillSteps[None]:
        yield from self._run_with_scaffold(cell, walk_into_reach)
        yield from break_block(self._controller, cell)

    def _place_cell(self, cell: Cell) -> SkillSteps[None]:
        item = get_placement_item(self._placement.blocks[cell]) or ""
        if not self._controller.state.inventory[item]:
            raise SkillError(f"no {to_short_name(item)} left")
        if not is_replaceable(self._controller.get_terrain(cell[1]).get_block(cell)):
            yield from self._clear_cell(cell)
        if not (yield from self._place_oriented(cell, item)):
            yield from self._run_with_scaffold(cell, walk_and_place, item)
            if not self._is_facing_correct(cell, self._controller.state.feet):
                self._report.details["turned"].append(cell)
        self._required_items[item] -= 1
        self._report.done_count += 1
        progress = f"{self._report.done_count} of {len(self._pending)}"
        self._report.message = f"placed {progress} blocks at {self._placement.origin}"

    def _is_facing_correct(self, cell: Cell, feet: Cell) -> bool:
        if not (direction := self._placement.look_directions.get(cell)):
            return True
        dx, dz = cell[0] - feet[0], cell[2] - feet[2]
        return bool(
            dx * direction[0] + dz * direction[1] > abs(dx * direction[1] + dz * direction[0])
        )

    def _place_oriented(self, cell: Cell, item: str) -> SkillSteps[bool]:
        """Place a directional block from the side that orients it. Return whether that worked."""

        def can_stand(feet: Cell) -> bool:
            return self._is_facing_correct(cell, feet) and self._scaffold.can_leave(feet)

        if cell in self._placement.look_directions:
            with suppress(UnreachableError):
                yield from walk_and_place(
                    self._controller, cell, item, can_stand, self._scaffold.max_detour
                )
                return True
        return False

    def _find_support_cell(self, cell: Cell) -> Cell | None:
        terrain = self._controller.get_terrain(cell[1])
        for neighbour in (shift_cell(cell, side) for side in FACE_NORMALS[:5]):
            is_free = neighbour not in self._placement.blocks and is_replaceable(
                terrain.get_block(neighbour)
            )
            if is_free and has_support(terrain, neighbour) and self._find_spare_item():
                return neighbour
        return None

    def _place_with_support(self, support: Cell, cell: Cell) -> SkillSteps[None]:
        left_over = self._report.details["left_over"]
        yield from self._run_with_scaffold(support, walk_and_place, self._find_spare_item() or "")
        left_over.append(support)
        yield from self._place_cells([cell])
        with suppress(SkillError, OpError):
            yield from self._clear_cell(support)
            left_over.remove(support)

    def _find_spare_item(self) -> str | None:
        inventory = self._controller.state.inventory
        spare = (
            inventory if self._controller.state.is_creative else inventory - self._required_items
        )
        return next((item for item in _SCAFFOLD_ITEMS if spare[item]), None)


def _get_skip_reason(block: str, existing_block: str, replace: bool) -> str:
    if get_placement_item(block) is None:
        return "no item places it"
    if existing_block == UNLOADED:
        return "not loaded"
    return (
        ""
        if replace or is_replaceable(existing_block)
        else f"occupied by {to_short_name(existing_block)}"
    )


def build_blueprint(
    controller: PlayerController,
    report: JobReport,
    blueprint: Blueprint,
    origin: Cell | None = None,
    *,
    dry_run: bool = False,
    replace: bool = False,
    partial: bool = False,
) -> SkillSteps[str]:
    """Place the missing blocks of `blueprint`. `report.details["failed"]` lists the failures."""
    placement = BlueprintPlacement(controller, blueprint, origin)
    mismatches = placement.find_mismatches()
    controller.get_terrain(refresh=True)
    reasons = {
        cell: _get_skip_reason(placement.blocks[cell], actual_block, replace)
        for cell, actual_block in mismatches.items()
    }
    pending = [cell for cell in mismatches if not reasons[cell]]
    required, inventory = placement.count_materials(pending), controller.state.inventory
    missing = (Counter(required.keys()) if controller.state.is_creative else required) - inventory

    def record_failures(cells: list[Cell]) -> str:
        failed = [
            {"x": x, "y": y, "z": z, "block": placement.blocks[x, y, z]}
            | {"reason": reasons.get((x, y, z)) or "it did not stay"}
            for x, y, z in cells
        ]
        report.details["failed"] = failed
        return _format_counts(Counter(f"x {block['reason']}" for block in failed))

    report.details |= {
        "origin": placement.origin,
        "needed": dict(required),
        "missing": dict(missing),
    }
    report.details |= {
        "in_place": len(placement.blocks) - len(mismatches),
        "to_place": len(pending),
        "left_over": [],
        "turned": [],
    }
    skip_summary = record_failures([cell for cell in mismatches if reasons[cell]])
    if dry_run:
        materials_summary = f"lacks {_format_counts(missing)}" if missing else "has all materials"
        plan = f"would place {len(pending)} blocks at {placement.origin}; {materials_summary}"
        return f"{plan}; would fail: {skip_summary}" if skip_summary else plan
    if missing and not partial:
        raise SkillError(f"nothing placed: it takes {_format_counts(missing)} more")

    builder = _Builder(controller, report, placement, pending)
    yield from builder.run()
    reasons |= builder.failure_reasons
    summary = f"placed {report.done_count} blocks at {placement.origin}"
    if turned := report.details["turned"]:
        summary += f", of which {len(turned)} may face the wrong way"
    if failures := record_failures(list(placement.find_mismatches())):
        raise SkillError(f"{summary}; failed: {failures}")
    return summary
