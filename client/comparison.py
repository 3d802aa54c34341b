"""Ranks jobs by how well each predicts observations that it has not seen."""

import math
from collections.abc import Sequence
from statistics import pstdev
from typing import TypedDict

from bnode.client.documents import Document, Report
from bnode.client.errors import ClientError


class Ranking(TypedDict):
    """One job's row in a comparison."""

    id: str
    name: str
    elpd: float
    """The sum of the observations' log densities, each left out in turn. Higher is better."""
    se: float
    p_loo: float
    difference: float
    """Its `elpd` less that of the best job."""
    difference_se: float
    """The standard error of that, from the differences observation by observation."""
    unreliable: int
    """How many observations have too high a Pareto k for their estimate to be trusted."""
    observations: int
    verdict: str


def rank(reports: Sequence[Report]) -> list[Ranking]:
    """The best job comes first. Raises a ClientError unless all are of the same observations."""
    if len({report["id"] for report in reports}) < max(2, len(reports)):
        raise ClientError("Give the ids of two or more different jobs to compare.")
    found = sorted(((_loo(report), report) for report in reports), key=lambda it: -it[0]["elpd"])
    best, winner = found[0]
    for loo, report in found:
        if loo["fingerprint"] != best["fingerprint"]:
            raise ClientError(
                f"Jobs {winner['id']} and {report['id']} were fitted to different observations "
                f"({best['observations']:,} and {loo['observations']:,}), so their scores cannot "
                "be compared. Give both the same rows, columns, series and data.validation."
            )
    return [
        Ranking(
            id=report["id"],
            name=report["name"],
            elpd=loo["elpd"],
            se=loo["se"],
            p_loo=loo["p_loo"],
            difference=loo["elpd"] - best["elpd"],
            difference_se=_standard_error(loo["pointwise"], best["pointwise"]),
            unreliable=loo["unreliable"],
            observations=loo["observations"],
            verdict=report["verdict"]["status"] if report["verdict"] else "",
        )
        for loo, report in found
    ]


def _loo(report: Report) -> Document:
    if loo := report.get("loo"):
        return loo
    if report["state"] != "succeeded":
        raise ClientError(
            f"Job {report['id']} is {report['state']}: only a finished one has a score."
        )
    raise ClientError(
        f"The report of job {report['id']} has no LOO. Only a dynamics job's has, if it has draws "
        "enough and no `correlated` noise. Extend the job to get a new report."
    )


def _standard_error(ours: Sequence[float], theirs: Sequence[float]) -> float:
    return math.sqrt(len(ours)) * pstdev(a - b for a, b in zip(ours, theirs, strict=True))
