"""Put runs in order of time and on an even step."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fieldfit.data import calendars, clock
from fieldfit.data.calendars import DAY
from fieldfit.data.chunked import is_chunked
from fieldfit.data.options import Options, option
from fieldfit.errors import DataError

_ROUND = np.array([1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 7.5, 8, 10])
_GAP = 3  # usual intervals: a longer silence is a gap, and is not interpolated over


def step_size(dt: Any, kind: str) -> float:
    """The user's `dt` on the scale of `clock.as_numbers`. For dates, a bare number is seconds."""
    try:
        try:
            size = float(dt) * (1 if kind == "number" else 1e6)
        except (TypeError, ValueError):
            size = pd.Timedelta(dt) / pd.Timedelta(1, "s" if kind == "number" else "us")
    except ValueError:
        size = np.nan
    if not 0 < size < np.inf:
        raise DataError(f"The step is {dt!r}. Give a positive number, or a duration such as 6h.")
    return size


def in_order(data: xr.Dataset, options: Options) -> xr.Dataset:
    """The samples sorted by time, each time once, and monthly stamps in one place in the month."""
    index = data.indexes["time"]
    if not index.is_monotonic_increasing:
        options.notes.append("The samples were sorted by time.")
        data = data.isel(time=np.argsort(index.to_numpy(), kind="stable"))
    if index.dtype.kind in "MO":
        data = _months_alike(data, options)
    if data.indexes["time"].is_unique:
        return data
    stamps = data["time"].values
    first = np.flatnonzero(np.append(True, stamps[1:] != stamps[:-1]))
    counts = np.diff(first, append=len(stamps))
    example = _shown(stamps[first[counts.argmax()]])
    merged = data.isel(time=first + counts - 1)
    if is_chunked(data):
        options.notes.append(
            f"Of the samples that share a time, such as {example}, the last was kept."
        )
        return merged
    merged, differing = merged.copy(deep=True), set()
    for name in data.data_vars:
        values, kept = data[name].values, merged[name].values
        for i in np.flatnonzero(counts > 1):
            same = values[first[i] : first[i] + counts[i]]
            if not np.array_equal(same[:-1], same[1:], equal_nan=True):
                differing.add(i)
                with np.errstate(invalid="ignore"):
                    kept[i] = np.nansum(same, 0) / np.sum(~np.isnan(same), 0)
    if sum(counts[i] - 1 for i in differing) > max(1, len(first) / 10) and options.dt is None:
        raise DataError(
            f"Times such as {example} have several different samples. Name the "
            f"column that tells them apart, with {option('runs', 'NAME')} or "
            f"{option('position', 'NAME')}; or average them with {option('dt', 'STEP')}."
        )
    done = "averaged" if differing else "kept once"
    options.notes.append(f"Samples that share a time, such as {example}, were {done}.")
    return merged


def _shown(stamp: Any) -> str:
    return str(pd.Timestamp(stamp) if isinstance(stamp, np.datetime64) else stamp).removesuffix(
        " 00:00:00"
    )


def _stamped(data: xr.Dataset, numbers: np.ndarray) -> xr.Dataset:
    """The Dataset with new stamps of the same kind, from the scale of `clock.as_numbers`."""
    time = data.variables["time"]
    if time.dtype.kind == "O":
        numbers = calendars.from_micros(numbers, calendars.calendar_of(time.values))
    elif time.dtype.kind in "Mm":
        numbers = numbers.astype(np.int64).view(f"{time.dtype.kind}8[us]")
        numbers = numbers.astype(np.promote_types(time.dtype, numbers.dtype))
    return data.assign_coords(time=("time", numbers, time.attrs))


def _months_alike(data: xr.Dataset, options: Options) -> xr.Dataset:
    stamps = data["time"].values
    micros, calendar = calendars.to_micros(stamps), calendars.calendar_of(stamps)
    months = clock.monthly(micros, calendar)
    if months is None:
        return data
    place = clock.place_in_month(micros, months, calendar)
    if ((np.diff(months) == 0) & (np.diff(micros) > 27 * DAY)).any() and np.diff(
        micros
    ).min() > 27 * DAY:
        months, place = calendars.month_of(micros + 5 * DAY, calendar), (1, 0)  # mean months drift
    alike = clock.stamp_months(months, *place, calendar)
    if np.array_equal(alike, micros):
        return data
    options.notes.append("Monthly stamps were moved to the same place in each month.")
    return _stamped(data, alike)


