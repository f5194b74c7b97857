"""How to read, which means the same for every source."""

import dataclasses
from collections.abc import Mapping

from dtjax.errors import DtjaxError
from dtjax.readers.formula import Formula
from dtjax.readers.names import Columns, Naming, matching


@dataclasses.dataclass(frozen=True)
class Reading:
    naming: Naming = dataclasses.field(default_factory=Naming)
    types: Mapping[str, str] = dataclasses.field(default_factory=dict)
    formula: Formula | None = None
    decimal: str | None = None
    # As the data of a run from 0.1.0 was read: each source alone, by its ids and flags.
    as_first_released: bool = False

    @staticmethod
    def of(
        columns: Columns | None = None,
        types: Mapping[str, str] | None = None,
        reward: str | None = None,
        decimal: str | None = None,
    ) -> Reading:
        for name, kind in (types or {}).items():
            if kind not in ("continuous", "discrete"):
                raise DtjaxError(f"The type of {name} must be continuous or discrete, not {kind}.")
        if decimal not in (None, ".", ","):
            raise DtjaxError(f"The decimal mark must be a point or a comma, not '{decimal}'.")
        formula = None if reward is None else Formula(reward)
        naming = Naming.of(columns, formula.names if formula else None)
        return Reading(naming, types or {}, formula, decimal)

    def type_of(self, *aliases: str) -> str | None:
        """Of a column, by the first of its names that `types` matches."""
        found = (kind for n in aliases for each, kind in self.types.items() if matching([n], each))
        return next(found, None)
