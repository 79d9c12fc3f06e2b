"""Rows as a pandas table. pandas is imported only when one is made."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas import DataFrame


def data_frame(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> "DataFrame":
    """A column of whole numbers stays one where some are missing."""
    import pandas

    listed = list(rows)
    data: dict[str, object] = {}
    for name in columns:
        values = [row.get(name) for row in listed]
        has_gaps = {type(value) for value in values} == {int, type(None)}
        data[name] = pandas.Series(values, dtype="Int64") if has_gaps else values
    return pandas.DataFrame(data)
