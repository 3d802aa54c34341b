import numpy as np
import pytest
import torch

from bnode.training.chains.metrics_buffer import MetricsBuffer
from tests.devices import ON_EACH_DEVICE


@ON_EACH_DEVICE
@pytest.mark.parametrize("chains", [1, 40])
def test_one_unsound_chain_stops_the_count_for_the_rest_of_its_round(device, chains):
    ledger = MetricsBuffer(["step", "chain"], chains, 6, torch.empty(0, device=device).device)
    for _ in range(2):
        ledger.begin_round()
        for step in range(5):
            for chain, verdict in enumerate(ledger.verdicts):
                verdict.metrics.copy_(torch.tensor([step, chain]))
                verdict.sound.fill_((step, chain) != (3, chains - 1))
            ledger.enter_verdicts()
            assert (int(ledger.row), bool(ledger.healthy)) == (min(step + 1, 3), step < 3)
        columns = ledger.read(3)
        np.testing.assert_array_equal([columns["chain"], columns["step"]], np.indices((chains, 3)))
