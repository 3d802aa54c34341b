"""Samples a posterior on a running server, then asks it about real digits and about noise.

bnode serve &
python examples/submit_and_predict.py
"""

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from bnode import posterior
from bnode.client import Client

with Client() as client:
    job = client.wait(client.submit({"preset": "digits-sgld"})["id"])
    if job["state"] != "succeeded":
        raise SystemExit(job["error"] or "The job was cancelled.")
    print("Test scores:", client.report(job["id"])["scores"]["test"])
    path = client.download(job["id"], "digits-posterior.safetensors")

# Inputs are given as the training data was stored: 28 × 28, from 0 to 255.
small = (load_digits().images[:100] * 255 / 16).astype(np.uint8)
digits = np.stack([Image.fromarray(i).resize((28, 28), Image.Resampling.BILINEAR) for i in small])
noise = np.random.default_rng(0).uniform(0, 255, digits.shape)

draws = posterior.load(path)
for name, inputs in {"digits": digits, "noise": noise}.items():
    prediction = draws.predict(inputs)
    print(
        f"{name}: mean entropy {prediction.entropy.mean():.2f} nats, "
        f"of which {prediction.mutual_information.mean():.2f} from the draws disagreeing"
    )
