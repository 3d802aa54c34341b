"""A spec between text and JSON, so that an editor reads YAML just as `bnode submit` does."""

import json

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field, JsonValue

from bnode.service.routes.arguments import Document, json_body
from bnode.service.routes.problems import InvalidRequestError
from bnode.service.routes.submission import SPEC_BODY
from bnode.spec.document import check_depth
from bnode.spec.section import parse_as
from bnode.spec.text import TextError, as_yaml, lines_of_keys, parse_text

# YAML is slow to read and to write.
MAX_CHARACTERS = 1 << 17

router = APIRouter(prefix="/specs", tags=["jobs"])


class Text(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: str = Field(max_length=MAX_CHARACTERS)


class Reading(BaseModel):
    """Either the document and the line of each of its keys, or why there is none, and where."""

    document: JsonValue = None
    lines: dict[str, int] = {}
    problem: str | None = None
    line: int | None = None


@router.post("/read", openapi_extra=json_body(Text))
def read_spec_text(body: Document) -> Reading:
    """Parses YAML or JSON. It does not check that the document is a job."""
    text = parse_as(Text, body).text
    try:
        document = parse_text(text, "The spec")
    except TextError as error:
        return Reading(problem=str(error), line=error.line)
    check_depth(document)
    _check_writable(document)
    return Reading(document=document, lines=lines_of_keys(text))


@router.post("/write", openapi_extra=SPEC_BODY)
def write_spec_text(document: Document) -> Text:
    """Writes a document as YAML, or as JSON if it is long."""
    check_depth(document)
    text = _check_writable(document)
    return Text.model_construct(text=text if len(text) > MAX_CHARACTERS // 2 else as_yaml(document))


def _check_writable(document: object) -> str:
    """An answer would turn NaN into null, which in a spec asks for the default."""
    try:
        return json.dumps(document, allow_nan=False, ensure_ascii=False).encode().decode()
    except ValueError:
        message = "A spec holds only finite numbers and whole characters: remove any other."
        raise InvalidRequestError("", message) from None
