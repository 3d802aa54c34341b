"""What `bnode.sample` refuses, before it takes a step."""

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import bnode
from tests.tasks.modules import blobs

X, Y = blobs(30)


class Pair(nn.Linear):
    def forward(self, inputs):
        return super().forward(inputs), inputs


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.Linear(4, 3).requires_grad_(False), "No parameter of the module requires a gradient"),
        (nn.Linear(4, 3).half(), "must all be float32 or all float64"),
        (nn.LazyLinear(3), "call it on a batch first"),
        (nn.Sequential(nn.Linear(4, 3), nn.Softmax(-1)), "ends in a softmax"),
        (nn.Linear(4, 2), "class number from 0 to 1"),
        (Pair(4, 3), "the module returned tuple"),
        (nn.Linear(5, 3), r"failed on a batch shaped \[8, 4\] of float32"),
    ],
)
def test_a_module_that_cannot_be_sampled_is_told_why(module, message):
    with pytest.raises(ValueError, match=message):
        bnode.sample(module, (X, Y))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((X, Y[1:]), "30 inputs and 29 labels"),
        ((X / 0, Y), "inputs of data hold NaN or infinity"),
        ((X, ["a"] * 30), "labels of data must be an array of numbers"),
        ((X, Y.float()), "for classes, pass the labels as integers"),
        (TensorDataset(X), "must be a pair: an input and its label"),
        (DataLoader(TensorDataset(X, Y)), "the loader's .dataset"),
    ],
)
def test_data_that_cannot_be_used_is_told_why(data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        bnode.sample(nn.Linear(4, 3), data)


def test_labels_that_may_be_classes_or_values_need_a_likelihood():
    with pytest.raises(ValueError, match="may be classes or values"):
        bnode.sample(nn.Linear(4, 1), (X, (Y == 1).to(torch.float32)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": {"chain": 2}}, "Did you mean 'chains'"),
        ({"run": {"priority": 1}}, "for a job on a server"),
        ({"run": {"evaluate_every": 5}}, "pass validation"),
        ({"validation": (X[:, :3], Y)}, r"must be shaped \[4\] too"),
    ],
)
def test_a_mistaken_setting_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        bnode.sample(nn.Linear(4, 3), (X, Y), **options)
