"""Job documents for the tests of the spec."""

from copy import deepcopy
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from bnode.data.catalog import Catalog
from bnode.spec.network.resolve import resolve
from bnode.spec.section import SpecError

REFERENCE_YAML = """
name: mnist-sgld
data: {dataset: mnist, batch_size: 128, validation: 0.1, scale: auto}
model:
  layers:
    - {type: conv, channels: 16, kernel: 3, padding: 1, activation: relu}
    - {type: max_pool, size: 2}
    - {type: conv, channels: 32, kernel: 3, padding: 1, activation: relu}
    - {type: max_pool, size: 2}
    - {type: conv, channels: 32, kernel: 3, padding: 1, activation: relu}
    - {type: max_pool, size: 2}
    - {type: flatten}
    - &ode
      type: ode
      time_span: [0, 1]
      solver: {method: tsit5, rtol: 1.0e-3, atol: 1.0e-3}
      field:
        - {type: dense, units: 64, activation: relu}
        - {type: dense, units: 64, activation: relu}
        - {type: dense, units: 288, activation: relu}
    - *ode
    - {type: dense, units: 10}
prior: {type: normal, scale: 1.0}
sampler: {type: sgld, step_size: 0.1, temperature: 1.0, chains: 1}
run: {epochs: 5, seed: 1, device: auto}
"""
REFERENCE = YAML(typ="safe").load(REFERENCE_YAML)
BUILT_IN = Catalog(*[Path(__file__).with_name("no-data")] * 2)
REMOVED = object()


def resolved(document):
    return resolve(document, BUILT_IN.describe)


def changed(document, path, value):
    """A copy with `value` at `path`. Nothing else changes, even where YAML shares a node."""
    if not path:
        return deepcopy(value)
    key, *rest = path
    copy = document.copy()
    if value is REMOVED and not rest:
        del copy[key]
    else:
        copy[key] = changed(document[key] if rest else None, rest, value)
    return copy


def only_mistake(document):
    with pytest.raises(SpecError) as caught:
        resolved(document)
    (mistake,) = caught.value.mistakes
    return mistake
