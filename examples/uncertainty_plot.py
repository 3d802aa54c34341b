"""From a table with a gap in it to a plot of how sure the model is, in and beyond the data.

bnode serve &
python examples/uncertainty_plot.py
"""

import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from bnode.client import Client

FIELD = [{"type": "dense", "units": 32, "activation": "tanh"}, {"type": "dense", "units": 8}]
LAYERS = [
    {"type": "augment", "size": 7},
    {"type": "ode", "field": FIELD},
    {"type": "dense", "units": 1},
]


def main(steps: int = 2000, picture: Path = Path("uncertainty.png")) -> None:
    random = np.random.default_rng(0)
    x = np.concatenate([random.uniform(-3, -1, 40), random.uniform(1, 3, 40)])
    table = pd.DataFrame({"x": x, "y": np.sin(x) + random.normal(0, 0.15, len(x))})
    grid = pd.DataFrame({"x": np.linspace(-6, 6, 200)})

    with Client() as client, tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder, "gapped-sine.csv"), index=False)
        spec = {
            "data": {"dataset": client.upload(path)["name"], "batch_size": 80, "validation": 0},
            "model": {"layers": LAYERS},
            "prior": {"scale": 1.5, "fan_in": True},
            "sampler": {"type": "baoa", "step_size": 0.0003, "friction": 0.05},
            "run": {"steps": steps, "burn_in": steps // 2, "thin": steps // 100},
        }
        job = client.wait(client.submit(spec)["id"], progress=True)
        if job["state"] != "succeeded":
            raise SystemExit(job["error"] or "The job was cancelled.")
        prediction = client.predict(job["id"], grid, level=0.95, per_draw=True)

    print(*prediction.warnings, sep="\n")
    figure, axes = plt.subplots(figsize=(8, 4.5), layout="constrained")
    band = prediction.lower[:, 0], prediction.upper[:, 0]
    axes.fill_between(grid.x, *band, alpha=0.2, label="95% predictive interval")
    draws = axes.plot(grid.x, prediction.draw_means[0, ::5, :, 0].T, "C0", lw=0.5, alpha=0.5)
    draws[0].set_label("single draws")
    axes.plot(grid.x, prediction.mean[:, 0], "C0", lw=2, label="mean")
    axes.plot(table.x, table.y, "k.", label="data")
    axes.set(xlabel="x", ylabel="y", title=f"A Bayesian neural ODE, from {prediction.draws} draws")
    axes.legend()
    figure.savefig(picture, dpi=120)
    print(f"Saved {picture}.")


if __name__ == "__main__":
    main()
