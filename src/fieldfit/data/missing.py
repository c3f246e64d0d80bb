"""Numbers that stand for a missing value."""

import numpy as np
import xarray as xr

from fieldfit.data import cells
from fieldfit.data.options import Options, listed, option, some

_NINES = [99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 99999.9, 999999, 9999999]
_HUGE = [9.99e8, 1e20, 1e30, 9.99e33, 1e34, 1e35, 1e36, 9.96921e36, 9.9e37, 1e38, 3.4028235e38]
_CODES = np.array(
    [-99, -32767, -32768, *(sign * code for code in _NINES + _HUGE for sign in (1, -1))]
)
_SCAN = 1_000_000  # values: a larger array that the caller made is not searched


def without_codes(data: xr.Dataset, options: Options, from_file: bool) -> xr.Dataset:
    """The Dataset with NaN for infinities and missing-value codes."""
    declared = [
        float(code) for code in listed(options.missing) if cells.is_number(str(code).lower())
    ]
    changed = {}
    for name in data.data_vars:
        variable = data.variables[name]
        codes = list(declared)
        if (
            variable.chunks is None
            and variable.dtype.kind in "if"
            and (from_file or variable.size <= _SCAN)
        ):
            found = _codes_in(variable.values, from_file) if options.missing is None else []
            if found:
                options.notes.append(
                    f"In {name}, {some(f'{code:.7g}' for code in found)} was taken for missing; {option('missing', 'none')} keeps it."
                )
            codes += found
        if codes:
            exact = np.array(codes, variable.dtype if variable.dtype.kind == "f" else float)
            changed[name] = variable.copy(
                data=variable.where(~data[name].isin(exact).variable).data
            )
    return data.assign(changed) if changed else data


def _codes_in(values: np.ndarray, from_file: bool) -> list[float]:
    """The usual codes that lie apart from the other values, or are far more common than they."""
    low, high = float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))
    inner = from_file and values.ndim == 1 and low < -99
    if not (low > -98 and high < 99.8) and (inner or _matches(np.array([low, high])).any()):
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        distinct, suspect = distinct.astype(float), _matches(distinct)
        rest = distinct[~suspect]
        if not rest.size:
            return [code for code in distinct if code < 0 or code >= 9999]
        # Real values may well be 99.9 or 999, so those must lie further out.
        margin = np.select([distinct < -99, distinct < 0, distinct < 999.5], [0.1, 1, 3], 0.5)
        distance = np.maximum(rest[0] - distinct, distinct - rest[-1])
        apart = distance > margin * (np.ptp(rest) or np.where(distinct > 0, 999, 0))
        common = (distinct < -99) & (counts > 2 * counts[~suspect].max())
        return distinct[suspect & (apart | common)].tolist()
    return []


def _matches(values: np.ndarray) -> np.ndarray:
    found = np.isinf(values)
    for code in (
        _CODES[
            (values[0] - 1e-6 * abs(values[0]) <= _CODES)
            & (values[-1] + 1e-6 * abs(values[-1]) >= _CODES)
        ]
        if found.sum() == 0
        else _CODES
    ):
        found |= np.abs(values.astype(float) - code) <= (1e-6 if abs(code) > 1e8 else 6e-8) * abs(
            code
        )
    return found
