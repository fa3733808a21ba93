"""One run's rows of one phase, held by column."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Row = dict[str, Any]  # one line of telemetry. In training it has `update`, `step` and `diverged`.


@dataclass(frozen=True, eq=False)
class Table:
    """Numbers are floats, and NaN where they are undefined. `kinds` gives them their types back."""

    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    kinds: Mapping[str, type] = field(default_factory=dict)  # bool, int, float or str

    @classmethod
    def of(cls, rows: Sequence[Mapping[str, Any]]) -> "Table":
        columns, kinds = {}, dict[str, type]()
        for name in dict.fromkeys(name for row in rows for name in row):
            values = [row.get(name) for row in rows]
            types = set(map(type, values)) - {type(None)}
            if name == "diverged" or str in types:
                kinds[name] = str
            else:
                kinds[name] = types.pop() if types in ({int}, {bool}) else float
            columns[name] = np.array(values, object if kinds[name] is str else float)
        return cls(columns, kinds)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __getitem__(self, name: str) -> np.ndarray:
        """A column that it lacks is undefined throughout."""
        if name not in self.columns:
            return np.full(len(self), np.nan)
        return self.columns[name]

    def rows(self) -> Iterator[dict[str, Any]]:
        """As they were given, with None for what is undefined."""
        columns = []
        for name, values in self.columns.items():
            kind = self.kinds[name]
            if kind is str:
                columns.append(values.tolist())
            else:
                columns.append(
                    [None if value != value else kind(value) for value in values.tolist()]
                )
        for row in zip(*columns, strict=True):
            yield dict(zip(self.columns, row, strict=True))
