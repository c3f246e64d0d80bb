"""Where a table lies among its titles, names, units and footers, from its rows split into cells."""

import re
from collections import Counter
from dataclasses import dataclass

import pandas as pd

from fieldfit.data import cells
from fieldfit.data.clock import is_ramp
from fieldfit.errors import DataError

Row = list[str]
_LOOK = 40  # rows, and cells of a row, that show what the data look like
_SUMMARY = re.compile(r"(?i)((grand |sub)?totals?|sum(me)?|mean|average|avg|min|max|std)\b.*")
_UNIT = re.compile(r"[(\[].*|.*[/°%^].*|-|units?|[kmµuc]?([msgVAWNl]|Pa|Hz|bar)|[CKh]|deg.*|sec")


@dataclass(frozen=True)
class Shape:
    """The usual number of cells in a row of data, and the columns that hold numbers or dates."""

    width: int
    valued: list[int]

    @classmethod
    def of(cls, rows: list[Row]) -> "Shape":
        """The shape of the last rows that hold values."""
        rows = [row for row in rows if row][-_LOOK:]
        body = [row for row in rows if any(map(cells.is_value, row[:_LOOK]))]
        if not body:
            raise DataError("There is no row of numbers. Check that the file was written in full.")
        counts = Counter(map(len, body))
        width = max(counts, key=lambda width: (counts[width], width))
        valued = []
        for j in range(min(width, _LOOK)):
            column = [row[j] for row in body if j < len(row) and row[j]]
            if column and 2 * sum(map(cells.is_value, column)) >= len(column):
                valued.append(j)
        return cls(width, valued or [0])

    def _values(self, row: Row) -> Row:
        return [row[j] for j in self.valued if j < len(row)]

    def _leads(self, row: Row) -> bool:
        return any(map(cells.is_value, self._values(row)[:1]))

    def _filled(self, row: Row) -> bool:
        found = [c for c in self._values(row) if cells.is_value(c) or (c and cells.is_blank(c))]
        return 2 * len(found) > len(self.valued)

    def _names_time(self, row: Row) -> bool:
        """Such a row is a header even if the rest is numbers, such as sensors' positions."""
        return any(map(cells.is_time_name, row[: self.valued[0] + 1]))

    def _is_heading(self, row: Row) -> bool:
        words = self._names_time(row) or not any(map(cells.is_value, row))
        return words and not all(map(cells.is_blank, row)) and 2 * len(row) > self.width

    def _is_numbered(self, rows: list[Row]) -> bool:
        """Whether the first row is pandas' header 0, 1, 2, and not a start at time 0."""
        if self.width < 2 or rows[0] != [str(j) for j in range(self.width)]:
            return False
        firsts = [row[0] for row in rows[:6] if row]
        return not is_ramp(pd.to_numeric(firsts, errors="coerce")) and len(rows) > 3

    def _starts(self, rows: list[Row], i: int) -> bool:
        """Whether a row is surely data, and not a date or a number above the header."""
        if not (self._leads(rows[i]) and self._filled(rows[i])):
            return False
        below = range(i + 1, min(i + 4, len(rows) - 2))
        headed = any(self._is_heading(rows[j]) and self._leads(rows[j + 1]) for j in below)
        return not headed or any(map(self._is_heading, rows[:i]))

    def first_row(self, rows: list[Row]) -> int:
        """The index of the first row of data."""
        numbered = self._is_numbered(rows)
        first = top = next(
            (i for i in range(numbered, len(rows)) if self._starts(rows, i)), len(rows)
        )
        while top and not self._is_heading(rows[top - 1]):
            top -= 1
        # Rows with holes are data too, if they stand under a heading or begin as data do.
        for i in range(max(top, numbered), first):
            under = top and any(map(cells.is_value, rows[i]))
            if under or (self._leads(rows[i]) and len(rows[i]) == self.width):
                return i
        if first == len(rows):
            raise DataError("No row is mostly numbers. Delete what stands above the table.")
        return first

    def header(self, above: list[Row]) -> tuple[Row, Row]:
        """The names and the units among the rows above the data."""
        rows = [row for row in above if row][-4:]

        def merit(i: int) -> tuple[int, ...]:
            distinct = set(rows[i]) - {""}
            units = 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in rows[i]) > len(rows[i])
            timed = self._names_time(rows[i]) and len(distinct) >= len(rows[i]) - 1
            return timed, not units, min(len(distinct), self.width), i

        least = max(self.width - 1, min(self.width, 2))
        best = max((i for i, row in enumerate(rows) if len(row) >= least), key=merit, default=None)
        return ([], []) if best is None else (rows[best], [*rows, []][best + 1])

    def commented_header(self, comments: list[Row]) -> Row:
        """The names in a comment, where NumPy and OpenFOAM put them."""
        fitting = [row for row in comments if len(row) == self.width and not self._leads(row)]
        if len(fitting) > 1 and any(len(c) > 2 and _UNIT.fullmatch(c) for c in fitting[-1]):
            fitting = fitting[:-1] if self._names_time(fitting[-2]) else fitting  # a row of units
        return max(fitting[::-1], key=self._names_time, default=[])

    def is_data(self, row: Row, spaced: bool) -> bool:
        """Whether a row at the end of the table is data, not a summary or a footer."""
        if any(map(_SUMMARY.fullmatch, row[:1] + self._values(row))):
            return False
        if spaced and len(row) != self.width:
            return len(row) > 1 and all(map(cells.is_value, row))
        return self._leads(row) or self._filled(row)
