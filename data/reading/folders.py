"""The class and the split of each file, from the folders that it lies in."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from bnode.data.arrays import DataError
from bnode.data.reading.context import Entry, Reading, some
from bnode.data.reading.names import SPLITS, split_named, split_of

Folders = tuple[str, ...]


class Labelled(NamedTuple):
    entry: Entry
    label: str


def label_by_folder(entries: Sequence[Entry], reading: Reading) -> dict[str, list[Labelled]]:
    """By split, with `train` first. Split folders may be above the class folders, or below."""
    by_folders: dict[Folders, list[Entry]] = {}
    for entry in entries:
        by_folders.setdefault(tuple(entry.name.split("/")[:-1]), []).append(entry)
    splits: dict[str, list[Labelled]] = {}
    for split, paths in _by_split(list(by_folders), reading).items():
        rests = list(paths.values())
        # What all share merely wraps the classes, unless the split has one class only.
        shared = _shared_depth(rests) if len(rests) > 1 else max(0, len(rests[0]) - 1)
        if loose := [by_folders[path][0].name for path, rest in paths.items() if not rest[shared:]]:
            if split != "test" or len(paths) > 1:
                raise DataError(
                    f"{loose[0]} is not in one of several class folders: give each class a "
                    "folder, as in cats/1.png and dogs/2.png."
                )
            reading.guess(f"The test images have no class folders, and are left out: {loose[0]}.")
            continue
        if nested := ["/".join(path) for path, rest in paths.items() if rest[shared + 1 :]]:
            reading.guess(f"Folders within a class folder count as that class: {some(nested)}.")
        splits[split] = [
            Labelled(entry, rest[shared])
            for path, rest in paths.items()
            for entry in by_folders[path]
        ]
    trained = {example.label for example in splits["train"]}
    if unseen := {example.label for examples in splits.values() for example in examples} - trained:
        reading.guess(
            f"These are kept as classes, with no training images: {some(sorted(unseen))}."
        )
    return splits


def _by_split(paths: list[Folders], reading: Reading) -> dict[str, dict[Folders, Folders]]:
    """Each split's paths, and what is left of each without the split's folder."""
    top = _shared_depth(paths)
    for depth in (top, top + 1):
        names = {path[depth] if len(path) > depth else "" for path in paths}
        found = {name: split_of(name) for name in sorted(names)}
        if None not in found.values() and "train" in found.values():
            taken = ", ".join(f"{name!r} for {split}" for name, split in found.items())
            reading.guess(f"Folders are taken for splits: {taken}.")
            splits = {
                split: {p: p[top:depth] + p[depth + 1 :] for p in paths if found[p[depth]] == split}
                for split in SPLITS
            }
            return {split: members for split, members in splits.items() if members}
        # A class may be called "train", but hardly beside one that is called "test".
        if len({split_named(name) for name in names} - {None}) > 1:
            raise DataError(
                f"The images lie in {some(sorted(name or '.' for name in names))}: with split "
                "folders, one must be train, and each image must be in train, validation or test."
            )
    return {"train": {path: path[top:] for path in paths}}


def _shared_depth(paths: list[Folders]) -> int:
    levels = zip(*paths, strict=False)
    return len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
