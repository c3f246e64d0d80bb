"""El Niño forecasts by `fit` with no method, beside a tuned linear inverse model and XRO.

    python benchmarks/climate.py DATA [stated] [rolling] [speed]

DATA is the folder that holds `climate/`. The error is the RMSE in K of monthly Niño 3.4, pooled
over leads of 3, 6, 9 and 12 months, from every test month whose last lead is in the test years.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import xarray as xr

import fieldfit as ff

LEADS = np.array([3, 6, 9, 12])
NINO = ff.Region(lat=(-5, 5), lon=(190, 240))
# First and last year of training, then of the test.
STATED = {"Kaplan": (1950, 1989, 1990, 2014), "ORAS5": (1979, 2004, 2005, 2024)}
ROLLING = {
    "Kaplan": [(year - 40, year - 1, year, year + 14) for year in range(1896, 2002, 15)],
    "ORAS5": [(1979, year - 1, year, year + 4) for year in range(1995, 2021, 5)],
}


def records(folder: Path) -> dict[str, xr.Dataset]:
    return {
        "Kaplan": xr.load_dataset(folder / "kaplan_sst_eqpac_1856-2014.nc"),
        "ORAS5": xr.load_dataset(folder / "XRO_indices_oras5.nc").drop_vars("month"),
    }


def nino(data: xr.Dataset) -> xr.DataArray:
    if "Nino34" in data:
        return data["Nino34"]
    box = data["sst"].sel(lat=slice(-5, 5), lon=slice(-170, -120))
    return box.weighted(np.cos(np.radians(box["lat"]))).mean(["lat", "lon"])


class Split:
    """Training years, and the starts and true values (starts, leads) of the test years."""

    def __init__(self, data: xr.Dataset, years: tuple[int, int, int, int]) -> None:
        year = data["time"].dt.year.values
        self.data = data
        self.fitted = (year >= years[0]) & (year <= years[1])
        self.train = data.isel(time=self.fitted)
        self.at = np.flatnonzero((year >= years[2]) & (year <= years[3]))[: -LEADS[-1]]
        self.truth = nino(data).values[self.at[:, None] + LEADS]

    def error(self, forecast: np.ndarray) -> float:
        return float(np.sqrt(np.mean((forecast - self.truth) ** 2)))

    def fit(self, method: object = None) -> ff.Model:
        target = "Nino34" if "Nino34" in self.data else NINO
        return ff.fit(self.train, method, target=target, horizon=12)

    def forecast(self, model: ff.Model, members: int = 0) -> np.ndarray:
        starts = self.data["time"].values[self.at]
        result = model.forecast(self.data, 12, starts=starts, members=members, rng=0)
        return nino(result).values[:, LEADS - 1]

    def coverage(self, model: ff.Model, members: int = 100) -> float:
        low, high = np.quantile(self.forecast(model, members), [0.05, 0.95], axis=2)
        return float(np.mean((low <= self.truth) & (self.truth <= high)))

    def anomalies(self) -> tuple[xr.Dataset, np.ndarray]:
        """The record less the training years' monthly means, and those of Niño 3.4 at the leads."""
        means = self.train.groupby("time.month").mean()
        usual = means.sel(month=self.data["time"].dt.month).drop_vars("month")
        return self.data - usual, nino(usual).values[self.at[:, None] + LEADS]


def tuned_lim(split: Split) -> np.ndarray:
    """The textbook model, with the modes and lag that do best in five blocks of training time."""
    anomalies, usual = split.anomalies()
    index = nino(anomalies).values
    if "sst" in anomalies:
        field = anomalies["sst"] * np.sqrt(np.cos(np.radians(anomalies["lat"])))
        values = field.stack(cell=["lat", "lon"]).dropna("cell").values.astype(float)
        patterns = np.linalg.svd(values[split.fitted], full_matrices=False)[2][:30]
        states, sizes = values @ patterns.T, range(2, 31)
    else:
        states, sizes = anomalies.to_dataarray().values.T.astype(float), [len(anomalies)]
    rows = np.flatnonzero(split.fitted)

    def forecast(size: int, lag: int, used: np.ndarray, starts: np.ndarray) -> np.ndarray:
        s, pairs = states[:, :size], used[np.isin(used + lag, used)]
        values, vectors = np.linalg.eig(np.linalg.lstsq(s[pairs], s[pairs + lag])[0])
        readout = np.linalg.solve(vectors, np.linalg.lstsq(s[used], index[used])[0])
        growth = (values[:, None] + 0j) ** (LEADS / lag)
        return (s[starts] @ vectors @ (growth * readout[:, None])).real

    def held_out_error(setting: tuple[int, int]) -> float:
        total = 0.0
        for block in np.array_split(rows, 5):
            starts = block[: -LEADS[-1]]
            predicted = forecast(*setting, np.setdiff1d(rows, block), starts)
            total += np.sum((predicted - index[starts[:, None] + LEADS]) ** 2)
        return total

    best = min(((size, lag) for size in sizes for lag in range(1, 7)), key=held_out_error)
    return forecast(*best, rows, split.at) + usual


