"""Values from Python, flags or a table, held to the same rules as a socket's requests."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from sublens.errors import SublensError
from sublens.session.requests import describe_problems

Checked = TypeVar("Checked", bound=BaseModel)


def checked(kind: type[Checked], **fields: Any) -> Checked:
    """Types are not held strictly, since positions come out of tables as NumPy's numbers."""
    try:
        return kind.model_validate(fields, strict=False, extra="forbid")
    except ValidationError as error:
        raise SublensError(f"{describe_problems(error)}.") from None
