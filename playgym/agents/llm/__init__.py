"""An agent in which a language model selects goals and reflex policies execute them."""

from playgym.agents.llm.agent import AgentResult, Budget, play_with_agent, run_agent
from playgym.agents.llm.chat_planner import ChatPlanner
from playgym.agents.llm.planner import Plan, Planner, PlannerInput
from playgym.agents.llm.rule_planner import RulePlanner

__all__ = [
    "AgentResult",
    "Budget",
    "ChatPlanner",
    "Plan",
    "Planner",
    "PlannerInput",
    "RulePlanner",
    "play_with_agent",
    "run_agent",
]
