"""Numbers that stand for a missing value."""

import numpy as np
import xarray as xr

from fieldfit.data import cells
from fieldfit.data.options import Options, listed, option, some

_NINES = [99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 99999.9, 999999, 9999999]
_HUGE = [9.99e8, 1e20, 1e30, 9.99e33, 1e34, 1e35, 1e36, 9.96921e36, 9.9e37, 1e38, 3.4028235e38]
_SIGNED = np.array([*_NINES, *_HUGE, np.inf])
_CODES = np.r_[-99, -32767, -32768, _SIGNED, -_SIGNED].astype(np.float32)
_SCAN = 1_000_000  # values: of a larger array that the caller made, only a sample is searched


def without_codes(data: xr.Dataset, options: Options, from_file: bool) -> xr.Dataset:
    """The Dataset, whose variables are floats, with NaN for infinities and missing-value codes."""
    declared = [float(code) for code in listed(options.missing) if cells.is_number(str(code))]
    changed = {}
    for name in data.data_vars:
        variable, codes = data.variables[name], declared
        if options.missing is None and variable.chunks is None:
            values = variable.values
            # Codes for land or a dead sensor are in every sample, the first included.
            probe = values if from_file or values.size <= _SCAN else values[0]
            inside = from_file and values.ndim == 1 and np.fmin.reduce(values) < -99
            codes = _codes_in(values) if inside or _ends_in_code(probe) else []
            if codes:
                options.notes.append(
                    f"In {name}, {some(f'{code:.7g}' for code in codes)} was taken for missing; "
                    f"{option('missing', 'none')} keeps it."
                )
        if codes:
            coded = data[name].isin(np.array(codes, variable.dtype)).variable
            changed[name] = variable.copy(data=variable.where(~coded).data)
    return data.assign(changed) if changed else data


def _is_code(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    return np.isin(single, _CODES) & (np.isinf(single) == np.isinf(values))


def _ends_in_code(values: np.ndarray) -> bool:
    ends = np.array([np.fmin.reduce(values, None), np.fmax.reduce(values, None)])
    return bool(np.abs(ends).max() >= 99 and _is_code(ends).any())


def _codes_in(values: np.ndarray) -> list[float]:
    """The usual codes that lie apart from the other values, or are far more common than they."""
    suspect = _is_code(values)
    codes, counts = np.unique(values[suspect].astype(float), return_counts=True)
    if not codes.size:
        return []
    rest = values[~suspect & ~np.isnan(values)]
    if not rest.size:
        return codes[(codes < 0) | (codes >= 9999)].tolist()
    # Real values may well be 99.9 or 999, so those must lie further out.
    margin = np.select([codes < -99, codes < 0, codes < 999.5], [0.1, 1, 3], 0.5)
    low, high = float(rest.min()), float(rest.max())
    spread = high - low or np.where(codes > 0, 999, 0)
    distance = np.maximum(low - codes, codes - high)
    missing = distance > np.maximum(
        margin * spread, np.where(codes > 0, codes / 10, 0).clip(max=1e3)
    )
    if (~missing & (codes < -99) & (counts > 2)).any():
        missing |= (codes < -99) & (counts > 2 * np.unique(rest, return_counts=True)[1].max())
    return codes[missing].tolist()
