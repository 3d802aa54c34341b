"""How far each side's outputs are from those of the exact ODEs, for the same weights and images."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from bnode.posterior.export.contents import read_contents
from bnode.posterior.predict.network.drawn_network import DrawnNetwork
from bnode.posterior.predict.selected import Choice, NetworkDraws
from bnode.spec.network.job import with_solvers

EXACT = {"rtol": 1e-6, "atol": 1e-6}


class Exact:
    """The logits of a download's first draw, in float64 at a thousandth of the tolerance."""

    def __init__(self, posterior: Path, images: NDArray, device: str) -> None:
        draws = NetworkDraws.of_download(posterior, read_contents(posterior), Choice())
        exact_spec = with_solvers(draws.spec, lambda _: EXACT)
        ours, exact = (
            DrawnNetwork.of_job(spec, draws.manifest, torch.device(device)).model
            for spec in (draws.spec, exact_spec)
        )
        for model in ours, exact:
            model.position.copy_(model.flat_weights(next(iter(draws))))
        inputs = torch.tensor(images, device=device)
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            self._logits = exact.module.double()(inputs.double()).cpu().numpy()
            self.our_error = self.error(ours.outputs(inputs).cpu().numpy())

    def error(self, logits: ArrayLike) -> float:
        return float(np.linalg.norm(logits - self._logits) / np.linalg.norm(self._logits))
