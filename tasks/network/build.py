"""From a network job's spec to its data, its models and its chains."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from bnode.data.backgrounds import usual_background
from bnode.data.catalog import Catalog
from bnode.data.gaps import fill_gaps
from bnode.data.splits import Splits, load_splits
from bnode.models.network.model import NetworkModel
from bnode.models.network.spec_model import SpecModel
from bnode.posterior.predict.network.drawn_network import MODE
from bnode.posterior.report.baseline import choose_rows
from bnode.posterior.report.inputs import stop_check
from bnode.posterior.storage.manifest import Manifest
from bnode.posterior.storage.shards import Shard
from bnode.spec.network.job import JobSpec, Settings
from bnode.spec.network.out_of_distribution import check_out_of_distribution
from bnode.spec.sampling import Laplace, Mclmc, Nuts, is_linearised
from bnode.tasks.network.report import FINAL
from bnode.training.chains.chains import Chains
from bnode.training.chains.exact.building import exact_chains
from bnode.training.chains.graph import GraphChains
from bnode.training.chains.laplace import LaplaceChains
from bnode.training.checks.environment import choose_engines
from bnode.training.observer import Observer, Setup
from bnode.training.randomness import Stream, stream_seed
from bnode.training.tuning.step_search import with_step_size

CPU = torch.device("cpu")


def load_data(spec: JobSpec, catalog: Catalog) -> Splits:
    """The out-of-distribution examples too, so that a data set that cannot be had costs no run."""
    splits = load_splits(spec.data, catalog, spec.likelihood.target_kind)
    if (reading := check_out_of_distribution(spec.data, splits.info, catalog.describe)) is None:
        return splits
    examples, indices = catalog.load(*reading)
    if isinstance(examples.inputs, np.memmap):
        fill_gaps(examples.inputs, splits.info.input_names or (), splits.scaling.mean)
    rows = indices.get("test", np.arange(len(examples.labels)))
    chosen = examples.take(rows[choose_rows(len(rows), FINAL.outside_examples)])
    return replace(splits, out_of_distribution=chosen)


def first_model(spec: JobSpec, splits: Splits, device: torch.device, chain: int = 0) -> SpecModel:
    seed = stream_seed(spec.run.seed, Stream.INITIAL_WEIGHTS, chain)
    described = splits.info.input_shape, splits.scaling, splits.target_scaling
    return SpecModel(spec, *described, device, seed)


def build(
    spec: JobSpec, splits: Splits, device: torch.device, observer: Observer, shards: Sequence[Shard]
) -> tuple[Setup, Chains]:
    torch.backends.cudnn.deterministic = spec.run.deterministic
    model, sampler = first_model(spec, splits, device), spec.sampler
    engines = choose_engines(model.network)
    spec = with_step_size(spec, model, splits.train, stop_check(observer.should_stop))
    chains = _chains(spec, model, splits, observer)
    if isinstance(sampler, Mclmc | Nuts) and model.program:
        engines = dict.fromkeys(engines, ("unrolled", "whole chains run within one kernel"))
    setup = Setup(
        spec=spec,
        manifest=describe_draws(spec, splits, model, shards),
        environment={"dataset_sha256": splits.info.sha256},
        engine="+".join(sorted({name for name, _ in engines.values()})) or None,
        engine_reason="; ".join(f"{at}: {name}, as {why}" for at, (name, why) in engines.items())
        or None,
    )
    return setup, chains


def _chains(spec: JobSpec, first: SpecModel, splits: Splits, observer: Observer) -> Chains:
    sampler = spec.sampler
    if isinstance(sampler, Mclmc | Nuts):
        count = (isinstance(sampler, Mclmc) and sampler.superchains) or sampler.chains
        starts = [first_model(spec, splits, CPU, number).position for number in range(count)]
        shared = torch.stack([starts[chain % count] for chain in range(sampler.chains)])
        return exact_chains(spec, first, shared, splits.train, observer)
    others = [first_model(spec, splits, first.device, it) for it in range(1, sampler.chains)]
    kind = LaplaceChains if isinstance(sampler, Laplace) else GraphChains
    return kind(spec, [first, *others], splits, observer)


def describe_draws(
    settings: Settings, splits: Splits, model: NetworkModel, shards: Sequence[Shard] = ()
) -> Manifest:
    """Later shards keep the layout of the job's earlier `shards`, which may hold no buffers."""
    bare = Manifest(
        chains=settings.sampler.chains,
        parameters={name: model.shapes[name] for name in model.weights},
        precision="float64" if model.position.dtype == torch.float64 else "float32",
        input_shape=splits.info.input_shape,
        input_range=splits.input_range,
        input_names=splits.info.input_names,
        scaling=splits.scaling,
        classes=splits.info.classes,
        target_scaling=splits.target_scaling,
        background=usual_background(splits.train.inputs),
    )
    if shards and shards[0].has_layout(bare):
        return bare
    buffers = model.buffers.shapes()
    if is_linearised(settings.sampler):
        buffers = buffers | {MODE: tuple(model.position.shape)}
    whole = {"parameters": bare.parameters | buffers, "buffers": tuple(buffers)}
    return bare.model_copy(update=whole)
