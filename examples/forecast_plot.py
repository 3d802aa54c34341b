"""A dynamics job's bands over its data: `python examples/forecast_plot.py JOB_ID FILE.png`."""

import sys

import matplotlib.pyplot as plt
import pandas as pd

from bnode.client import Client


def plot(client: Client, job_id: str) -> plt.Figure:
    report = client.report(job_id)
    fit = report["trajectories"][0]
    forecast = client.forecast(job_id, fit["times"], series=fit["series"] or None, level=0.9)
    bands = {name: (forecast.states | forecast.quantities)[name] for name in fit["states"]}
    times, count = as_axis(forecast.times), len(bands)
    figure, rows = plt.subplots(1, count, figsize=(3.6 * count, 3), squeeze=False)
    for axes, (name, state) in zip(rows[0], bands.items(), strict=True):
        if seen := forecast.observations.get(name):
            label, data = "90% of new observations", fit["states"][name]
            axes.fill_between(times, seen.lower, seen.upper, color="0.88", label=label)
            at = as_axis(data["observed_times"])
            axes.plot(at, data["observed_values"], "k.", label="observed", zorder=3)
        axes.fill_between(times, state.lower, state.upper, alpha=0.35, label="90% for the state")
        axes.plot(times, state.median, label="median")
        axes.set_title(name)
        axes.locator_params(axis="y", nbins=5)
        axes.spines[["top", "right"]].set_visible(False)
        if isinstance(times, pd.DatetimeIndex):
            axes.set_xticks(pd.date_range(times[0], times[-1], 4).floor("D"))
    entries = max((axes.get_legend_handles_labels() for axes in rows[0]), key=lambda it: len(it[0]))
    figure.legend(*entries, loc="outside lower center", ncols=4, frameon=False)
    return figure


def as_axis(times: list) -> pd.Index:
    return pd.to_datetime(times, format="ISO8601") if isinstance(times[0], str) else pd.Index(times)


if __name__ == "__main__":
    plt.rcParams |= {"figure.constrained_layout.use": True, "date.autoformatter.day": "%d %b"}
    with Client() as client:
        plot(client, sys.argv[1]).savefig(sys.argv[2], dpi=110)
