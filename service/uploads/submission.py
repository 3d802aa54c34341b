"""Checks a form's name and options."""

import re
import unicodedata
from pathlib import PurePosixPath

from pydantic import ValidationError

from bnode.data.catalog import BUILT_IN
from bnode.data.uploads.description import Submission
from bnode.data.uploads.options import Options
from bnode.data.uploads.store import ID_PATTERN
from bnode.service.routes.problems import InvalidRequestError
from bnode.service.uploads.form import Form
from bnode.spec.document import parse_json
from bnode.spec.section import Mistake, SpecError

MAX_NAME_CHARACTERS = 200


def read_submission(form: Form) -> Submission:
    return Submission(name=_name(form), files=tuple(form.files), options=read_options(form).given())


def _name(form: Form) -> str:
    stem = PurePosixPath(re.sub(r"\.(gz|bz2|xz)$", "", form.files[0].name)).stem
    try:
        name = unicodedata.normalize("NFC", form.fields.get("name", b"").decode() or stem).strip()
    except UnicodeDecodeError:
        raise InvalidRequestError("name", "This is not UTF-8: send it as that.") from None
    if name in BUILT_IN:
        problem = "is a built-in data set"
    elif ID_PATTERN.fullmatch(name):
        problem = "has the form of an id"
    elif "/" in name or not name.strip(".") or any(unicodedata.category(c) == "Cc" for c in name):
        problem = "cannot be part of an address, as it is empty or has a slash or a control code"
    elif len(name) > MAX_NAME_CHARACTERS:
        problem = f"is over {MAX_NAME_CHARACTERS} characters"
    else:
        return name
    raise InvalidRequestError("name", f"{name!r:.60} {problem}: choose another name.")


def read_options(form: Form) -> Options:
    try:
        document = parse_json(form.fields.get("options") or bytearray(b"{}"))
    except (ValueError, RecursionError) as error:
        message = f'This is not valid JSON ({error}): write it like {{"decimal": ","}}.'
        raise InvalidRequestError("options", message) from None
    try:
        return Options.model_validate(document)
    except ValidationError as error:
        found = SpecError.from_validation(error, document).mistakes
        mistakes = (Mistake(f"options.{m.field}".rstrip("."), m.message) for m in found)
        raise SpecError(*mistakes) from None
