"""A planner without a model, for demos: it matches the task's tokens against the goal types."""

import re
from collections import deque
from typing import Any

from playgym.agents.llm.planner import CarryOn, Finish, Plan, PlannerInput
from playgym.errors import UsageError
from playgym.policies.goals import Command, Goal, build_goal

_NUMBER_PATTERN = re.compile(r"-?\d+(\.\d+)?")
_NUMBER_FIELDS = ("count", "seconds")


def _parse_fields(tokens: list[str], goal_type: type[Goal]) -> dict[str, Any]:
    fields = dict(token.split("=", 1) for token in tokens if "=" in token)
    numbers = deque(token for token in tokens if _NUMBER_PATTERN.fullmatch(token))
    bare_tokens = [
        token for token in tokens if "=" not in token and not _NUMBER_PATTERN.fullmatch(token)
    ]
    schema = goal_type.get_parameter_schema()
    for name, field in schema["properties"].items():
        required = name in schema.get("required", ())
        if name in fields:
            continue
        if "enum" in field:
            if choice := next(
                (token for token in bare_tokens if token.lower() in field["enum"]), None
            ):
                fields[name] = choice.lower()
        elif field.get("type") in ("integer", "number"):
            if numbers and (required or name in _NUMBER_FIELDS):
                fields[name] = numbers.popleft()
        elif required and bare_tokens:
            fields[name] = bare_tokens.pop()
    return fields


def _parse_clause(clause: str, goal_types: list[type[Goal]]) -> Goal:
    tokens = clause.split()
    for goal_type in goal_types:
        verb = goal_type.get_name().split("_")[0]
        if verb in (lowercase_tokens := [token.lower() for token in tokens]):
            fields = _parse_fields(tokens[lowercase_tokens.index(verb) + 1 :], goal_type)
            return build_goal(goal_type.get_name(), fields, goal_types)
    if goal_types[0].get_parameter_schema().get("required"):
        names = ", ".join(goal_type.get_name() for goal_type in goal_types)
        raise UsageError(
            "The rule planner requires a goal name in each clause of task",
            hint=f"Use one of {names}.",
        )
    return build_goal(goal_types[0].get_name(), _parse_fields(tokens, goal_types[0]), goal_types)


class RulePlanner:
    """Runs the clauses of "A, then B" in order. A final timed goal without arguments repeats."""

    def __init__(self) -> None:
        self._goals: deque[Goal] | None = None
        self._last_goal: Goal | None = None

    def plan(self, situation: PlannerInput) -> Plan:
        """Return the next goal."""
        if self._goals is None:
            goal_types = [
                goal_type for goal_type in situation.choices if issubclass(goal_type, Goal)
            ]
            clauses = re.split(r"[,;]?\s+then\s+|;", situation.task.strip(". "), flags=re.I)
            self._goals = deque(_parse_clause(clause, goal_types) for clause in clauses)
        return Plan(self._select_command(situation, self._goals))

    def _select_command(self, planner_input: PlannerInput, goals: deque[Goal]) -> Command:
        if planner_input.state.get("running"):
            return CarryOn()
        last_goal, result = self._last_goal, planner_input.state.get("last_goal", "")
        if last_goal and not result.startswith(f"{last_goal}: completed"):
            return Finish(success=False, summary=result[:1000])
        if goals:
            self._last_goal = goals.popleft()
            return self._last_goal
        if (
            last_goal
            and "seconds" in type(last_goal).model_fields
            and not last_goal.model_fields_set
        ):
            return last_goal
        return Finish(success=True, summary="Every part of the task was done.")
