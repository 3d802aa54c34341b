"""The usual names of splits, inputs and labels, in keys, files and folders."""

import re
from typing import Literal

Role = Literal["inputs", "labels"]

SPLIT_WORDS = {
    "train": ("train", "training", "tr", "trn"),
    "validation": ("validation", "valid", "val", "va", "dev"),
    "test": ("test", "testing", "te", "tst", "t10k"),
}
SPLITS = tuple(SPLIT_WORDS)
ROLE_WORDS: dict[Role, tuple[str, ...]] = {
    "labels": ("y", "ys", "label", "labels", "lbl", "lbls", "target", "targets"),
    "inputs": ("x", "xs", "image", "images", "img", "imgs", "input", "inputs", "features", "data"),
}
SIDE_WORDS = ("names", "mean", "std")
"""As in `target_names`, which is about the labels and is not them."""

_SPLIT = "|".join(word for words in SPLIT_WORDS.values() for word in words)
_ROLE = "|".join(word for words in ROLE_WORDS.values() for word in words)
_GLUED = re.compile(f"({_SPLIT})({_ROLE}|set)|({_ROLE})({_SPLIT})")


def split_named(word: str) -> str | None:
    return next((split for split, usual in SPLIT_WORDS.items() if word.lower() in usual), None)


def split_of(name: str) -> str | None:
    """The split that a key, file or folder is named for, if any."""
    return next(filter(None, map(split_named, _words(name))), None)


def role_of(name: str) -> Role | None:
    """Whether a key names inputs or labels. Its last part decides, and labels win within it."""
    if any(word in SIDE_WORDS for word in _words(name.rpartition("/")[2])):
        return None
    for part in reversed(name.split("/")):
        for role, usual in ROLE_WORDS.items():
            if any(word in usual for word in _words(part)):
                return role
    return None


def _words(name: str) -> list[str]:
    """The words of a name, last first. `x_train`, `trainX` and `train/x` have the same two."""
    words: list[str] = []
    for word in re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()):
        glued = _GLUED.fullmatch(word)
        words += filter(None, glued.groups()) if glued else [word]
    return words[::-1]
