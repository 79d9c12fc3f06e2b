"""Finds Anthropic's prompt files in a folder that the user names, and checks that each has the fields that are read."""

import json
from pathlib import Path
from typing import Any

from sublens.common.errors import SublensError
from sublens.experiments.examples import Json

_FOLDERS = ("", "experiments", "evaluations", "data/experiments", "data/evaluations")
_KINDS = {str: "text", int: "a whole number", list: "a list", dict: "an object"}


def read_prompt_file(folder: Path, name: str, shape: Any) -> Json:
    """Reads one file from Anthropic's repository, from its `data` folder, or from a folder that holds it directly.

    A `shape` is a type, a list of one shape, or an object's fields with their shapes. The key `str` means every field.
    """
    path = next((path for inner in _FOLDERS if (path := folder / inner / name).is_file()), None)
    if path is None:
        raise SublensError(
            f"There is no {name} in {folder}. Name a copy of github.com/anthropics/jacobian-lens or its data folder."
        )
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise SublensError(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise SublensError(f"{path} is not JSON: {error}.") from None
    if problem := _problem(data, shape, ""):
        raise SublensError(f"In {path}, {problem}.")
    return data


def _problem(value: Any, shape: Any, where: str) -> str | None:
    """Describes the first place at which a value lacks its shape."""
    kind: Any = shape if isinstance(shape, type) else type(shape)
    name = where.lstrip(".") or "the whole file"
    if not isinstance(value, kind):
        return f"{name} should be {_KINDS[kind]}"
    if isinstance(shape, type):
        return None
    if not value:
        return f"{name} is empty"
    if isinstance(shape, list):
        parts = [(one, shape[0], f"{where}[{index}]") for index, one in enumerate(value)]
    else:
        fields = dict.fromkeys(value, shape[str]) if str in shape else shape
        if missing := [field for field in fields if field not in value]:
            return f'{name} has no "{missing[0]}"'
        parts = [(value[field], inner, f"{where}.{field}") for field, inner in fields.items()]
    return next(filter(None, (_problem(*part) for part in parts)), None)
