"""Some of a job's draws, in its shards or in a download, with all that it takes to use them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from safetensors import safe_open

from bnode.posterior.contents import Contents
from bnode.posterior.header import VALUE_BYTES
from bnode.posterior.manifest import Manifest
from bnode.posterior.shards import Draw, StoredDraws
from bnode.spec.job import JobSpec
from bnode.spec.section import SpecError

# An open file is mapped, and every page that is read counts against the process until it closes.
MAPPED_BYTES = 32 << 20


@dataclass(frozen=True)
class Choice:
    """Draws `start:stop:thin` of some chains, or by default of all."""

    chains: Sequence[int] | None = None
    start: int | None = None
    stop: int | None = None
    thin: int | None = None

    def among(self, chains: Sequence[int], count: int) -> tuple[list[int], range]:
        """The positions in `chains` of those that are chosen, and the draws."""
        if unknown := set(self.chains or ()) - set(chains):
            raise ValueError(f"There is no chain {min(unknown)!r}: choose from {list(chains)}.")
        if self.thin is not None and self.thin < 1:
            raise ValueError(f"thin must be at least 1, not {self.thin}.")
        if not (draws := range(count)[self.start : self.stop : self.thin]):
            raise ValueError(f"This selects no draw: start must be below stop, and below {count}.")
        return [i for i, chain in enumerate(chains) if chain in (self.chains or chains)], draws


@dataclass(frozen=True)
class Ensemble:
    spec: JobSpec
    manifest: Manifest
    warnings: Sequence[str]
    chains: Sequence[int]
    """Their positions in each file."""
    files: Sequence[tuple[Path, range]]
    """With the positions of the draws in each."""

    @classmethod
    def of_job(
        cls, stored: StoredDraws, spec: dict[str, Any], warnings: Sequence[str], choice: Choice
    ) -> "Ensemble":
        chains, draws = choice.among(range(stored.manifest.chains), stored.count)
        held = ((shard, shard.select(draws)) for shard in stored.shards)
        files = [(stored.checked_path(shard), indices) for shard, indices in held if indices]
        return cls(_portable_spec(spec), stored.manifest, warnings, chains, files)

    @classmethod
    def of_download(cls, path: Path, contents: Contents, choice: Choice) -> "Ensemble":
        if not (contents.chains and contents.steps):
            raise ValueError(f"{path} holds no draws: download it again once some are kept.")
        with safe_open(path, framework="numpy") as file:
            if missing := contents.manifest.parameters.keys() - set(file.keys()):
                raise ValueError(
                    f"{path} lacks {', '.join(sorted(missing))}: to predict, download the "
                    "posterior without selecting parameters."
                )
        chains, draws = choice.among(contents.chains, len(contents.steps))
        spec = _portable_spec(contents.spec)
        return cls(spec, contents.manifest, contents.warnings, chains, [(path, draws)])

    def __len__(self) -> int:
        return len(self.chains) * sum(len(indices) for _, indices in self.files)

    def __iter__(self) -> Iterator[Draw]:
        """Chain after chain, so that shards and a download of them give the very same sums."""
        span = MAPPED_BYTES / (VALUE_BYTES * max(1, self.manifest.parameter_count))
        for chain in self.chains:
            for path, indices in self.files:
                run = math.ceil(span / indices.step)
                for start in range(0, len(indices), run):
                    yield from self._read(path, chain, indices[start : start + run])

    def _read(self, path: Path, chain: int, indices: range) -> Iterator[Draw]:
        with safe_open(path, framework="numpy") as file:
            tensors = {name: file.get_slice(name) for name in self.manifest.parameters}
            for index in indices:
                place = slice(chain, chain + 1), slice(index, index + 1)
                yield {name: tensor[place][0, 0] for name, tensor in tensors.items()}


def _portable_spec(document: dict[str, Any]) -> JobSpec:
    try:
        return JobSpec.model_validate(_on_any_engine(document))
    except ValidationError as error:
        raise SpecError.from_validation(error, document) from None


def _on_any_engine(node: Any) -> Any:
    """A job that insisted on the fused engine must still predict on a machine without a GPU."""
    if isinstance(node, dict):
        if node.get("type") == "ode":
            return node | {"solver": node["solver"] | {"engine": "auto"}}
        return {key: _on_any_engine(value) for key, value in node.items()}
    return list(map(_on_any_engine, node)) if isinstance(node, list) else node
