"""Text files and spreadsheets to a DataFrame: where the table is, and what its columns are called."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fieldfit.data import cells
from fieldfit.data.options import Options, option, some
from fieldfit.errors import DataError

_SAMPLE = 300  # lines at each end of a file in which to look for the table's edges
_COMMENT = re.compile(r"^[ \t]*(#(?!N/A|[A-Z/0]+[!?])|%|//|!|```).*", re.MULTILINE)
_DATE = re.compile(r"\d+[-/.:]\w+.*|(\d+\w*\W+)?[A-Za-z]{3,9}\W+(\d+\W+)?\d{2,4}\b.*|\d{4}[QM]\d+")
_MONTH = re.compile(
    r"\d+[-/.:]\d|(.*\W)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)|\d+[qm]\d", re.I
)
_SUMMARY = re.compile(
    r"((grand |sub)?totals?|sum(me)?|mean|average|avg|min|max|std|gesamt)\b.*", re.I
)
_UNIT = re.compile(
    r"[(\[].*|.*[/°%^].*|-|units?|[kmµuc]?(m|s|g|V|A|W|N|Pa|Hz|l|bar)|[CKh]|deg.*|sec"
)


def read_text(path: Path, options: Options) -> pd.DataFrame:
    """The table in a text file. Its index is the line number."""
    from charset_normalizer import from_bytes

    matches = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1)
    decoded = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    if decoded is None or path.suffix.lower() in (".json", ".xml", ".html"):
        raise DataError(
            "This is no table, nor a format that fieldfit reads. Save it as CSV or NetCDF."
        )
    return _parse(str(decoded), options)


def read_sheet(path: Path, options: Options) -> pd.DataFrame:
    """The table in a workbook. Its index is the row number."""
    frames = pd.read_excel(
        path, None, header=None, dtype=object, na_filter=False, engine="calamine"
    )
    names = [name for name in frames if options.sheet in (None, name)]
    if not names:
        raise DataError(f"There is no sheet {options.sheet!r}. Choose from {some(frames)}.")
    sheets = {name: frames[name].to_numpy().tolist() for name in names}
    sizes = {
        name: sum(
            any(cell != "" and _is_value(str(cell)) for cell in row) for row in rows[:_SAMPLE]
        )
        for name, rows in sheets.items()
    }
    tables = [name for name in names if 5 * sizes[name] >= max(sizes.values())]
    if len(tables) > 1:
        raise DataError(
            f"The sheets {some(tables)} each hold a table. Choose one: {option('sheet', tables[0])}."
        )
    if len(names) > 1:
        options.notes.append(f"Read the sheet {tables[0]}.")
    text = io.StringIO()
    csv.writer(text, delimiter="\t").writerows(
        [str(cell).replace("\n", " ") for cell in row] for row in sheets[tables[0]]
    )
    return _parse(text.getvalue(), options, "\t")


def _is_value(cell: str) -> bool:
    if cells.is_number(cell) or cells.is_number(cell.split(" ")[0].rstrip("%°CF")):
        return cell.lower() not in ("on", "off", "yes", "no")
    return bool(_DATE.fullmatch(cell) and _MONTH.match(cell))


def _split(line: str, separator: str) -> list[str]:
    line = line.replace("\t", " ").strip() if separator == " " else line
    row = [
        cell.strip()
        for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    ]
    while row and not row[-1]:
        row.pop()
    return row


def _separator(lines: list[str]) -> str:
    """The first separator that most lines of numbers hold. Titles and footers mislead sniffers."""
    body = [re.sub(r'"[^"]*"', "0", line) for line in lines if re.search(r"\d", line)][-50:]
    for separator in "\t;|,":
        if 2 * sum(separator in line for line in body) > len(body):
            # In "1,5 2,5", or under a single name, commas are decimal marks.
            spaced = all(
                re.fullmatch(r"\s*(\S*\d\s+)+-?\d+,\d+\s*", line)
                and line.split()[0].count(",") < 2
                and ":" not in line.split()[-1]
                for line in body[-3:]
            )
            single = "," not in lines[0] and all(
                re.fullmatch(r"-?\d+(,\d+)?", line) for line in lines[1:]
            )
            return " " if separator == "," and (spaced or single) else separator
    return (
        " "
        if any(len(line.split()) > 1 and cells.is_number(line.split()[-1]) for line in body)
        else ","
    )


@dataclass
class _Shape:
    """What the rows of data look like, to tell them from titles, headers and footers."""

    width: int
    valued: list[int]  # the columns that hold numbers or dates

    @classmethod
    def of(cls, rows: list[list[str]]) -> "_Shape":
        body = [row for row in rows[-40:] if any(map(_is_value, row[:40]))]
        if not body:
            raise DataError("There is no row of numbers. Check that the file was written in full.")
        counts = Counter(map(len, body))
        width = max(counts, key=lambda width: (counts[width], width))
        columns = [[row[j] for row in body if row[j:] and row[j]] for j in range(min(width, 40))]
        valued = [
            j
            for j, column in enumerate(columns)
            if 2 * sum(map(_is_value, column)) >= len(column) > 0
        ]
        return cls(width, valued or [0])

    def share(self, row: list[str]) -> float:
        """The share of the columns of values in which the row has one, or a mark for none."""
        found = [row[j] for j in self.valued if row[j:] and row[j]]
        return sum(_is_value(c) or bool(cells.BLANK.fullmatch(c)) for c in found) / len(self.valued)

    def leads(self, row: list[str]) -> bool:
        """Whether the row begins as data do."""
        return bool(row[self.valued[0] :]) and _is_value(row[self.valued[0]])

    def names(self, row: list[str]) -> bool:
        """Whether the row is a header even if most of it is numbers, such as sensors' positions."""
        counted = len(row) > 2 and row == [str(j) for j in range(len(row))]
        return counted or any(map(cells.is_time_name, row[: self.valued[0] + 1]))


