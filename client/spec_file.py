"""A job's document, from what was typed: a file or a preset's name, and overrides."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bnode.client.errors import ClientError
from bnode.data.text import detect_encoding
from bnode.spec.document import MAX_DOCUMENT_BYTES, merge
from bnode.spec.presets import PRESETS
from bnode.spec.text import TextError, parse_text


def read_spec(source: str, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Reads a file or names a preset, then applies each override `key.key=value` (YAML)."""
    path = Path(source)
    document: dict[str, Any] = {"preset": source}
    if source not in PRESETS or path.is_file():
        document = _parse(_read_text(path), source)
    if not isinstance(document, dict):
        raise ClientError(f"{source} should hold keys and values, such as `preset: digits-sgld`.")
    for override in overrides:
        keys, equals, text = override.partition("=")
        if not equals:
            raise ClientError(f"--set {override} has no value: write it like --set run.epochs=3.")
        document = with_value(document, keys, _parse(text, f"--set {override}"))
    return document


def parse_grid(settings: Sequence[str]) -> dict[str, list[Any]]:
    """Reads each `key.key=value,value`, whose values are the items of a list in YAML."""
    grid = {}
    for setting in settings:
        keys, _, text = (part.strip() for part in setting.partition("="))
        if not text or keys in grid:
            raise ClientError(f"Give --grid {keys} its values once, like --grid prior.scale=0.3,1.")
        grid[keys] = _parse(f"[{text}]", f"--grid {setting}")
    return grid


def with_value(document: dict[str, Any], keys: str, value: Any) -> dict[str, Any]:
    """The document with a value at `key.key`. A preset's layers are spelt out for that."""
    if keys.startswith("model.layers.") and (preset := PRESETS.get(str(document.get("preset")))):
        document = merge({"model": preset["model"]}, document)
    changed: dict[str, Any] = _set_key(document, keys.strip().split("."), value)
    return changed


def _set_key(node: Any, keys: Sequence[str], value: Any) -> Any:
    """`node` with `value` at the end of `keys`, of which a number picks an item of a list."""
    if not keys:
        return merge(node, value)
    key, *rest = keys
    if not key.removeprefix("-").isdecimal():
        node = node if isinstance(node, dict) else {}
        return node | {key: _set_key(node.get(key), rest, value)}
    if not (isinstance(node, list) and -len(node) <= int(key) < len(node)):
        raise ClientError(
            f"--set names item {key} of a list that has none: `bnode check` numbers the layers."
        )
    items = list(node)
    items[int(key)] = _set_key(node[int(key)], rest, value)
    return items


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_DOCUMENT_BYTES + 1)
    except OSError as error:
        raise ClientError(
            f"Cannot read {path} ({error.strerror}): name a spec file, or one of the presets "
            f"{', '.join(PRESETS)}."
        ) from None
    if len(data) > MAX_DOCUMENT_BYTES:
        raise ClientError(
            f"{path} is over {MAX_DOCUMENT_BYTES} bytes, which no spec is: check its name."
        )
    if (encoding := detect_encoding(data)) is None:
        raise ClientError(f"{path} is not a text file, as a spec is: check its name.")
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ClientError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from None


def _parse(text: str, origin: str) -> Any:
    try:
        return parse_text(text, origin)
    except TextError as error:
        raise ClientError(str(error)) from None
