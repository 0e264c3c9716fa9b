"""Recorded episodes: reading, audits, reports and exports."""

from typing import TYPE_CHECKING

from playgym.lazy_exports import export_lazily
from playgym.replays.episode import Episode, Event, Step
from playgym.replays.recording import Recording, load

if TYPE_CHECKING:
    from playgym.replays.auditing import Audit, Finding, audit
    from playgym.replays.exports import export
    from playgym.replays.minari_export import export_minari
    from playgym.replays.report import write_report
    from playgym.replays.rescoring import Rescoring, rescore

__all__ = [
    "Audit",
    "Episode",
    "Event",
    "Finding",
    "Recording",
    "Rescoring",
    "Step",
    "audit",
    "export",
    "export_minari",
    "load",
    "rescore",
    "write_report",
]

# Imported lazily: these need OpenCV, pydantic or the envs, unlike recording and reading.
_MODULES = {
    **dict.fromkeys(["Audit", "Finding", "audit"], "auditing"),
    **dict.fromkeys(["Rescoring", "rescore"], "rescoring"),
    **{"export": "exports", "export_minari": "minari_export", "write_report": "report"},
}

export_lazily(__name__, _MODULES)