def _first_data_row(rows: list[list[str]], shape: _Shape) -> int:
    def headed(row: list[str]) -> bool:
        return 2 * len(row) > shape.width and (shape.names(row) or not any(map(_is_value, row)))

    sure = (
        i
        for i, row in enumerate(rows)
        if shape.leads(row) and shape.share(row) > 0.5 and not (i == 0 and shape.names(row))
    )
    start = top = next(sure, len(rows))
    # Rows with holes belong to the data if they lie between the header and the first sure row.
    while top and not headed(rows[top - 1]):
        top -= 1
    partial = (i for i in range(top, start) if any(map(_is_value, rows[i])))
    if top:
        return next(partial, start)
    return next((i for i in partial if shape.leads(rows[i]) and len(rows[i]) == shape.width), start)


def _header(rows: list[list[str]], shape: _Shape) -> tuple[list[str], list[str]]:
    """The names and the units among the rows above the data."""
    rows = [row for row in rows if row][-4:]

    def merit(i: int) -> tuple[float, ...]:
        row = rows[i]
        units = 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in row) > len(row)
        return (
            2 * sum(map(bool, row)) > shape.width,
            shape.names(row) and len(set(row)) == len(row),
            not units,
            min(len(set(row) - {""}), shape.width),
            i,
        )

    full = [
        i for i, row in enumerate(rows) if len(row) >= max(shape.width - 1, min(shape.width, 2))
    ]
    if not full:
        return [], []
    best = max(full, key=merit)
    return rows[best], rows[best + 1] if rows[best + 1 :] else []


