"""Consent, takeover detection and audit logging for input to a user's own devices."""

from playgym.safety.gate import DRY_RUN, Gate, Interlock
from playgym.safety.refusal_messages import explain

__all__ = ["DRY_RUN", "Gate", "Interlock", "explain"]
