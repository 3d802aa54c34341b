"""Ready-made jobs, which a document names under `preset` and overrides with its other keys."""

from bnode.spec.document import Document, check_depth, merge
from bnode.spec.dynamics.presets import DYNAMICS_PRESETS, for_other_data
from bnode.spec.network.presets import NETWORK_PRESETS
from bnode.spec.section import Mistake, SpecError

DEFAULT_TASK = "network"
PRESETS: dict[str, Document] = NETWORK_PRESETS | DYNAMICS_PRESETS


def task_name(document: object) -> object:
    """The value of a document's `task` key, or else its preset's, or else `network`."""
    if not isinstance(document, dict):
        return DEFAULT_TASK
    preset = PRESETS.get(name, {}) if isinstance(name := document.get("preset"), str) else {}
    return document.get("task", preset.get("task", DEFAULT_TASK))


def apply_preset(document: object) -> object:
    """The submitted document merged over its preset. Raises a SpecError."""
    check_depth(document)
    if not isinstance(document, dict) or (name := document.get("preset")) is None:
        return document
    if not isinstance(name, str) or name not in PRESETS:
        message = f"Unknown preset {name!r:.60}: choose from {', '.join(PRESETS)}."
        raise SpecError(Mistake("preset", message))
    preset = PRESETS[name]
    match document:
        case {"data": {"dataset": str(dataset)}} if dataset != preset["data"]["dataset"]:
            preset = for_other_data(preset) if name in DYNAMICS_PRESETS else preset
    return merge(preset, document)
