"""Text files and workbooks to a DataFrame whose index is the row number."""

import csv
import io
import re
import warnings
from pathlib import Path

import pandas as pd

from fieldfit.data import cells
from fieldfit.data.edges import Row, Shape
from fieldfit.data.options import Options, option, some
from fieldfit.errors import DataError

_SAMPLE = 300  # lines in which to look for the start of the table
_COMMENT = re.compile(r"^[ \t]*(#(?!N/A|[A-Z/0]+[!?])|%|//|!|```).*", re.MULTILINE)
_SPACED_COMMAS = r"\s*([-\d.:/]+(,\d+)?\s+)+-?\d+,\d+\s*"


def read_text(path: Path, options: Options) -> pd.DataFrame:
    """The table in a text file."""
    from charset_normalizer import from_bytes

    matches = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1)
    decoded = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    if decoded is None or path.suffix.lower() in (".json", ".xml", ".html"):
        raise DataError("This is no format that fieldfit reads. Save it as CSV or NetCDF.")
    return _parse(str(decoded), options)


def read_sheet(path: Path, options: Options) -> pd.DataFrame:
    """The table in a workbook, on the one sheet that holds numbers or the one asked for."""
    book = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, engine="calamine")
    sizes = {
        name: sheet.iloc[:_SAMPLE, :10].map(cells.is_value).any(axis=1).sum()
        for name, sheet in book.items()
        if options.sheet in (None, name)
    }
    if not sizes:
        raise DataError(f"There is no sheet {options.sheet!r}. Choose from {some(book)}.")
    name, *others = [name for name in sizes if 5 * sizes[name] >= max(sizes.values())]
    if others:
        raise DataError(
            f"The sheets {some([name, *others])} each hold a table. "
            f"Choose one: {option('sheet', name)}."
        )
    if len(sizes) > 1:
        options.notes.append(f"Read the sheet {name}.")
    sheet = book[name].replace("\n", " ", regex=True)
    return _parse(sheet.to_csv(sep="\t", header=False, index=False), options, "\t")


def _parse(text: str, options: Options, separator: str | None = None) -> pd.DataFrame:
    text = text.lstrip("\ufeff")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    written = text
    if any(mark in text for mark in ("#", "%", "!", "`")) or "//" in text[:100_000]:
        text = _COMMENT.sub("", text)
    if re.search(r"\s\(-?\d\S* -?\d\S* -?\d\S*\)\s|\n\(\"", text[:10_000]):
        text = text.replace("(", " ").replace(")", " ")  # OpenFOAM's vectors, Fluent's header
    lines = _top(text)
    separator = separator or _separator([line for line in lines if line.strip()])
    rows = [_split(line, separator) for line in lines]
    shape = Shape.of(rows)
    start = shape.first_row(rows)
    if shape.valued[0] and cells.is_time_name(rows[start][0]):
        raise DataError(f"Time runs along row {start + 1}. Transpose the table: a row a sample.")
    names, units = shape.header(rows[:start])
    if separator == " ":
        names = _spaced_names(names, rows[start], shape.width)
    elif len(names) == shape.width - 1 and lines[start].startswith('"'):
        names = ["", *names]  # R writes no name over the row labels
    if not names:
        above = [line.lstrip("#%/! \t") for line in _top(written, start) if _COMMENT.match(line)]
        names = shape.commented_header(
            [_split(a, s) for a in above for s in dict.fromkeys([" ", separator])]
        )

    end, footer = _footer(text, separator, shape)
    body = rows[start : "\n".join(lines).count("\n", 0, end) + 1]
    sample = [cell for row in body for cell in row[:40]]
    mark = options.decimal or cells.decimal_mark(map(cells.plain, sample))
    if mark is None and separator == ";" and "," in "".join(map(cells.plain, sample)):
        mark = ","
    # A cell too many between commas is most often a decimal comma, which shifts the row.
    width = len(names) if names and separator == "," else max(map(len, [names, *body]))
    frame = _body(text, start, end, separator, mark, width)
    if names and frame[lead := shape.valued[0]].dtype.kind == "O":
        frame = frame[frame[lead] != [*names, ""][lead]]  # the header, repeated
    if summary := next((row for row in footer if sum(map(cells.is_value, row)) > 1), None):
        options.notes.append(f"Left out what stands below the table: {' '.join(summary)[:50]}")
    frame.columns = pd.Index(names + [""] * (width - len(names)))
    frame.attrs = {"units": units, "decimal": mark, "footer": footer}
    return frame