def _parse(text: str, options: Options, separator: str | None = None) -> pd.DataFrame:
    text = text.lstrip("\ufeff").rstrip("\n\r\x1a")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    top = text.split("\n", _SAMPLE)[:_SAMPLE]
    if any(mark in text for mark in "#%!`") or "\n//" in text[:99_999]:
        text = _COMMENT.sub("", text)
    lines = text.split("\n", _SAMPLE)[:_SAMPLE]
    separator = separator or _separator([line for line in lines if line.strip()])
    rows = [_split(line, separator) for line in lines]
    shape = _Shape.of([row for row in rows if row])
    start = _first_data_row(rows, shape)
    if start == len(rows):
        raise DataError(
            f"No table begins in the first {_SAMPLE} lines. Delete what stands above it."
        )
    names, units = _header(rows[:start], shape)
    if separator == " " and names:
        names = _spaced_names(names, rows[start], shape)
    if not names:  # NumPy and OpenFOAM put the names in a comment
        comments = [line.lstrip("#%/! \t") for line in top[:start] if _COMMENT.match(line)]
        options_ = [_split(line, mark) for line in comments[::-1] for mark in (separator, " ")]
        fitting = [row for row in options_ if len(row) == shape.width and not shape.leads(row)]
        names = max(fitting, key=shape.names, default=[])

    body, footer = _without_footer(text, separator, shape)
    sample = (cells.plain(cell) for row in rows[start:] for cell in row[:40])
    mark = options.decimal or cells.decimal_mark(sample)
    if mark is None and separator == ";" and "," in "".join(lines[start:]):
        mark = ","
    width = max(len(names), *(len(row) for row in rows[start : body.count("\n", 0, 10**7) + 1]))
    frame = _body(body, start, separator, mark, width)
    if separator == "," and 0 < len(names) < width and frame[width - 1].notna().any():
        row = frame[width - 1].first_valid_index()
        if len(names) != shape.width - 1 or not lines[start].startswith('"'):
            raise DataError(
                f"Row {row} has more cells than the {len(names)} names above it. Put quotes around values that hold a comma."
            )
        names = ["", *names]  # R writes no name over the row labels
    if names and frame.dtypes.iloc[shape.valued[0]].kind == "O":
        frame = frame[frame[shape.valued[0]] != [*names, ""][shape.valued[0]]]  # headers repeated
    frame.columns = pd.Index(names + [""] * (width - len(names)))
    frame.attrs = {"units": units, "decimal": mark, "footer": footer}
    if total := [
        row for row in footer if any(map(_is_value, row)) and any(map(_SUMMARY.fullmatch, row))
    ]:
        options.notes.append(f"Left out the summary below the table: {' '.join(total[0])[:50]}")
    return frame


def _spaced_names(names: list[str], row: list[str], shape: _Shape) -> list[str]:
    """Names between spaces, where units and times of day look like columns of their own."""
    names = (
        re.findall(r"\S+(?: [(\[].*?[)\]])?", " ".join(names))
        if len(names) > shape.width
        else names
    )
    if len(names) == shape.width - 1 and row[1:] and ":" in row[1]:
        return [names[0], "time of day", *names[1:]]
    if len(names) == shape.width - 1 and shape.width > 2:
        return ["", *names]
    return names if len(names) == shape.width else []


def _without_footer(text: str, separator: str, shape: _Shape) -> tuple[str, list[list[str]]]:
    end, footer = len(text), list[list[str]]()
    while (cut := text.rfind("\n", 0, end)) >= 0:
        row = _split(text[cut + 1 : end], separator)
        data = shape.leads(row) or shape.share(row) > 0.5
        if separator == " ":
            data = data and (len(row) == shape.width or (len(row) > 1 and all(map(_is_value, row))))
        labels = [row[j] for j in shape.valued if row[j:]] or row
        if data and not any(map(_SUMMARY.fullmatch, labels + row[:1])):
            break
        end, footer = cut, [row, *footer]
    return text[:end], [row for row in footer if row]


def _body(text: str, start: int, separator: str, mark: str | None, width: int) -> pd.DataFrame:
    try:
        frame = pd.read_csv(
            io.BytesIO(text.split("\n", start)[-1].encode()),
            sep=r"\s+" if separator == " " else separator,
            names=range(width + 2),  # room for separators at the end of a line
            index_col=False,
            decimal="," if mark == "," and separator != "," else ".",
            dtype=str if mark == separator else None,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        found = re.search(r"(?:line|row) (\d+)", str(error))
        row = start + int(found[1]) if found else "?"
        raise DataError(f"Row {row} has too many cells or an open quote. Correct it.") from None
    frame.index = pd.RangeIndex(start + 1, start + 1 + len(frame))
    if (row := frame[[width, width + 1]].first_valid_index()) is not None:
        raise DataError(f"Row {row} has more than the table's {width} cells. Correct it.")
    frame = frame.iloc[:, :width]
    short = frame[width - 1].isna() if separator == " " else frame.isna().all(axis=1)
    if width == 1 or not short.any():  # in a single column, an empty line is a missing value
        return frame
    lines = text.split("\n")
    counts = {row: len(_split(lines[row - 1], separator)) for row in frame.index[short]}
    for row, count in counts.items():
        if separator == " " and 0 < count < width and row != frame.index[-1]:
            raise DataError(
                f"Row {row} has {count} values where others have {width}. Write NaN for the missing ones."
            )
    return frame.drop([row for row, count in counts.items() if not count])
