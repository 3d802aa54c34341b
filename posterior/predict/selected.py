"""Some of a job's draws, in its shards or in a download, with all that it takes to use them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from safetensors import safe_open

from bnode.posterior.export.contents import Contents
from bnode.posterior.storage.manifest import DrawLayout, Manifest
from bnode.posterior.storage.shards import Draw, read_draws
from bnode.posterior.storage.stored_draws import StoredDraws
from bnode.spec.network.job import JobSpec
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
class SelectedDraws:
    spec: JobSpec
    manifest: Manifest
    warnings: Sequence[str]
    chains: Sequence[int]
    """Their positions in the source."""
    draws: range
    source: StoredDraws | Path

    @classmethod
    def of_job(
        cls, stored: StoredDraws, spec: dict[str, Any], warnings: Sequence[str], choice: Choice
    ) -> "SelectedDraws":
        chains, draws = choice.among(range(stored.manifest.chains), stored.count)
        stored.check(draws)
        return cls(
            _portable_spec(spec), Manifest.of(stored.manifest), warnings, chains, draws, stored
        )

    @classmethod
    def of_download(cls, path: Path, contents: Contents, choice: Choice) -> "SelectedDraws":
        chains, draws = choose_in_download(path, contents, choice)
        spec = _portable_spec(contents.spec)
        return cls(spec, Manifest.of(contents.manifest), contents.warnings, chains, draws, path)

    def __len__(self) -> int:
        return len(self.chains) * len(self.draws)

    def __iter__(self) -> Iterator[Draw]:
        return read_chosen(self.source, self.manifest, self.chains, self.draws)


def choose_in_download(path: Path, contents: Contents, choice: Choice) -> tuple[list[int], range]:
    if not (contents.chains and contents.steps):
        raise ValueError(f"{path} holds no draws: download it again once some are kept.")
    with safe_open(path, framework="numpy") as file:
        if missing := contents.manifest.parameters.keys() - set(file.keys()):
            raise ValueError(
                f"{path} lacks {', '.join(sorted(missing))}: to predict, download the "
                "posterior without selecting parameters."
            )
    return choice.among(contents.chains, len(contents.steps))


def read_chosen(
    source: StoredDraws | Path, manifest: DrawLayout, chains: Sequence[int], draws: range
) -> Iterator[Draw]:
    """Chain after chain, so that shards and a download of them give the very same sums."""
    if isinstance(source, StoredDraws):
        yield from source.read(draws, chains)
        return
    span = MAPPED_BYTES / max(1, manifest.draw_bytes)
    run = math.ceil(span / draws.step)
    for chain in chains:
        for start in range(0, len(draws), run):
            with safe_open(source, framework="numpy") as file:
                yield from read_draws(file, chain, draws[start : start + run])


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