def _top(text: str, count: int | None = None) -> list[str]:
    """The first lines: `count` of them, or enough to hold the start of the table."""
    lines: list[str] = []
    filled = 0
    for match in re.finditer(r"(?m)^.*", text):
        if len(lines) == count or (count is None and filled == _SAMPLE):
            break
        lines.append(match[0])
        filled += bool(match[0].strip())
    return lines


def _split(line: str, separator: str) -> Row:
    if separator == " ":
        line = line.replace("\t", " ").strip()
    row = [c.strip() for c in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    while row and not row[-1]:
        row.pop()
    return row


def _separator(lines: list[str]) -> str:
    """The first separator that most lines of numbers hold. Titles and footers mislead sniffers."""
    body = [re.sub(r'"[^"]*"', "0", line) for line in lines if re.search(r"\d", line)][-50:]
    found = [mark for mark in "\t;|," if 2 * sum(mark in line for line in body) > len(body)]
    spaced = any(len(line.split()) > 1 for line in body)
    if found != [","]:
        return found[0] if found else " " if spaced else ","
    # In "1,5 2,5", or under a single name, commas are decimal marks.
    between = 2 * sum(bool(re.fullmatch(_SPACED_COMMAS, line)) for line in body) > len(body)
    single = "," not in lines[0] and all(re.fullmatch(r"-?\d+(,\d+)?", line) for line in lines[1:])
    return " " if between or single else ","


def _spaced_names(names: Row, row: Row, width: int) -> Row:
    """Names between spaces, where units and times of day look like columns of their own."""
    if len(names) > width:
        names = re.findall(r"\S+(?: [(\[].*?[)\]])?", " ".join(names))
    if len(names) == width - 1 > 1:
        return [names[0], "time of day", *names[1:]] if ":" in "".join(row[1:2]) else ["", *names]
    return names if len(names) == width else []


def _footer(text: str, separator: str, shape: Shape) -> tuple[int, list[Row]]:
    """Where the data end, and the rows after them."""
    end, footer = len(text), list[Row]()
    while (cut := text.rfind("\n", 0, end)) >= 0:
        row = _split(text[cut + 1 : end], separator)
        if shape.is_data(row, separator == " "):
            break
        end, footer = cut, [row, *footer] if row else footer
    return end, footer


def _body(
    text: str, start: int, end: int, separator: str, mark: str | None, width: int
) -> pd.DataFrame:
    *above, first = _top(text, start + 1)
    stream = io.BytesIO(text.encode())  # trimmed in place, as a slice would be one more copy
    stream.truncate(stream.seek(-len(text[end:].encode()), io.SEEK_END))
    stream.seek(sum(len(line.encode()) + 1 for line in above))
    # Room for empty cells at the end of a line; without it pandas makes an index of the first.
    room = max(width, len(first.split() if separator == " " else first.split(separator))) + 1
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(
                stream,
                sep=r"\s+" if separator == " " else separator,
                names=range(room),
                decimal="," if mark == "," != separator else ".",
                dtype=str if mark == separator else None,
                skipinitialspace=True,
                skip_blank_lines=False,
            )
    except pd.errors.ParserError as error:
        found = re.search(r"(?:line|row) (\d+)", str(error))
        row = start + int(found[1]) if found else start + 1
        raise DataError(f"Row {row} has too many cells or an open quote. Correct it.") from None
    frame.index = pd.RangeIndex(start + 1, start + 1 + len(frame))
    if (extra := frame.iloc[:, width:].first_valid_index()) is not None:
        raise DataError(
            f"Row {extra} has more cells than the table's {width}. "
            "Name every column, and put quotes around values that hold a comma."
        )
    frame = frame.iloc[:, :width]
    suspect = frame.index[frame[width - 1].isna()]
    if width == 1 or suspect.empty:  # in a single column, an empty line is a missing value
        return frame
    if separator != " ":
        suspect = suspect[frame.loc[suspect].isna().all(axis=1)]
    lines = text.split("\n")
    counts = {row: len(_split(lines[row - 1], separator)) for row in suspect}
    for row, count in counts.items():
        if separator == " " and 0 < count < width and row != frame.index[-1]:
            raise DataError(
                f"Row {row} has {count} values where others have {width}. "
                "Write NaN for the missing ones."
            )
    return frame.drop([row for row, count in counts.items() if not count])
