"""Cutting a record into what a model may see and what then tests it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from fieldfit.data.clock import Clock
from fieldfit.errors import DataError


def held_out_parts(runs: Sequence[xr.Dataset], split: Any, folds: int) -> list[slice]:
    """The rows that each fold is tested on, counted through all runs. It trains on those before.

    `split` is the share of the rows that the first fold trains on, or the first time held out.
    """
    ends = np.cumsum([run.sizes["time"] for run in runs])
    if isinstance(split, float) and 0 < split < 1:
        first = round(split * ends[-1])
    elif len(runs) > 1:
        raise DataError(f"split={split!r}: with several runs, give a share between 0 and 1.")
    else:
        clock = Clock.of(runs[0]["time"])
        first = int(np.searchsorted(clock.ticks(runs[0]["time"].values), clock.ticks(split)))
    edges = np.linspace(first, ends[-1], folds + 1).round().astype(int)
    if len(runs) > folds + 1:
        # Where there are runs enough, each is wholly seen or wholly unseen.
        joints = ends[np.abs(ends[:-1] - edges[:-1, None]).argmin(axis=1)]
        edges = np.unique([*joints, ends[-1]])
    if edges[0] < 2 or np.diff(edges).min() < 1:
        raise DataError(
            f"split={split!r} with folds={folds} leaves {first} of {ends[-1]} samples to train on "
            "and too few to test. Choose a split inside the record, or fewer folds."
        )
    return list(map(slice, edges.tolist(), edges[1:].tolist()))


def rows_before(runs: Sequence[xr.Dataset], stop: int) -> list[xr.Dataset]:
    """The first `stop` rows of the runs."""
    kept = []
    for run in runs:
        if stop > 0:
            kept.append(run.isel(time=slice(stop)))
        stop -= run.sizes["time"]
    return kept
