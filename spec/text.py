"""A spec as people write it: JSON, or YAML 1.2, in which 1e-3 is a number and `no` is a word."""

import contextlib
import io
import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.representer import SafeRepresenter

from bnode.spec.document import MAX_DEPTH, MAX_DOCUMENT_BYTES, parse_json

# Aliases let a short text stand for an enormous, or an endless, document.
MAX_VALUES = 100_000
WIDTH = 100
PLAIN = re.compile(r"-?[\w(][\w .+*/^()-]*")


class TextError(ValueError):
    """A text that holds no document. The message begins with where the text came from."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class _Constructor(SafeConstructor):
    """Leaves a date, as in `name: 2027-01-05`, as the text that it was."""

    def construct_document(self, node: Node) -> Any:
        _check_size(node)  # First, because merging with `<<` already copies what aliases stand for.
        return super().construct_document(node)


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


class _Representer(SafeRepresenter):
    """Quotes more texts than the library would, as it cannot read back some that it leaves."""

    def represent_text(self, text: str) -> Any:
        style = None if PLAIN.fullmatch(text) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Representer.add_representer(str, _Representer.represent_text)


def parse_text(text: str, origin: str) -> Any:
    """The JSON values that a text holds. Raises a TextError."""
    with contextlib.suppress(ValueError, RecursionError):
        return parse_json(text)
    try:
        return json.loads(json.dumps(_yaml().load(text)))
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        cause = " ".join(filter(None, (error.context, error.problem)))
        if "\u00a0" in text:  # Web pages and word processors leave these, unseen.
            line = text.count("\n", 0, text.index("\u00a0")) + 1
            cause += f", and line {line} has a no-break space in place of a plain one"
        message = f"{origin}, line {mark.line + 1}, column {mark.column + 1}: {cause}."
        raise TextError(f"{message} Fix it there.", mark.line + 1) from None
    except RecursionError:
        message = f"{origin} is nested more than {MAX_DEPTH} deep: nest fewer blocks."
        raise TextError(message) from None
    except (YAMLError, ValueError, TypeError, LookupError, AssertionError) as error:
        cause = " ".join(str(error).split())
        raise TextError(f"{origin} is not a spec in plain YAML or JSON: {cause}.") from None


def lines_of_keys(text: str) -> dict[str, int]:
    """The line of each key in a text that parses, by a path such as `model.layers[2].units`."""
    try:
        return dict(_lines(_yaml().compose(text), ""))
    except YAMLError:  # JSON may have a few things that YAML may not, such as a very long key.
        return {}


def as_yaml(document: object) -> str:
    """YAML in the document's own order, in which what holds only plain values is on one line."""
    yaml, text = _yaml(), io.StringIO()
    yaml.width, yaml.representer.sort_base_mapping_type_on_output = WIDTH, False
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(document, text)
    return text.getvalue()


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor, yaml.Representer = _Constructor, _Representer
    return yaml


def _lines(node: Node | None, path: str) -> Iterator[tuple[str, int]]:
    if isinstance(node, MappingNode):
        parts = [(f"{path}.{key.value}".removeprefix("."), key, it) for key, it in node.value]
    elif isinstance(node, SequenceNode):
        parts = [(f"{path}[{index}]", it, it) for index, it in enumerate(node.value)]
    else:
        return
    for place, first, inner in parts:
        yield place, first.start_mark.line + 1
        yield from _lines(inner, place)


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
