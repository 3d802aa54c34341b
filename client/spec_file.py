"""A job's document, from what was typed: a file or a preset's name, and overrides."""

import contextlib
import json
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from bnode.client.errors import ClientError
from bnode.data.text import detect_encoding
from bnode.spec.document import MAX_DEPTH, MAX_DOCUMENT_BYTES, merge, parse_json
from bnode.spec.presets import PRESETS

# Aliases let a short file stand for an enormous, or an endless, document.
MAX_VALUES = 100_000


class _Constructor(SafeConstructor):
    """Leaves a date, as in `name: 2027-01-05`, as the text that it was."""

    def construct_document(self, node: Node) -> Any:
        _check_size(node)  # First, because merging with `<<` already copies what aliases stand for.
        return super().construct_document(node)


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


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
    """Reads JSON, or else YAML 1.2, in which 1e-3 is a number and `no` is a word."""
    with contextlib.suppress(ValueError, RecursionError):
        return parse_json(text)
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        return json.loads(json.dumps(yaml.load(text)))
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        cause = " ".join(filter(None, (error.context, error.problem)))
        if "\u00a0" in text:  # Web pages and word processors leave these, unseen.
            line = text.count("\n", 0, text.index("\u00a0")) + 1
            cause += f", and line {line} has a no-break space in place of a plain one"
        raise ClientError(
            f"{origin}, line {mark.line + 1}, column {mark.column + 1}: {cause}. Fix it there."
        ) from None
    except RecursionError:
        message = f"{origin} is nested more than {MAX_DEPTH} deep: nest fewer blocks."
        raise ClientError(message) from None
    except (YAMLError, ValueError, TypeError, LookupError, AssertionError) as error:
        cause = " ".join(str(error).split())
        raise ClientError(f"{origin} is not a spec in plain YAML or JSON: {cause}.") from None


def _check_size(root: Node) -> None:
    pending, values, characters = [root], 1, 0
    while pending:
        if isinstance(node := pending.pop(), ScalarNode):
            characters += len(node.value)
        else:
            values += len(node.value)
            pending += chain(*node.value) if isinstance(node, MappingNode) else node.value
        if values > MAX_VALUES or characters > MAX_DOCUMENT_BYTES:
            raise ValueError(
                f"it stands for more than {MAX_VALUES} values or {MAX_DOCUMENT_BYTES} characters. "
                "Use fewer aliases, and none inside its own anchor"
            )
