"""What a table's text means: numbers as people write them, names and units."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from fieldfit.data.options import Options, listed, option
from fieldfit.errors import DataError

BLANK = re.compile(
    r"|[-–—?.*_]+|#.*[!?]|#n/a|-?nan|n[./]?[ad]\.?|na[nt]|<na>|null|none|missing|m", re.IGNORECASE
)
TIME_NAME = re.compile(
    r"t|(?i:t[tsv]|tspan|tvec|times?|time[ _]?stamps?|dates?|date[ _/-]?time|zeit|datum|fecha|temps)"
    r"|(?i:(dec(imal)?[ _]?)?(year|yr)s?|jahr)"
)
_POINT = re.compile(r"[-+]?(([1-9]\d{0,2}(,\d{3})+|\d+)(\.\d*)?|\.\d+)(e[-+]?\d+)?")
_COMMA = re.compile(r"[-+]?(([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d*)?|,\d+)(e[-+]?\d+)?")
_SWITCH = {"true": "1", "false": "0", "on": "1", "off": "0", "yes": "1", "no": "0"}
_NAME_AND_UNIT = re.compile(r"(.+?)\s*(?:\((?!\d+\)|t\))(.*)\)|\[(?!\d+\])(.*)\])")
_VALUE_AND_UNIT = re.compile(r"(.*\d)\s*(%|°[CF]?|(?<=\s)[^\d\s]+)")


def split_unit(label: str, slash: bool = True) -> tuple[str, str]:
    """The name and unit in "flow (m/s)", "flow [m/s]" or "voltage/V"."""
    if match := _NAME_AND_UNIT.fullmatch(label):
        return match[1], (match[2] or match[3] or "").strip()
    name, _, unit = label.partition("/") if slash else (label, "", "")
    return (name.strip(), unit.strip()) if name and unit else (label, "")


def is_time_name(label: str) -> bool:
    """Whether a column of this name can only be time."""
    return bool(TIME_NAME.fullmatch(split_unit(label)[0]))


def plain(cell: str) -> str:
    """A number without its typography: spaces, accountants' minus signs, Fortran's exponent."""
    cell = unicodedata.normalize("NFKC", cell).strip().lower().replace("−", "-").replace("–", "-")
    cell = re.sub(r"(?<=\d)[ '’](?=\d{3}(\D|$))", "", cell)
    cell = re.sub(r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2", cell)
    return _SWITCH.get(cell) or re.sub(r"(?<=[\d.])d(?=[-+]\d+$)", "e", cell)


def is_number(cell: str) -> bool:
    """Whether the text is a number with either decimal mark."""
    return bool(
        _POINT.fullmatch(cell) or _POINT.fullmatch(cell := plain(cell)) or _COMMA.fullmatch(cell)
    )


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that the cells prove, if they do: 1,234 and 1.234 prove neither."""
    mark = None
    for cell in cells:
        point, comma = _POINT.fullmatch(cell), _COMMA.fullmatch(cell)
        if point and not comma:
            return "."
        if comma and not point:
            mark = ","
    return mark


def numbers(column: pd.Series, mark: str | None, options: Options) -> tuple[pd.Series, str] | None:
    """A column of text as numbers and the unit written after them; None if it is mostly words.

    `mark` is the decimal mark of the rest of the table.
    """
    codes, distinct = pd.factorize(column)
    if sum(bool(re.search(r"\d[-/:]\d+[-/:]\d", str(cell))) for cell in distinct[:9]) > 4:
        return None  # dates: spare a long column the work below
    cells = [str(cell).strip() for cell in distinct]
    declared = {str(word) for word in listed(options.missing)}
    cells = ["" if cell in declared or BLANK.fullmatch(cell) else cell for cell in cells]
    suffixed = [_VALUE_AND_UNIT.fullmatch(cell) for cell in cells if cell]
    units = {match[2] if match else "" for match in suffixed}
    unit = units.pop() if len(units) == 1 else ""
    cells = [plain(cell.removesuffix(unit)) for cell in cells]
    good = np.array(
        [not cell or cell.lstrip("+-") in ("inf", "infinity") or is_number(cell) for cell in cells]
        + [True]
    )
    if 2 * np.sum(~good[codes]) > np.array([*map(bool, cells), False])[codes].sum():
        return None
    mark = options.decimal or decimal_mark(cells) or mark
    pattern = _COMMA if mark == "," else _POINT
    for index, cell in enumerate(cells):
        if not good[index] or (is_number(cell) and not pattern.fullmatch(cell)):
            remedy = f"is not a number. Correct it, or pass {option('missing', [distinct[index]])}"
        elif mark is None and "," in cell:
            remedy = f'may have a decimal comma or a thousands comma. Pass {option("decimal", ",")} or "."'
        else:
            continue
        row = column.index[np.argmax(codes == index)]
        raise DataError(f"{distinct[index]!r} in column {column.name}, row {row}, {remedy}.")
    marks = str.maketrans({",": ".", ".": ""} if mark == "," else {",": ""})
    values = np.array([float(cell.translate(marks) or "nan") for cell in cells] + [np.nan])
    return pd.Series(values[codes], column.index), unit
