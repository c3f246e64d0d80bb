"""What a table's text means: numbers as people write them, names and units."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from fieldfit.data.options import Options, listed, option
from fieldfit.errors import DataError

BLANK = r"|[-–—?.*_]+|#.*[!?]|#n/a|-?nan|n[./]?[ad]\.?|nat|<na>|null|none|missing|m"
TIME_NAME = re.compile(
    r"t[tsv]?|(?i:tspan|tvec|times?|time[ _]?stamps?|dates?|date[ _/-]?time|zeit|datum|fecha)"
    r"|(?i:(dec(imal)?[ _]?)?(year|yr|date)s?|yy|yyyy|jahr)"
)
STEP_NAME = re.compile(r"(?i)dt|ts|delta_?t|time_?step|sampl(e|ing)_?(time|period)")
RUN_NAME = re.compile(
    r"(run|member|ens|ensemble|ensemble_member|reali[sz]ation|trial|experiment|trajectory|batch)s?"
    r"([ _]?(id|no|number))?|number",
    re.IGNORECASE,
)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"(?i)\d+([-/.:qm]|-q| days?,? )\d.*|(\w+\W+){{0,2}}\d*{_MONTH}\W*\d+\b.*|\d{{4}}\W?{_MONTH}"
)
_POINT = re.compile(r"[-+]?(([1-9]\d{0,2}(,\d{3})+|\d+)(\.\d*)?|\.\d+)(e[-+]?\d+)?")
_COMMA = re.compile(r"[-+]?(([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d*)?|,\d+)(e[-+]?\d+)?")
_SWITCH = {"true": "1", "false": "0", "on": "1", "off": "0", "yes": "1", "no": "0"}
_NAME_AND_UNIT = re.compile(r"(.+?)\s*(?:\((?!\d+\)|t\))(.*)\)|\[(?!\d+\])(.*)\])")
_VALUE_AND_UNIT = re.compile(r"(.*\d)\s*(%|°[CF]?|(?<=\s)[^\d\s]+)")


def split_unit(label: str, slash: bool = True) -> tuple[str, str]:
    """The name and unit in "flow (m/s)", "flow [m/s]" or "voltage/V"."""
    if match := _NAME_AND_UNIT.fullmatch(label.replace("\uff08", "(").replace("\uff09", ")")):
        return match[1], (match[2] or match[3] or "").strip()
    name, _, unit = label.partition("/") if slash else (label, "", "")
    return (name.strip(), unit.strip()) if name and unit else (label, "")


def is_time_name(label: str) -> bool:
    """Whether a column of this name can only be time."""
    return bool(TIME_NAME.fullmatch(split_unit(label)[0]))


def plain(cell: str) -> str:
    """A number without its typography: spaces, accountants' minus signs, Fortran's exponent."""
    cell = unicodedata.normalize("NFKC", cell).strip().lower().replace("−", "-").replace("–", "-")
    cell = re.sub(r"(?<=\d)[ '\u2019](?=\d{3}(\D|$))", "", cell)
    cell = re.sub(r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2", cell)
    return _SWITCH.get(cell) or re.sub(r"(?<=[\d.])d(?=[-+]\d+$)", "e", cell)


def is_number(cell: str) -> bool:
    """Whether the text is a number with either decimal mark."""
    return bool(
        _POINT.fullmatch(cell) or _POINT.fullmatch(cell := plain(cell)) or _COMMA.fullmatch(cell)
    )


def is_blank(cell: str) -> bool:
    """Whether the text says that there is no value."""
    return bool(re.fullmatch(BLANK, cell, re.IGNORECASE))


def _is_quantity(cell: str) -> bool:
    suffixed = _VALUE_AND_UNIT.fullmatch(cell)
    return is_number(suffixed[1] if suffixed else cell) and cell.lower() not in _SWITCH


def is_value(cell: str) -> bool:
    """Whether the text is a date, or a number that may have its unit after it."""
    return _is_quantity(cell) or bool(_DATE.fullmatch(cell))


def values(column: pd.Series) -> np.ndarray:
    """A column of numbers as an array, with NaN for pandas' own mark for missing."""
    if isinstance(column.dtype, np.dtype):
        return column.to_numpy()
    return column.to_numpy(float, na_value=np.nan)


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
    first = [str(cell).strip() for cell in column.dropna().head(20)]
    if 2 * sum(is_value(cell) and not _is_quantity(cell) for cell in first) > len(first):
        return None  # dates: spare a long column the work below
    codes, distinct = pd.factorize(column)
    # pandas reads a long file in blocks, and may have read this column as numbers in some.
    texts = {i: str(cell).strip() for i, cell in enumerate(distinct) if type(cell) is not float}
    found = np.array([cell if type(cell) is float else np.nan for cell in [*distinct, np.nan]])
    declared = {str(word) for word in listed(options.missing)}
    texts = {i: cell for i, cell in texts.items() if cell not in declared and not is_blank(cell)}
    units = {m[2] if (m := _VALUE_AND_UNIT.fullmatch(cell)) else "" for cell in texts.values()}
    unit = units.pop() if len(units) == 1 else ""
    texts = {i: plain(cell.removesuffix(unit)) for i, cell in texts.items()}
    mark = options.decimal or decimal_mark(texts.values()) or mark
    pattern, digits = (_COMMA, {",": ".", ".": ""}) if mark == "," else (_POINT, {",": ""})
    words = []
    for i, cell in texts.items():
        if pattern.fullmatch(cell) or cell.lstrip("+-") in ("inf", "infinity"):
            found[i] = float(cell.translate(str.maketrans(digits)))
        else:
            words.append(i)
    if words and np.isin(codes, words).sum() >= np.sum(~np.isnan(found[codes])):
        return None
    unclear = [i for i, cell in texts.items() if mark is None and "," in cell]
    if words or unclear:
        i = (words + unclear)[0]
        where = f"{distinct[i]!r} in column {column.name}, row {column.index[codes == i][0]},"
        if words:
            remedy = option("missing", [distinct[i]])
            raise DataError(f"{where} is not a number. Correct it, or pass {remedy}.")
        remedy = option("decimal", ",")
        raise DataError(f'{where} has a decimal or a thousands comma. Pass {remedy} or ".".')
    return pd.Series(found[codes], column.index), unit
