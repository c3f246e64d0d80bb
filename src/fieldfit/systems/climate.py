"""A toy ocean for examples and tests. It imitates sea temperature and is fitted to no data."""

import numpy as np
import scipy
import xarray as xr

from fieldfit.errors import check_count
from fieldfit.systems.checks import Seed

LATITUDE, LONGITUDE = np.arange(-87.5, 90, 5), np.arange(2.5, 360, 5)
# Each is (latitude, longitude, half-width in latitude, half-width in longitude).
CONTINENTS = [
    (50, 260, 24, 36),
    (-15, 301, 32, 17),
    (5, 20, 35, 24),
    (50, 75, 26, 70),
    (-25, 134, 12, 20),
]
# Patches of red noise: place, standard deviation in K, and memory in months.
PATCHES = [
    ((40, 185, 12, 35), 0.7, 14),
    ((40, 320, 18, 25), 0.5, 24),
    ((-10, 75, 15, 25), 0.4, 5),
    ((-45, 220, 12, 45), 0.5, 8),
]
SPIN_UP = 120


def ocean(years: int = 60, rng: Seed = None) -> xr.Dataset:
    """Make a synthetic monthly record of sea temperature on a global 5° grid, from January 1960.

    It is the sum of a seasonal cycle, a damped four-year oscillation in the tropical Pacific
    that noise drives and that peaks near December, four patches of red noise, and local noise.

    Parameters
    ----------
    years
        The length of the record.
    rng
        Seed or generator.

    Returns
    -------
    Dataset
        `sst` (time, lat, lon) in °C, NaN on land.
    """
    check_count("years", years)
    random = np.random.default_rng(rng)
    months = 12 * years
    phase = 2 * np.pi * np.arange(12) / 12

    # Warmth in the east discharges the heat stored in the west; growth is fastest in September.
    states = np.zeros((SPIN_UP + months, 2 + len(PATCHES)))
    memory = np.exp([-1 / patch[2] for patch in PATCHES])
    growth = -0.07 + 0.14 * np.cos(phase - phase[8])
    maps = [scipy.linalg.expm(np.array([[rate, 0.135], [-0.135, -0.02]])) for rate in growth]
    kicks = random.normal(size=states.shape) * [0.2, 0.2, *np.sqrt(1 - memory**2)]
    for k, state in enumerate(states[:-1]):
        states[k + 1] = kicks[k] + [*maps[k % 12] @ state[:2], *memory * state[2:]]
    patterns = [
        1.3 * _bump(0, 235, 10, 45) - 0.3 * _bump(30, 190, 10, 30) + 0.2 * _bump(-5, 70, 15, 25),
        0.5 * _bump(0, 160, 12, 25),
        *(size * _bump(*place) for place, size, _ in PATCHES),
    ]

    latitude = np.radians(LATITUDE)[:, None]
    mean = 1 + 27 * np.cos(latitude) ** 2 - 3 * _bump(0, 260, 10, 40)
    season = 3 * np.sin(2 * latitude) * np.cos(phase - phase[7])[:, None, None]
    sst = mean + np.tile(season, (years, 1, 1)) + np.tensordot(states[SPIN_UP:], patterns, 1)
    sst += 0.15 * random.normal(size=sst.shape)
    land = np.max([_bump(*place) for place in CONTINENTS], axis=0) > np.exp(-1)
    sst[:, land | (LATITUDE[:, None] < -70)] = np.nan

    attrs = {"long_name": "synthetic sea surface temperature", "units": "degC"}
    return xr.Dataset(
        {"sst": (("time", "lat", "lon"), sst.astype(np.float32), attrs)},
        {
            "time": xr.date_range("1960-01-01", periods=months, freq="MS", unit="s"),
            "lat": ("lat", LATITUDE, {"long_name": "latitude", "units": "degrees_north"}),
            "lon": ("lon", LONGITUDE, {"long_name": "longitude", "units": "degrees_east"}),
        },
    )


def _bump(lat: float, lon: float, height: float, width: float) -> np.ndarray:
    east = (LONGITUDE - lon + 180) % 360 - 180
    return np.exp(-(((LATITUDE[:, None] - lat) / height) ** 2) - (east / width) ** 2)
