"""Which features of a vector file are asked for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

_TEXT = re.compile(r"'[^']*'")
_NAME = re.compile(r'"([^"]+)"|`([^`]+)`|\[([^]]+)\]|(\w+)')


@dataclass(frozen=True)
class VectorQuery:
    layer: str | None = None
    where: str | None = None
    width_field: str | None = None

    @property
    def names(self) -> list[str]:
        """Every word that may name a field."""
        words = ["".join(forms) for forms in _NAME.findall(_TEXT.sub(" ", self.where or ""))]
        return [*filter(None, [self.width_field]), *words]

    def fields_among(self, fields: Iterable[str]) -> list[str]:
        """Only these are read, so that nothing in the others can get in the way. SQL ignores their case."""
        names = {name.casefold() for name in self.names}
        return [field for field in fields if field.casefold() in names]


EVERYTHING = VectorQuery()
