"""MILE in its authors' package, sklearn-contrib-bde, with a chain to each core at a time.

    python bde_mile.py PROBLEM.npz DEVICE

It prints JSON. The time runs from after the imports to the scores, and so includes compiling.
"""

import json
import os
import sys
import time
from importlib.metadata import version

os.environ["TQDM_DISABLE"] = "1"
os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={len(os.sched_getaffinity(0))}"

import numpy as np
from bde import BdeRegressor

problem = np.load(sys.argv[1])
chains, adam_steps, warm_up, sampling, thin = problem["steps"].tolist()
started = time.monotonic()
model = BdeRegressor(
    n_members=chains,
    hidden_layers=[16] * 4,
    epochs=adam_steps,
    warmup_steps=warm_up,
    n_samples=sampling,
    n_thinning=thin,
)
model.fit(problem["train_inputs"], problem["train_labels"])
errors = np.asarray(model.predict(problem["test_inputs"])).ravel() - problem["test_labels"]
result = {"rmse": float(np.sqrt(np.square(errors).mean())), "seconds": time.monotonic() - started}
print(json.dumps(result | {"version": version("sklearn-contrib-bde")}))