def xro_hindcast(train: xr.Dataset, starts: xr.Dataset, members: int = 0) -> xr.Dataset:
    """XRO with one harmonic, as its makers call it."""
    from XRO import XRO

    with warnings.catch_warnings(action="ignore"):
        model = XRO(ncycle=12, ac_order=1)
        noise = {"ncopy": members, "seed": 0} if members else {"noise_type": "zero"}
        return model.reforecast(model.fit_matrix(train), starts, n_month=12, **noise)


def xro(split: Split) -> np.ndarray:
    anomalies, usual = split.anomalies()
    result = xro_hindcast(anomalies.isel(time=split.fitted), anomalies.isel(time=split.at))
    return result["Nino34"].squeeze().transpose("init", "lead").values[:, LEADS] + usual


def timed(work: Callable[[], object]) -> tuple[float, object]:
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def compare(name: str, data: xr.Dataset, splits: list[tuple[int, int, int, int]]) -> None:
    """A line for each split, and the paired differences if there are several."""
    peers = {"tuned LIM": tuned_lim} | ({"XRO": xro} if name == "ORAS5" else {})
    columns = [name, "fieldfit", *peers, "90% covers", "Seconds", "Chosen"]
    print("\n| " + " | ".join(columns) + " |\n" + "| --- " * len(columns) + "|")
    rows = []
    for years in splits:
        split = Split(data, years)
        seconds, model = timed(split.fit)
        errors = [split.error(split.forecast(model))]
        errors += [split.error(peer(split)) for peer in peers.values()]
        rows.append([*errors, split.coverage(model)])
        cells = ["{}-{}, then {}-{}".format(*years), *(f"{value:.3f}" for value in rows[-1])]
        print("| " + " | ".join(cells) + f" | {seconds:.1f} | {model.method} |", flush=True)
    if len(splits) > 1:
        ours, *theirs, coverage = np.array(rows).T
        print(f"\nMean error {ours.mean():.3f} K, mean coverage {coverage.mean():.1%}.")
        for peer, gain in zip(peers, theirs - ours, strict=True):
            print(
                f"Ahead of {peer} by {gain.mean():.3f} ± {gain.std(ddof=1) / len(gain) ** 0.5:.3f} "
                f"K (one standard error), in {np.sum(gain > 0)} of {len(gain)} splits."
            )


def speed(data: xr.Dataset) -> None:
    """The same seasonal model, fitted and then run as a hindcast of 100 members."""
    split, method = Split(data, STATED["ORAS5"]), ff.Autoregressive(False, 1, 1, 1)
    ours = min(timed(lambda: split.forecast(split.fit(method), 100))[0] for _ in range(3))
    starts = data.isel(time=split.at)
    theirs = min(timed(lambda: xro_hindcast(split.train, starts, 100))[0] for _ in range(2))
    print(
        f"\nFit and hindcast: {ours:.3f} s, XRO {theirs:.2f} s, {theirs / ours:.0f} times as long."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", help="stated, rolling or speed; by default all")
    options = parser.parse_args()
    parts, data = options.parts or ["stated", "rolling", "speed"], records(options.data / "climate")
    for name, record in data.items():
        if "stated" in parts:
            compare(name, record, [STATED[name]])
        if "rolling" in parts:
            compare(name, record, ROLLING[name])
    if "speed" in parts:
        speed(data["ORAS5"])


if __name__ == "__main__":
    main()
