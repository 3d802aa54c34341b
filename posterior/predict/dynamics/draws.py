"""Some of a dynamics job's draws, in its shards or in a download."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bnode.posterior.export.contents import Contents
from bnode.posterior.predict.selected import Choice, choose_in_download, read_chosen
from bnode.posterior.storage.manifest import DrawLayout, SeriesManifest
from bnode.posterior.storage.shards import Draw
from bnode.posterior.storage.stored_draws import StoredDraws
from bnode.spec.dynamics.job import SeriesSpec


@dataclass(frozen=True)
class SeriesDraws:
    """Iterates over the selected draws, chain after chain, reading them anew each time."""

    spec: SeriesSpec
    manifest: SeriesManifest
    warnings: Sequence[str]
    source: StoredDraws | Path
    chains: Sequence[int]
    """The positions of the selected chains in the source."""
    draws: range

    @classmethod
    def of_job(
        cls, stored: StoredDraws, spec: dict[str, Any], warnings: Sequence[str], choice: Choice
    ) -> "SeriesDraws":
        chains, draws = choice.among(range(stored.manifest.chains), stored.count)
        stored.check(draws)
        return cls(*_described(spec, stored.manifest), warnings, stored, chains, draws)

    @classmethod
    def of_download(cls, path: Path, contents: Contents, choice: Choice) -> "SeriesDraws":
        chosen = choose_in_download(path, contents, choice)
        return cls(*_described(contents.spec, contents.manifest), contents.warnings, path, *chosen)

    def __len__(self) -> int:
        return len(self.chains) * len(self.draws)

    def __iter__(self) -> Iterator[Draw]:
        return read_chosen(self.source, self.manifest, self.chains, self.draws)


def _described(spec: dict[str, Any], manifest: DrawLayout) -> tuple[SeriesSpec, SeriesManifest]:
    return SeriesSpec.model_validate(spec), SeriesManifest.of(manifest)
