"""The base of every part of a report."""

from pydantic import BaseModel, ConfigDict


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)
