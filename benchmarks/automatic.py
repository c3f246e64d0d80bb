"""`fit` with no method, on measured processes, flows and records whose right answer is known.

    python benchmarks/automatic.py DATA [processes] [lorenz] [wakes] [sensors] [chance] [growth]

DATA is the folder that holds `process/` and `flow/`. Times are CPU seconds.
"""

import argparse
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import flows
import numpy as np
import pandas as pd
import scipy
import xarray as xr

import fieldfit as ff

Case = tuple[str, list[xr.Dataset], list[xr.Dataset], list[str], int]


def table(**columns: np.ndarray) -> xr.Dataset:
    return pd.DataFrame(columns).rename_axis("time").to_xarray()


def timed_fit(data: object, method: object = None, **options: object) -> tuple[ff.Model, float]:
    began = time.process_time()
    model = ff.fit(data, method, **options)
    return model, time.process_time() - began


def peltier_run(path: Path) -> xr.Dataset:
    values = pd.read_csv(path, skiprows=3).dropna().to_numpy()
    times = np.arange(values[0, 0], values[-1, 0], 0.5)
    columns = {"voltage": 1} | {f"thermistor_{k}": 3 + k for k in range(8)}
    return table(**{n: np.interp(times, values[:, 0], values[:, c]) for n, c in columns.items()})


def process_cases(folder: Path) -> Iterator[Case]:
    """Each case's name, training runs, test runs, inputs, and the samples that start a test."""
    box = scipy.io.loadmat(folder / "SNLS80mV.mat")
    box = table(u=box["V1"][0], y=1000 * box["V2"][0])
    parts = [box.isel(time=part) for part in np.s_[40650:105712, 105712:127400, 100:40575]]
    yield "Silverbox: multisine, arrow (mV)", parts[:1], parts[1:], ["u"], 50

    tanks = pd.read_csv(folder / "dataBenchmark.csv")
    first, second = (table(u=tanks[f"u{part}"], y=tanks[f"y{part}"]) for part in ("Est", "Val"))
    yield "Tanks (V)", [first], [second], ["u"], 50

    names = ["u1", "u2", "u3", "y1", "y2", "y3", "y4", "y5", "y6"]
    glass = table(**dict(zip(names, np.loadtxt(folder / "glassfurnace.dat").T[1:], strict=True)))
    parts = [glass.isel(time=part) for part in np.s_[:900, 900:]]
    yield "Glass furnace", parts[:1], parts[1:], names[:3], 50

    train, test = (
        [peltier_run(folder / "rod_peltier" / f"al_{period}s.csv") for period in periods]
        for periods in ((5, 10, 15, 25, 40, 60, 70), (20, 35, 50))
    )
    yield "Peltier rod: 20, 35, 50 s (°C)", train, test, ["voltage"], 120


def free_run_error(model: ff.Model, run: xr.Dataset, inputs: list[str], window: int) -> float:
    rest = run.isel(time=slice(window, None))
    with warnings.catch_warnings(action="ignore", category=ff.ExtrapolationWarning):
        result = model.simulate(
            run.isel(time=slice(window)), rest.sizes["time"], inputs=rest[inputs] or None
        )
    squares = [(result[name].values - rest[name].values) ** 2 for name in result.data_vars]
    return float(np.sqrt(np.mean(squares)))


def free_runs(cases: Iterator[Case]) -> None:
    print("\n| Case | Free-run RMSE | Seconds | Chosen |\n" + "| --- " * 4 + "|")
    for name, train, test, inputs, window in cases:
        model, seconds = timed_fit(train, inputs=inputs)
        errors = ", ".join(f"{free_run_error(model, run, inputs, window):.3g}" for run in test)
        print(f"| {name} | {errors} | {seconds:.1f} | {model.method} |", flush=True)


def processes(data: Path) -> None:
    free_runs(process_cases(data / "process"))


