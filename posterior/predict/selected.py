"""Some of a job's draws, in its shards or in a download, with all that it takes to use them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

from safetensors import safe_open

from bnode.posterior.export.contents import Contents
from bnode.posterior.storage.manifest import DrawLayout, Manifest, SeriesManifest
from bnode.posterior.storage.shards import Draw, read_draws
from bnode.posterior.storage.stored_draws import StoredDraws
from bnode.spec.document import Document
from bnode.spec.dynamics.dataset import SeriesInfo
from bnode.spec.dynamics.job import SeriesSpec
from bnode.spec.job import SpecT
from bnode.spec.network.job import JobSpec
from bnode.spec.network.module import ModuleSpec
from bnode.spec.section import parse_as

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


Layout = TypeVar("Layout", bound=DrawLayout)


@dataclass(frozen=True)
class SelectedDraws(Generic[SpecT, Layout]):
    """Iterates over draws, chain after chain. Each kind of job has a subclass for its types."""

    spec: SpecT
    manifest: Layout
    warnings: Sequence[str]
    source: StoredDraws | Path
    chains: Sequence[int]
    """The positions of the selected chains in the source."""
    draws: range

    spec_type: ClassVar[Any]
    manifest_type: ClassVar[Any]

    @classmethod
    def of_job(
        cls, stored: StoredDraws, spec: Document, warnings: Sequence[str], choice: Choice
    ) -> Self:
        chains, draws = choice.among(range(stored.manifest.chains), stored.count)
        stored.check(draws)
        manifest = cls.manifest_type.of(stored.manifest)
        return cls(parse_as(cls.spec_type, spec), manifest, warnings, stored, chains, draws)

    @classmethod
    def of_download(cls, path: Path, contents: Contents, choice: Choice) -> Self:
        if not (contents.chains and contents.steps):
            raise ValueError(f"{path} holds no draws: download it again once some are kept.")
        with safe_open(path, framework="numpy") as file:
            if missing := contents.manifest.parameters.keys() - set(file.keys()):
                raise ValueError(
                    f"{path} lacks {', '.join(sorted(missing))}: to predict, download the "
                    "posterior without selecting parameters."
                )
        chosen = choice.among(contents.chains, len(contents.steps))
        manifest = cls.manifest_type.of(contents.manifest)
        return cls(
            parse_as(cls.spec_type, contents.spec), manifest, contents.warnings, path, *chosen
        )

    def __len__(self) -> int:
        return len(self.chains) * len(self.draws)

    def __iter__(self) -> Iterator[Draw]:
        """In one order for shards and for a download of them, so both give the very same sums."""
        if isinstance(self.source, StoredDraws):
            yield from self.source.read(self.draws, self.chains)
            return
        run = math.ceil(MAPPED_BYTES / max(1, self.manifest.draw_bytes) / self.draws.step)
        for chain in self.chains:
            for start in range(0, len(self.draws), run):
                with safe_open(self.source, framework="numpy") as file:
                    yield from read_draws(file, chain, self.draws[start : start + run])


class NetworkDraws(SelectedDraws[JobSpec, Manifest]):
    spec_type, manifest_type = JobSpec, Manifest


class ModuleDraws(SelectedDraws[ModuleSpec, Manifest]):
    spec_type, manifest_type = ModuleSpec, Manifest


class SeriesDraws(SelectedDraws[SeriesSpec, SeriesManifest]):
    spec_type, manifest_type = SeriesSpec, SeriesManifest

    @property
    def series(self) -> list[SeriesInfo]:
        return self.manifest.series
