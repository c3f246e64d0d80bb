"""Volterra models of simulated and measured processes.

    python benchmarks/process.py DATA [paper] [simulated] [peltier]

DATA is the folder that holds `process/`.
"""

import argparse
import time
import timeit
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import fieldfit as ff
from fieldfit.diagnostics import between_sensors, error_indices, place_sensors

SIZES = range(3, 10)
PERIODS = (5, 10, 15, 20, 25, 35, 40, 50, 60, 70)
THERMISTORS = {f"thermistor_{k}": z for k, z in enumerate((3, 8, 13, 18, 23, 28, 33, 43))}


def fastest(call: Callable[[], object], repeat: int = 5) -> float:
    return min(timeit.repeat(call, number=1, repeat=repeat))


def timed_fit(data: object, method: ff.Volterra, inputs: list[str]) -> tuple[ff.Model, float]:
    began = time.process_time()
    return ff.fit(data, method, inputs=inputs), time.process_time() - began


def free_run(model: ff.Model, data: xr.Dataset, window: int) -> xr.Dataset:
    planned = data[model.encoding.input_layout.labels()].isel(time=slice(window, None))
    return model.simulate(data.isel(time=slice(window)), inputs=planned)


def errors(model: ff.Model, data: xr.Dataset, window: int) -> np.ndarray:
    return error_indices(data, free_run(model, data, window))["error"].values.ravel()


def rms(*parts: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.concatenate(parts, axis=None) ** 2)))


def paper(folder: Path) -> None:
    """One constant input from rest, scored on the data that were fitted."""

    def run(data: xr.Dataset, order: int, size: int) -> xr.Dataset:
        return free_run(
            ff.fit(data, ff.Volterra(order, "laguerre", size, 0.6), inputs="u"), data, 1
        )

    def row(label: str, values: list[float], form: str) -> None:
        print(f"{label:26}" + "".join(f"{value:{form}}" for value in values))

    print("The paper's experiment: mean absolute error of order 1 over order 2 (paper: 14 to 32)")
    row("N", list(SIZES), "9d")
    for step, duration in ((0.01, 2), (0.02, 4), (0.05, 4), (0.1, 6), (0.1, 10), (0.2, 20)):
        data = ff.systems.catalytic_rod(np.full(round(duration / step) + 1, 1.4), step)
        mae = [[error_indices(data, run(data, k, n))["mae"].item() for k in (1, 2)] for n in SIZES]
        row(f"step {step}, to t = {duration}", [first / second for first, second in mae], "9.3g")
    data = ff.systems.catalytic_rod(np.full(81, 1.4), 0.05)
    times = np.array([[fastest(partial(run, data, k, n), 20) for n in SIZES] for k in (1, 2)])
    print("To fit and run at step 0.05, to t = 4 (paper: a ratio of at most 1.15)")
    row("order 1, ms", list(1000 * times[0]), "9.1f")
    row("order 2 over order 1", list(times[1] / times[0]), "9.2f")


def simulated(folder: Path) -> None:
    """Fit samples 400 to 4,999, and run freely over the other 3,000."""
    systems = {
        "rod": (ff.systems.catalytic_rod, -1, 2, 1),
        "wafer": (ff.systems.wafer, 0.2, 0.8, 3),
        "crystal": (ff.systems.crystal, 1000, 1500, 3),
    }
    print("Unseen inputs: mean absolute error. Order 1 is the best of many in hindsight.")
    for name, (system, low, high, channels) in systems.items():
        for seed in range(3):
            signal = ff.systems.steps(8000, low, high, channels=channels, rng=seed)
            data = system(signal).isel(time=slice(400, None))
            inputs = [str(v) for v in data.data_vars if v != "temperature"]
            train = data.isel(time=slice(4600))
            model, seconds = timed_fit(train, ff.Volterra(), inputs)
            grid = [(size, pole) for size in (4, 6, 8) for pole in (0.6, 0.7, 0.8, 0.85, 0.9, 0.95)]
            linear = [ff.Volterra(1), *(ff.Volterra(1, None, *pair, ridge=0) for pair in grid)]
            models = [model, *(ff.fit(train, method, inputs=inputs) for method in linear)]
            ours, *others = (np.abs(errors(each, data, 4600)).mean() for each in models)
            print(
                f"{name:8} seed {seed}: {ours:.3g}, order 1 {min(others):.3g}, ratio "
                f"{min(others) / ours:.1f}; order {model.method.order} in {seconds:.1f} s"
            )


def peltier(folder: Path) -> None:
    """Voltage to eight thermistors. Each test run starts from its first 120 samples."""
    runs = {}
    for period in PERIODS:
        values = pd.read_csv(folder / f"rod_peltier/al_{period}s.csv", skiprows=3).dropna().values
        times = np.arange(values[0, 0], values[-1, 0], 0.5)
        columns = zip(["voltage", *THERMISTORS], values[:, [1, *range(3, 11)]].T, strict=True)
        table = {name: ("time", np.interp(times, values[:, 0], v)) for name, v in columns}
        runs[period] = xr.Dataset(table, {"time": 0.5 * np.arange(len(times))})

    print("Peltier rod: free-run RMSE in °C")
    splits = (20, 35, 50), (10, 25, 60), (15, 40, 5), (25, 50, 70), (10, 35, 60), (15, 25, 50)
    for test in splits:
        train = [runs[period] for period in PERIODS if period not in test]
        model, seconds = timed_fit(train, ff.Volterra(), ["voltage"])
        error = rms(*(errors(model, runs[period], 120) for period in test))
        print(f"test on {test} s: {error:.4f}; order {model.method.order} in {seconds:.1f} s")

    print("At a thermistor left out: the spline through the model's run, and through the readings")
    for name, z in list(THERMISTORS.items())[1:-1]:
        others = {other: place for other, place in THERMISTORS.items() if other != name}
        fields = {p: place_sensors(run.drop_vars(name), others) for p, run in runs.items()}
        train = [fields[period] for period in PERIODS if period not in splits[0]]
        model = ff.fit(train, ff.Volterra(), inputs="voltage")
        modelled, read = [], []
        for period in splits[0]:
            truth, field = runs[period][name].values[120:], fields[period]
            modelled.append(
                between_sensors(free_run(model, field, 120), z=z)["field"].values - truth
            )
            read.append(between_sensors(field, z=z)["field"].values[120:] - truth)
        bias = np.concatenate(modelled).mean()
        print(f"{z} mm: {rms(*modelled):.4f} (of which a constant {bias:+.4f}), {rms(*read):.4f}")


def main() -> None:
    parts = {part.__name__: part for part in (paper, simulated, peltier)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ff.ExtrapolationWarning)
    for name in arguments.parts or parts:
        parts[name](arguments.data / "process")
        print(flush=True)


if __name__ == "__main__":
    main()