def sensors(data: Path) -> None:
    """One sensor, and a record of 21 rows."""
    cells = scipy.io.loadmat(data / "flow" / "sloshing.mat")["xData"]
    runs = [table(x=cell[0]) for cell in cells[:, 1]]
    pelts = ff.read(data / "flow" / "hudson-bay-lynx-hare.csv")
    cases: list[Case] = [
        ("Sloshing, third run", runs[:2], runs[2:], [], 50),
        ("Lynx and hare, in sample", [pelts], [pelts], [], 2),
        ("Lynx alone, in sample", [pelts[["Lynx"]]], [pelts[["Lynx"]]], [], 2),
    ]
    free_runs(iter(cases))


def lorenz(data: Path) -> None:
    truth = {"x": {"x", "y"}, "y": {"x", "y", "x*z"}, "z": {"z", "x*y"}}
    print("\n| Noise on Lorenz | Exactly its terms | Seconds |\n" + "| --- " * 3 + "|")
    for noise in (0, 0.01, 0.05, 0.1, 0.2):
        fits = [timed_fit(ff.systems.lorenz63(2000, 0.01, noise=noise, rng=k)) for k in range(5)]
        tables = [model.coefficients.to_pandas() for model, _ in fits]
        exact = sum(
            {s: set(row.index[row != 0]) for s, row in t.iterrows()} == truth for t in tables
        )
        print(f"| {noise:.0%} | {exact} of 5 | {max(s for _, s in fits):.1f} |", flush=True)


def wakes(data: Path) -> None:
    print(
        "\n| Record | Modes | Error | Of Polynomial() | Seconds | Chosen |\n" + "| --- " * 6 + "|"
    )
    errors = []
    for name, record, step in flows.cases(data / "flow"):
        if "wake" in name:
            train, test = np.split(record, [int(0.6 * len(record))])
            model, seconds = timed_fit(train, dt=step)
            rival = ff.fit(train, ff.Polynomial(), dt=step)
            errors.append([flows.judge(each, train, test)[0] for each in (model, rival)])
            figures = "{} | {:.3f} | {:.3f}".format(record.shape[1], *errors[-1])
            print(f"| {name} | {figures} | {seconds:.1f} | {model.method} |", flush=True)
    print("\nMedians: {:.3f} and {:.3f}.".format(*np.median(errors, axis=0)))


def chance(data: Path, seeds: int = 40) -> None:
    """How often noise passes for structure."""
    print("\n| Process | Samples | Chosen |\n" + "| --- " * 3 + "|")
    step = np.array([[0.8, 0.3, 0], [-0.3, 0.8, 0], [0.2, 0, 0.5]])
    for name, matrix in (("White noise", 0 * step), ("Linear", step)):
        for count in (120, 600, 3000):
            chosen: Counter[str] = Counter()
            for seed in range(seeds):
                states = np.random.default_rng(seed).standard_normal((count, 3))
                for k in range(1, count):
                    states[k] += matrix @ states[k - 1]
                months = xr.date_range("1900", periods=count, freq="MS", unit="s")
                record = table(x=states[:, 0], y=states[:, 1], z=states[:, 2])
                chosen[type(ff.fit(record.assign_coords(time=months)).method).__name__] += 1
            counts = ", ".join(f"{method} {times}" for method, times in chosen.most_common())
            print(f"| {name} | {count} | {counts} |", flush=True)


def growth(data: Path) -> None:
    """How the time grows with the record, for one noisy sensor on Lorenz's system."""
    print("\n| Samples | Seconds |\n| --- | --- |")
    for count in (2_000, 20_000, 200_000):
        record = ff.systems.lorenz63(count, 0.02, noise=0.02, rng=0)[["x"]]
        print(f"| {count:,} | {timed_fit(record)[1]:.1f} |", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (processes, lorenz, wakes, sensors, chance, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    options = parser.parse_args()
    for name in options.parts or parts:
        parts[name](options.data)


if __name__ == "__main__":
    main()
