"""Numbers that stand for a missing value."""

import numpy as np
import xarray as xr

from fieldfit.data import cells
from fieldfit.data.chunked import is_lazy
from fieldfit.data.options import Options, is_settled, listed, option, some

_NINES = [99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 99999.9, 999999, 9999999]
_HUGE = [9.99e8, 1e15, 1e20, 9.999e20, 1e30, 9.99e33, 1e34, 1e35, 1e36, 9.96921e36, 9.9e37, 1e38]
_SIGNED = np.array([*_NINES, *_HUGE, 3.4028235e38])
_CODES = np.r_[-9.9, -9.99, -99, -888, -6999, -7777, -8888, -32767, -32768, _SIGNED, -_SIGNED]
_SLACK = 1e-7 * np.abs(_CODES)
_TASK = "without_codes"


def without_codes(data: xr.Dataset, options: Options) -> xr.Dataset:
    """The Dataset, whose variables are floats, with NaN for infinities and missing-value codes."""
    declared = [float(code) for code in listed(options.missing) if cells.is_number(str(code))]
    changed = {}
    for name in data.data_vars:
        variable, codes = data.variables[name], declared
        if options.missing is None and not is_settled(variable, "missing"):
            values = variable.data
            if not is_lazy(variable):
                codes = _codes_in(values)
            elif not values.name.startswith(_TASK):  # each chunk is searched as it is read
                lazy = values.map_blocks(_searched, token=_TASK, meta=values._meta)
                changed[name] = variable.copy(data=lazy)
            if codes:
                options.notes.append(
                    f"In {name}, {some(f'{code:.7g}' for code in codes)} was taken for missing; "
                    f"{option('missing', 'none')} keeps it."
                )
        if codes:
            changed[name] = variable.copy(data=_blanked(variable.data, codes))
    return data.assign(changed) if changed else data


def _searched(values: np.ndarray) -> np.ndarray:
    return _blanked(values, _codes_in(values))


def _blanked(values: np.ndarray, codes: list[float]) -> np.ndarray:
    for code in codes:
        values = np.where(values == code, np.nan, values)
    return values


def _is_code(value: float) -> bool:
    return bool(abs(value) == np.inf or (np.abs(_CODES - value) <= _SLACK).any())


def _codes_in(values: np.ndarray) -> list[float]:
    """The usual codes that lie apart from the other values, or are far more common than they."""
    ends: list[float] = []
    rest = np.ascontiguousarray(values) if values.ndim == 1 else values  # several times faster
    while rest.size:
        low, high = float(np.fmin.reduce(rest, None)), float(np.fmax.reduce(rest, None))
        if not (found := sorted(filter(_is_code, {low, high}))):
            break
        ends += found
        rest = rest[(rest != found[0]) & (rest != found[-1]) & (rest == rest)]
    if not rest.size:
        return [code for code in ends if code <= -99 or code >= 9999]
    varied = low < high and rest.size > 19  # enough to tell that -9.9 is no measurement
    codes = [code for code in ends if _lies_apart(code, low, high) and (varied or abs(code) > 10)]
    if values.ndim == 1 and min([low, *ends]) < -99:
        within = _CODES[(_CODES < -99) & (1.001 * min([low, *ends]) <= _CODES)].tolist()
        counts = {code: np.count_nonzero(values == code) for code in within}
        if common := [code for code in counts if counts[code] > 2 and code not in codes]:
            others = rest[~np.isin(rest, np.array(common, rest.dtype)) & (rest == rest)]
            most = np.unique(others, return_counts=True)[1].max(initial=0)
            codes += [code for code in common if counts[code] > 2 * most]
    return codes


def _lies_apart(code: float, low: float, high: float) -> bool:
    """Real values may well be 99.9 or 999, so those must lie further out."""
    if code < 0:
        return low - code > (0.1 if code < -99 else 1) * (high - low)
    margin = (3 if code < 999.5 else 0.5) * (high - low or 999)
    return code - high > max(margin, min(code / 10, 1e3))
