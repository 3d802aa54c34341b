"""The client's types, against the schemas that the server publishes."""

from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

import pytest

from bnode.client import Dataset, Job, Metrics, Validation

SCALARS = {"string": str, "integer": int, "number": float, "boolean": bool, "null": NoneType}


def of_hint(hint):
    origin, arguments = get_origin(hint), get_args(hint)
    if is_typeddict(hint):
        return frozenset((name, of_hint(field)) for name, field in get_type_hints(hint).items())
    if origin in (Union, UnionType):
        return frozenset(map(of_hint, arguments))
    if origin is Literal:
        return frozenset(arguments)
    return (origin, of_hint(arguments[-1])) if origin else hint


def of_schema(schema, named):
    match schema:
        case {"$ref": reference}:
            return of_schema(named[reference.rpartition("/")[2]], named)
        case {"properties": fields}:
            return frozenset((name, of_schema(field, named)) for name, field in fields.items())
        case {"anyOf": options}:
            return frozenset(of_schema(option, named) for option in options)
        case {"enum": values}:
            return frozenset(values)
        case {"items": items}:
            return list, of_schema(items, named)
        case {"additionalProperties": values}:
            return dict, of_schema(values, named)
        case {"type": name}:
            return SCALARS[name]
    return Any


@pytest.mark.parametrize(
    ("document", "model"),
    [(Job, "JobView"), (Validation, "Validation"), (Dataset, "DatasetView"), (Metrics, "Curves")],
)
def test_a_document_has_the_fields_and_types_of_its_model(server, document, model):
    named = server.http.get("/openapi.json").json()["components"]["schemas"]
    served = dict(of_schema(named[model], named))
    for name in document.__optional_keys__:  # The server leaves these out in place of null.
        (served[name],) = served[name] - {NoneType}
    assert dict(of_hint(document)) == served
