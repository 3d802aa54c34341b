"""The two kinds of job: a network for examples with labels, and a system of ODEs for series."""

from typing import Any

from bnode.spec.dynamics.job import SeriesSpec, is_dynamics
from bnode.spec.dynamics.resolve import ResolvedSeries
from bnode.spec.job import JobSpec
from bnode.spec.network.resolve import Resolved
from bnode.spec.presets import PRESETS

AnySpec = JobSpec | SeriesSpec
AnyResolved = Resolved | ResolvedSeries


def asks_for_dynamics(document: object) -> bool:
    """Of a job as it was sent, which may leave its task to a preset."""
    preset = document.get("preset") if isinstance(document, dict) else None
    return is_dynamics(document) or (isinstance(preset, str) and is_dynamics(PRESETS.get(preset)))


def stored_spec(document: dict[str, Any]) -> AnySpec:
    return (SeriesSpec if is_dynamics(document) else JobSpec).model_validate(document)