def without_stray_months(data: xr.Dataset, options: Options) -> xr.Dataset:
    """Yearly or seasonal data without the odd month that would make the rest look like gaps."""
    months = clock.months_of(data.variables["time"].values)
    return data if months is None else _without_strays(data, months, options)


def _without_strays(data: xr.Dataset, numbers: np.ndarray, options: Options) -> xr.Dataset:
    gaps = np.diff(numbers)
    usual = np.argsort(gaps)[len(gaps) // 2]
    steps = (numbers - numbers[usual]) / gaps[usual]
    stray = np.abs(steps - np.rint(steps)) > 1e-3
    if not 0 < stray.mean() <= 0.1 or (stray[1:] & stray[:-1]).any():
        return data
    example = _shown(data["time"].values[stray][0])
    options.notes.append(
        f"Left out {stray.sum()} of the samples, first at {example}: off the others' step."
    )
    return data.isel(time=~stray)


def on_even_step(runs: list[xr.Dataset], options: Options) -> list[xr.Dataset]:
    """The runs on an even step. If any has an uneven clock, all go onto one common step."""
    runs, steps = map(list, zip(*(_snapped(run, options) for run in runs), strict=True))
    like = options.expects(kind := clock.as_numbers(runs[0]["time"].values[:1])[0])
    like = None if like and like.in_months else like
    known = [step for step in (*steps, like and like.size) if step]
    drift = max(known, default=1) / min(known, default=1) - 1
    # A step that was only our choice for an uneven clock gives way to a slightly different one.
    ours = any(run["time"].attrs.get("interpolated") for run in runs)
    if len({clock.as_numbers(run["time"].values[:1])[0] for run in runs}) > 1:
        raise DataError("The runs have different kinds of time. Give all dates, or all numbers.")
    if options.dt is not None:
        step = step_size(options.dt, kind)
    elif None not in steps and not 1e-9 < drift < (0.3 if ours else clock.TOLERANCE):
        return runs
    elif like is not None:
        step = like.size
    elif None not in steps:
        step = min(known, key=lambda step: len(f"{step:.9g}"))
    else:
        usual = max(_usual_gap(run) for run in runs)
        unit = (
            1
            if kind == "number"
            else next((n for n in clock.MICROS.values() if usual > 0.9 * n), 1)
        )
        choices = _ROUND * 10 ** np.floor(np.log10(usual / unit))
        step = float(f"{choices[np.abs(np.log(choices * unit / usual)).argmin()]:.3g}") * unit
    return [
        run
        if run.sizes["time"] < 2 or (own and abs(own / step - 1) < 1e-9)
        else _resampled(run, step, own, options)
        for run, own in zip(runs, steps, strict=True)
    ]


def _usual_gap(data: xr.Dataset) -> float:
    numbers = clock.as_numbers(data["time"].values)[1]
    return float(np.median(np.diff(numbers))) if len(numbers) > 1 else 0.0


def _snapped(data: xr.Dataset, options: Options) -> tuple[xr.Dataset, float | None]:
    """The run with rounding taken out of its stamps, and its step.

    The step is None if the clock is uneven, and 0 for months or a single sample.
    """
    stamps = data.variables["time"].values
    kind, numbers = clock.as_numbers(stamps)
    if len(numbers) < 2 or clock.months_of(stamps) is not None:
        return data, 0
    step = clock.even_step(numbers, 1e-6)
    if step is not None and not (
        len(numbers) > 9 and numbers[-1] - numbers[0] > 1.5 * step * len(numbers)
    ):
        return data, step
    if (kept := _without_strays(data, numbers, options)) is not data:
        return _snapped(kept, options)
    if step is not None:  # a step that few samples follow is only the stamps' resolution
        expected = options.resample_to and abs(options.resample_to.size / step - 1) < 1e-9
        return data, step if expected or np.mean(np.diff(numbers) < 1.5 * step) > 0.25 else None
    # Stamps that were printed with few digits, or stored in single precision, are still even.
    usual = _usual_gap(data)
    digit = 10 ** np.floor(np.log10(usual / 3))
    printed = np.abs(numbers / digit - np.rint(numbers / digit)).max() < 1e-6
    rounding = max(digit * printed, np.spacing(stamps[-1]) if stamps.dtype.kind == "f" else 0)
    step = clock.even_step(numbers, min(max(clock.TOLERANCE, 1.01 * rounding / usual), 0.3))
    gaps = np.diff(numbers)
    if step is None or np.ptp(gaps[gaps < 1.5 * usual]) < 1e-9 * usual:  # bursts, each even alone
        return data, None
    ticks = np.rint((numbers - numbers[0]) / step)
    offsets = numbers - numbers[0] - ticks * step
    aligned = np.rint(numbers[0] / step) * step
    origin = aligned if abs(aligned - numbers[0]) <= np.ptp(offsets) else numbers[0]
    if np.abs(offsets).max() > 1e-3 * step:
        options.notes.append(
            f"Times were made even, by up to {np.abs(offsets).max() / step:.1%} of a step."
        )
    return _stamped(data, _grid(origin, ticks, step, kind)), step


def _grid(origin: float, ticks: np.ndarray, step: float, kind: str) -> np.ndarray:
    if kind == "number":
        return origin + ticks * step
    return int(origin) + np.rint(ticks * step).astype(np.int64)


def _resampled(data: xr.Dataset, step: float, own: float | None, options: Options) -> xr.Dataset:
    """Linear interpolation onto an even step, leaving the record's gaps open."""
    kind, numbers = clock.as_numbers(data["time"].values)
    usual = _usual_gap(data)
    scale, unit = 1, data["time"].attrs.get("units", "")
    if kind != "number":
        unit, scale = next(
            (item for item in clock.MICROS.items() if step >= item[1]), ("seconds", 10**6)
        )
    usual_text, step_text = (f"{size / scale:.6g} {unit}".strip() for size in (usual, step))
    if own == 0 or not usual / 2.5 < step <= np.ptp(numbers) * 1.02:
        raise DataError(
            f"Samples lie {'months' if own == 0 else usual_text} apart, and can't be put on a step "
            f"of {step_text}. Leave out dt (--dt), or give one that suits them."
        )
    if own and abs(own / step - 1) < 1e-3:  # the same sampling rate, measured twice
        options.notes.append("Steps that differ by under 0.1% were taken to be the same.")
        return _stamped(data, _grid(numbers[0], np.rint((numbers - numbers[0]) / own), step, kind))
    uneven = not own or data["time"].attrs.get("interpolated")
    # Multiples of the step, so that separate stretches of one logger's record share their ticks.
    origin = (
        numbers[0]
        if not uneven or (kind == "date" and step >= DAY)
        else np.rint(numbers[0] / step) * step
    )
    elapsed = (numbers - (origin if kind == "number" else int(origin))) / step
    gaps = np.diff(elapsed) > (1.5 if own else _GAP) * usual / step
    starts, ends = elapsed[np.append(True, gaps)], elapsed[np.append(gaps, True)]
    slack = 1e-6 if own else clock.TOLERANCE
    ticks = np.concatenate(
        [
            np.arange(np.ceil(a - slack), np.floor(b + slack) + 1)
            for a, b in zip(starts, ends, strict=True)
        ]
    )
    ticks = np.unique(ticks)
    stretch = np.searchsorted(starts - slack, ticks, "right") - 1
    place = np.interp(
        np.clip(ticks, starts[stretch], ends[stretch]), elapsed, np.arange(len(elapsed))
    ).round(6)
    before, after = (data.isel(time=side(place).astype(int)) for side in (np.floor, np.ceil))
    share = xr.Variable("time", place % 1)
    for name in data.data_vars:
        low, high = before.variables[name], after.variables[name]
        values = (low + (high - low) * share).data
        if not own and low.ndim == 1 and isinstance(values, np.ndarray) and np.isnan(values).any():
            values = _sparse(elapsed, data[name].values, ticks, values)
        before[name] = low.copy(data=values)
    what = "The record" if own else "An uneven clock"
    options.notes.append(f"{what} was interpolated onto a step of {step_text}.")
    even = _stamped(before, _grid(origin, ticks, step, kind))
    if uneven and (options.dt is None or options.resample_to):
        even = even.assign_coords(time=even["time"].assign_attrs(interpolated=1))
    return even


def _sparse(times: np.ndarray, values: np.ndarray, at: np.ndarray, dense: np.ndarray) -> np.ndarray:
    """A channel logged less often than the others, interpolated between its own samples."""
    times, values = times[~np.isnan(values)], values[~np.isnan(values)]
    if len(times) < 2:
        return dense
    gaps = np.diff(times)
    near = gaps[np.searchsorted(times, at).clip(1, len(gaps)) - 1] <= _GAP * np.median(gaps)
    between = np.where(near, np.interp(at, times, values, np.nan, np.nan), np.nan)
    return np.where(np.isnan(dense), between, dense)
