"""A table of jobs: what differs between them, their scores, and which of them predicts best."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from statistics import pstdev
from typing import Any, NamedTuple

from bnode.client.documents import Document, Job, Report

SCORES = (
    "accuracy",
    "balanced_accuracy",
    "auroc",
    "average_precision",
    "rmse",
    "nll",
    "crps",
    "ece",
)
LOO = ("elpd", "se", "p_loo", "observations", "unreliable")
# Keys of a spec that say nothing of the model or its sampling.
LABELS = ("name", "sweep")
SEED = "run.seed"


class Comparison(NamedTuple):
    rows: list[Document]
    """One for each job, with the same keys in each. If they are ranked, the best comes first."""
    settings: list[str]
    """Those keys that are places in the spec, such as `prior.scale`."""
    ranked_by: str | None
    """`elpd` or `validation_nll`."""
    doubt: str
    """Why they are not ranked, if they are not."""


def compare(jobs: Sequence[Job], reports: Sequence[Report]) -> Comparison:
    """Ranks the jobs that have succeeded, if all were scored on the same observations.

    The test split has no say, since a choice that it made could not then be scored on it.
    """
    settings = _settings(jobs)
    done = {it["id"]: it for it in reports if it["state"] == "succeeded" and it["final"]}
    rows = [_row(job, own, done.get(job["id"])) for job, own in zip(jobs, settings, strict=True)]
    ranked_by, doubt = _criterion(list(done.values()))
    if ranked_by:
        sign = -1 if ranked_by == "elpd" else 1
        rows.sort(key=lambda row: math.inf if row.get(ranked_by) is None else sign * row[ranked_by])
    if ranked_by == "elpd":
        best = done[rows[0]["id"]]["loo"] or {}
        for row in (row for row in rows if row["id"] in done):
            pairs = zip((done[row["id"]]["loo"] or {})["pointwise"], best["pointwise"], strict=True)
            gaps = [ours - theirs for ours, theirs in pairs]
            row["difference"] = row["elpd"] - best["elpd"]
            row["difference_se"] = math.sqrt(len(gaps)) * pstdev(gaps)
    keys = dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row)
    return Comparison([keys | row for row in rows], list(settings[0]), ranked_by, doubt)


def _row(job: Job, settings: Document, report: Report | None) -> Document:
    row = {"id": job["id"], "name": job["name"], **settings, "state": job["state"]}
    if report is None:
        return row
    began, ended = (
        datetime.fromisoformat(str(it)) for it in (job["started_at"], job["finished_at"])
    )
    row["verdict"] = report["verdict"]["status"] if report["verdict"] else ""
    row["seconds"] = round((ended - began).total_seconds(), 1)
    for split, scores in (report["scores"] or {}).items():
        row |= {f"{split}_{name}": scores[name] for name in SCORES if name in scores}
    return row | ({key: loo[key] for key in LOO} if (loo := report.get("loo")) else {})


def _criterion(reports: Sequence[Report]) -> tuple[str | None, str]:
    if len(reports) < 2:
        return None, "Fewer than two of the jobs have succeeded, and only such a job has a score."
    marks = {
        "elpd": [(it.get("loo") or {}).get("fingerprint") for it in reports],
        "validation_nll": [
            (it["scores"] or {}).get("validation", {}).get("fingerprint") for it in reports
        ],
    }
    known = {name: found for name, found in marks.items() if all(found)}
    for name, found in known.items():
        if len(set(found)) == 1:
            return name, ""
    for found in known.values():
        other = next(it for it, mark in zip(reports, found, strict=True) if mark != found[0])
        return None, (
            f"Jobs {reports[0]['id']} and {other['id']} were fitted to different observations, or "
            "scored on them, so their scores cannot be compared. Give both the same rows, target, "
            "series, data.validation and data.split_seed."
        )
    return None, (
        "The jobs' reports have neither LOO nor a validation split in common. Hold out some data "
        "with data.validation, or extend a job of an earlier release to get a new report."
    )


def _settings(jobs: Sequence[Job]) -> list[Document]:
    """A sweep's own values and its seeds, or else whatever differs between the specs."""
    sweeps = [job["spec"].get("sweep") or {} for job in jobs]
    if all(sweeps) and len({sweep["name"] for sweep in sweeps}) == 1:
        found = [
            it["values"] | {SEED: job["spec"]["run"]["seed"]}
            for it, job in zip(sweeps, jobs, strict=True)
        ]
        keys = list(dict.fromkeys(key for own in found for key in own))
    else:
        specs = ({key: it for key, it in job["spec"].items() if key not in LABELS} for job in jobs)
        found = [dict(_leaves(spec)) for spec in specs]
        every = dict.fromkeys(key for own in found for key in own)
        keys = [key for key in every if any(own.get(key) != found[0].get(key) for own in found)]
    return [{key: _as_cell(own.get(key)) for key in keys} for own in found]


def _leaves(node: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    is_nested = isinstance(node, list) and any(isinstance(each, Mapping) for each in node)
    if isinstance(node, Mapping) or is_nested:
        for key, value in enumerate(node) if is_nested else node.items():
            yield from _leaves(value, f"{path}.{key}" if path else str(key))
    else:
        yield path, node


def _as_cell(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
