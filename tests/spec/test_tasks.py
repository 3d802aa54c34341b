"""Which kind of job a document is, and what the kinds share."""

import pytest

from bnode.posterior.storage.manifest import DrawLayout, SeriesManifest
from bnode.spec.job import BaseSpec
from bnode.spec.run_length import resolve_spec
from bnode.spec.section import SpecError
from bnode.tasks.dynamics.task import DynamicsTask
from bnode.tasks.network.task import NetworkTask
from bnode.tasks.registry import stored_spec, task_of
from bnode.tasks.views import Results
from tests.spec.documents import BUILT_IN


@pytest.mark.parametrize(
    ("document", "kind"),
    [
        ({}, NetworkTask),
        ([], NetworkTask),
        ({"task": "network"}, NetworkTask),
        ({"preset": "digits-sgld"}, NetworkTask),
        ({"task": "dynamics"}, DynamicsTask),
        ({"preset": "spiral"}, DynamicsTask),
    ],
)
def test_the_value_of_task_chooses_the_kind_of_job(document, kind):
    assert isinstance(task_of(document), kind)


@pytest.mark.parametrize("name", ["dynamic", None, 3, ["network"], {"a": 1}])
def test_an_unknown_task_is_told_the_known_ones(name):
    with pytest.raises(SpecError, match=r"^task: Unknown task .* from network, dynamics, or"):
        task_of({"task": name})


def test_naming_the_default_task_changes_nothing():
    plain = {"preset": "digits-sgld"}
    named = task_of(plain).resolve(plain | {"task": "network"}, BUILT_IN)
    assert named == task_of(plain).resolve(plain, BUILT_IN)


@pytest.mark.parametrize("preset", ["digits-sgld", "spiral"])
def test_a_stored_spec_reads_and_resolves_to_itself(preset):
    task = task_of({"preset": preset})
    spec = task.resolve({"preset": preset}, BUILT_IN).spec
    stored = spec.model_dump(mode="json")
    assert task_of(spec) is task_of(stored) is task
    assert stored_spec(stored) == task.resolve(stored, BUILT_IN).spec == spec


def test_a_simple_kind_of_job_has_its_run_resolved_for_it():
    class Spec(BaseSpec):
        mean: float = 0.0

    document = {"task": "toy", "sampler": {"type": "sgld"}, "run": {"steps": 400}}
    spec = resolve_spec(Spec, document)
    assert spec.kept_steps == range(202, 401, 2)
    assert resolve_spec(Spec, spec.model_dump(mode="json")) == spec
    with pytest.raises(SpecError, match=r"^maen: Unknown key\. Did you mean 'mean'"):
        resolve_spec(Spec, document | {"maen": 1})
    with pytest.raises(SpecError, match=r"^run\.steps: Say how long"):
        resolve_spec(Spec, document | {"run": {}})


def test_the_shared_part_of_a_manifest_keeps_the_rest():
    manifest = SeriesManifest(chains=2, parameters={"k": (3,)}, series=[], precision="float64")
    layout = DrawLayout.model_validate_json(manifest.model_dump_json())
    assert layout.draw_bytes == 24
    assert SeriesManifest.of(layout) == manifest


def test_a_report_keeps_the_parts_that_only_its_own_kind_has():
    stored = {"format_version": 4, "draws": 5, "scores": {"train": {"best": "a"}}, "own": [1]}
    shown = Results.of(stored).model_dump(exclude_none=True)
    assert shown == {"scores": stored["scores"], "scored_draws": 5, "own": [1]}


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("absent_package:Toy", "could not be imported"),
        ("bnode.tasks.task:Task", "must be a subclass of bnode.tasks.task.Task that implements"),
        ("json:loads", "must be a subclass"),
    ],
)
def test_a_package_that_offers_a_broken_task_is_named(tmp_path, monkeypatch, target, message):
    (record := tmp_path / "toy-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: toy\nVersion: 1\n")
    (record / "entry_points.txt").write_text(f"[bnode.tasks]\ntoy = {target}\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(SpecError, match=f"^task: {target} {message}"):
        task_of({"task": "toy"})
    with pytest.raises(SpecError, match="Did you mean 'toy'"):
        task_of({"task": "tyo"})
