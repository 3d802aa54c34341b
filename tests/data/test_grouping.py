"""A long table of many series, given to a network's job."""

import numpy as np
import pytest

from bnode.client.commands.datasets import show_datasets
from bnode.data.splits import load_splits
from bnode.service.routes.datasets import DatasetView
from bnode.spec.network.job import JobSpec
from bnode.spec.network.resolve import examine
from bnode.spec.section import SpecError
from tests.data.uploading import Uploaded
from tests.dynamics.jobs import csv

SERIES, TIMES = np.divmod(np.arange(120), 6)
LEVELS = np.random.default_rng(0).normal(size=20).round(3)[SERIES]
"""A constant of each series, by which it is known among the features."""
NAMES = [f"s{number}" for number in SERIES]
VALUES = LEVELS * np.exp(-TIMES / 4)


def resolved(upload, **data):
    layers = [{"type": "dense", "units": 1}]
    data = {"dataset": "mine", "batch_size": 8, **data}
    document = {"data": data, "model": {"layers": layers}, "run": {"epochs": 50}}
    document["sampler"] = {"type": "sgld"}
    return examine(document, upload.catalog.describe)


def series_by_split(upload, spec):
    splits = load_splits(spec.data, upload.catalog)
    parts = {"train": splits.train, **splits.held_out}
    assert spec.data.split_sizes(splits.info) == {k: len(p.labels) for k, p in parts.items()}
    return {name: set(part.inputs[:][:, -1].tolist()) for name, part in parts.items()}


@pytest.mark.parametrize(
    "labels", [{"series": NAMES}, {"run": SERIES}, {"ID": SERIES + 100}, {"tank_id": SERIES * 3}]
)
def test_each_series_is_on_one_side_and_is_no_feature(labels):
    upload = Uploaded(csv(**labels, t=TIMES, level=LEVELS, y=VALUES))
    job = resolved(upload, test=0.25)
    spec, info = job.spec, job.dataset
    assert (spec.data.group, info.input_names) == (*labels, ("t", "level"))
    assert info.splits == {"train": 78, "test": 30, "validation": 12}
    parts = series_by_split(upload, spec).values()
    assert sum(map(len, parts)) == len(set.union(*parts)) == 20


@pytest.mark.parametrize("times", [TIMES, TIMES + SERIES / 100], ids=["shared", "irregular"])
def test_a_column_that_may_be_a_series_or_a_feature_is_asked_about(times):
    upload = Uploaded(csv(tank=NAMES, t=times, level=LEVELS, y=VALUES))
    with pytest.raises(SpecError, match=r"^data.group: Column 'tank' seems to tell series apart"):
        resolved(upload)
    parts = series_by_split(upload, resolved(upload, group="tank").spec)
    assert (len(parts["validation"]), parts["train"] & parts["validation"]) == (2, set())
    for choice in ({"group": False}, {"features": ["tank", "t"]}):
        assert "tank=s0" in resolved(upload, **choice).dataset.input_names


def test_a_category_beside_a_time_stays_a_feature():
    sexes = np.random.default_rng(0).choice(["f", "m"], 120)
    job = resolved(Uploaded(csv(sex=sexes, day=TIMES, y=VALUES)))
    spec, info = job.spec, job.dataset
    assert (spec.data.group, len(info.input_names)) == (False, 3)


def test_a_stored_spec_that_names_no_group_keeps_its_features():
    upload = Uploaded(csv(run=SERIES, t=TIMES, y=VALUES))
    stored = resolved(upload, group=False).spec.model_dump(mode="json")
    del stored["data"]["group"]
    spec = JobSpec.model_validate(stored)
    resumed = examine(spec.model_dump(mode="json"), upload.catalog.describe)
    assert load_splits(spec.data, upload.catalog).info == resumed.dataset
    assert resumed.dataset.input_names == ("run", "t")


def test_a_series_table_with_gaps_is_listed_as_sound(capsys):
    upload = Uploaded(b"t,x,y\n0,1,\n1,,\n2,4,\n")
    show_datasets([DatasetView.of_upload(upload.description).model_dump(mode="json")])
    listed = capsys.readouterr().out
    assert "3 columns" in listed
    assert "problem" not in listed
