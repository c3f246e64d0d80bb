"""Whole processes: start-up, the first run's compilation, and each command."""

import os
import subprocess
import sys
import time
from pathlib import Path

from speed_fields import field
from timing import best_time, command, heading, row

import fieldfit as ff


def start_up(folder):
    folder = Path(folder)
    table, model = folder / "small.csv", folder / "model.nc"
    ff.systems.lorenz63(noise=0.01, rng=0).to_dataframe().to_csv(table)
    line = [sys.executable, "-c", "import xarray"]
    floor = best_time(lambda: subprocess.run(line, check=True), 9)

    heading("Start-up, whole process")
    row("`--help`", best_time(lambda: command("--help"), 9), "`import xarray`", floor)
    for method in ("linear", "polynomial", "autoregressive"):
        command("fit", table, "--method", method, "-o", model)
        for suffix in ("csv", "nc"):
            arguments = "forecast", model, table, "--steps", 12, "-o", folder / f"out.{suffix}"
            ours = best_time(lambda arguments=arguments: command(*arguments), 9)
            work = f"`forecast` of 2,000 rows, {method}, to .{suffix}"
            row(work, ours, "`import xarray`", floor, f"{ours / floor:.2f}× its time")


def commands(folder):
    folder = Path(folder)
    small, large, model = folder / "small.csv", folder / "large.nc", folder / "model.nc"
    ff.systems.lorenz63(noise=0.01, rng=0).to_dataframe().to_csv(small)
    field(600, 90, 180).to_netcdf(large)
    heading("Commands with no settings, whole process")
    for name, data in (("2,000 × 3 table", small), ("600 × 90 × 180 field", large)):
        empty = {**os.environ, "NUMBA_CACHE_DIR": str(folder / f"cache-{data.stem}")}
        began = time.perf_counter()
        command("fit", data, "-o", model, env=empty)
        row(f"`fit`, {name}, first run ever", time.perf_counter() - began, note="compiles")
        ensemble = "--steps", 12, "--members", 100, "-o", folder / "out.nc"
        for work, arguments in (
            ("`fit`", ("fit", data, "-o", model)),
            ("`forecast`, 100 members", ("forecast", model, data, *ensemble)),
            (
                "`simulate`, 5,000 steps",
                ("simulate", model, "--steps", 5000, "-o", folder / "s.nc"),
            ),
            ("`validate`", ("validate", data)),
            ("`explain --report`", ("explain", model, "--report", folder / "report.html")),
        ):
            row(f"{work}, {name}", best_time(lambda arguments=arguments: command(*arguments), 2))
    for name in ("ocean", "lorenz", "rod"):
        demo = "demo", name, "-o", folder / "report.html"
        row(f"`demo {name}`", best_time(lambda demo=demo: command(*demo), 1))
