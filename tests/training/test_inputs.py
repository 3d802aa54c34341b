"""Where batches come from, and what is done to them on the way."""

import numpy as np
import pytest
import torch

from bnode.data.arrays import Examples
from bnode.spec.dataset import Augmentation
from bnode.training.chains import feeds as feed
from bnode.training.chains.batches import augment
from tests.devices import ON_EACH_DEVICE
from tests.training.jobs import Job, eager_positions, new_chain, small_spec, splits_for


def mapped(examples, path):
    np.save(path, examples.inputs)
    rows = np.arange(len(examples.labels))
    return Examples(np.load(path, mmap_mode="r"), examples.labels).take(rows)


@ON_EACH_DEVICE
@pytest.mark.parametrize("stream", [False, True])
def test_a_mapped_file_gives_the_chain_that_memory_does(tmp_path, device, stream):
    spec = small_spec(data={"stream": stream, "batch_size": 400})
    train = mapped(splits_for(spec.data).train, tmp_path / "inputs.npy")
    in_memory = new_chain(small_spec(data={"batch_size": 400}), device)[0]
    from_file = new_chain(spec, device, train)[0]
    np.testing.assert_array_equal(eager_positions(from_file, 8), eager_positions(in_memory, 8))


def test_data_too_large_for_the_device_is_streamed_a_bounded_way_ahead(monkeypatch):
    spec, cpu = small_spec(), torch.device("cpu")
    train = splits_for(spec.data).train
    plan = new_chain(spec)[0].plan
    assert isinstance(feed.open_feed(plan, train, cpu), feed.ResidentFeed)
    monkeypatch.setattr(feed, "CPU_BYTES", train.inputs.nbytes)
    monkeypatch.setattr(feed, "STREAMED_ROUND_BYTES", 2 * 16 * 784)
    streamed = feed.open_feed(plan, train, cpu)
    for start in (1, 4, 5, 90):
        streamed.begin_round(range(start, start + 3))
        assert list(streamed._ahead) == list(range(start, start + 6))
        expected = train.take(streamed._chosen(start + 2))
        for part, wanted in zip(streamed.batch(torch.tensor([2])), expected, strict=True):
            np.testing.assert_array_equal(part, wanted)


@ON_EACH_DEVICE
def test_each_image_gets_its_own_shift_and_flip_with_all_channels_together(device):
    images = torch.zeros(2000, 2, 7, 9, dtype=torch.uint8, device=device)
    images[:, :, 3, 2] = 200
    moved = augment(
        images, Augmentation(shift=1, flip=True), torch.Generator(device).manual_seed(0)
    )
    assert moved.dtype == torch.uint8
    assert torch.equal(moved[:, 0], moved[:, 1])
    places, counts = moved[:, 0].nonzero()[:, 1:].unique(dim=0, return_counts=True)
    assert places.tolist() == [[row, column] for row in (2, 3, 4) for column in (1, 2, 3, 5, 6, 7)]
    assert counts.sum() == 2000
    assert (counts - 2000 / 18).abs().max() < 4 * (2000 / 18) ** 0.5


def test_a_shift_uncovers_zeros_and_nothing_wraps_around():
    moved = augment(
        torch.ones(200, 1, 4, 4), Augmentation(shift=1), torch.Generator().manual_seed(0)
    )
    assert moved.sum(dim=(1, 2, 3)).unique().tolist() == [9, 12, 16]


def test_augmentation_changes_the_chain_and_scoring_along_the_way_does_not(tmp_path):
    plain = Job(small_spec(), tmp_path / "plain").run()
    scored = Job(small_spec(run={"evaluate_every": 5}), tmp_path / "scored").run()
    shifted = Job(small_spec(data={"augment": {"shift": 2}}), tmp_path / "shifted").run()
    np.testing.assert_array_equal(scored.flat_draws(), plain.flat_draws())
    assert shifted.metrics["loss"][0] != plain.metrics["loss"][0]
    for name in ("validation_loss", "validation_accuracy"):
        assert (np.flatnonzero(np.isfinite(scored.metrics[name])) + 1).tolist() == [5, 10, 12]
