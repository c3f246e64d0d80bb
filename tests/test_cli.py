import os
import subprocess
import sys
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fieldfit as ff
from fieldfit.cli import main
from fieldfit.cli.options import Settings
from fieldfit.methods.registry import METHODS

LINEAR = "--method linear --modes 4 --lag 1"


@pytest.fixture
def fieldfit(tmp_path, monkeypatch, capsys, ocean):
    """Runs a command line in a folder that holds ocean.nc, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    ocean.to_netcdf("ocean.nc")

    def run(line):
        main(line.split())
        return capsys.readouterr().out

    return run


def test_the_commands_mirror_the_library(fieldfit, ocean):
    assert "4 modes" in fieldfit(f"fit ocean.nc {LINEAR} -o model.nc")
    model = ff.fit(ocean, ff.Linear(4, 1))
    fieldfit("forecast model.nc ocean.nc --steps 3 --members 2 --rng 1 --starts 1980-01 -o f.nc")
    expected = model.forecast(ocean, 3, starts="1980-01", members=2, rng=1)
    xr.testing.assert_allclose(xr.load_dataset("f.nc"), expected)
    fieldfit("simulate model.nc --steps 2 --anomalies -o run.csv")
    expected = model.simulate(steps=2, anomalies=True)["sst"].values.ravel()
    np.testing.assert_allclose(pd.read_csv("run.csv")["sst"], expected, atol=1e-9)
    assert "Linear(modes=4, lag=1" in fieldfit("explain model.nc")


def test_every_setting_of_a_method_is_an_option(fieldfit):
    settings = {field.name for method in METHODS.values() for field in fields(method)}
    assert settings == {field.name for field in fields(Settings)} - {"method"}
    u = np.random.default_rng(0).normal(size=200)
    pd.DataFrame({"u": u, "y": np.roll(u, 2) ** 2}).to_csv("table.csv", index=False)
    options = "--order 2 --size 3,2 --poles 0.5 --ridge 0.01 --delay 1 --no-offset --initial rest"
    fieldfit(f"fit table.csv --inputs u --method volterra {options} -o model.nc")
    found = ff.load("model.nc").method
    assert (found.size, found.ridge, found.delay, found.initial) == ((3, 2), 0.01, 1, "rest")


def test_validate_prints_and_writes_the_skill(fieldfit, ocean):
    line = f"validate ocean.nc {LINEAR} --target lat=-9:9,lon=190:240 --horizon 3 --split 1980"
    assert "clearly beats climatology" in fieldfit(f"{line} -o skill.nc")
    region = ff.Region(lat=(-9, 9), lon=(190, 240))
    skill = ff.validate(ocean, ff.Linear(4, 1), target=region, horizon=3, split="1980")
    np.testing.assert_allclose(xr.load_dataset("skill.nc")["rmse"], skill.scores["rmse"])


def test_planned_inputs_come_from_a_file(fieldfit, linear_process):
    u = np.tile([0.0, 1, 1, 0.5, 0, 0.2, 0.7], 10)
    table = linear_process(-np.eye(1), np.zeros((1, 1)), 70, 0.5, np.ones(1), u).to_dataframe()
    table.iloc[:60].to_csv("past.csv")
    table[["u"]].iloc[60:].to_csv("plan.csv")
    fieldfit("fit past.csv --inputs u --method linear --lag 1 -o model.nc")
    fieldfit("simulate model.nc past.csv --inputs plan.csv -o run.csv")
    pd.testing.assert_frame_equal(pd.read_csv("run.csv", index_col=0), table[["x"]].iloc[60:])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit absent.nc -o out.nc", "no file absent.nc"),
        ("fit ocean.nc -o ocean.nc", "one of the inputs"),
        ("fit oce*.nc -o ./ocean.nc", "one of the inputs"),
        ("fit ocean.nc -o out.nc --report out.nc", "own name"),
        ("fit ocean.nc -o nowhere/out.nc", "folder"),
        ("fit ocean.nc --lag 2 -o out.nc", "--method linear"),
        ("fit ocean.nc --modes many -o out.nc", "whole number"),
        ("fit ocean.nc --method polynomial --ridge 1,2 -o out.nc", "ridge"),
        ("fit ocean.nc --method autoregressive --ridge some -o out.nc", "ridge"),
        ("fit ocean.nc --inputs wind -o out.nc", "'wind'"),
        ("fit ocean.nc --target lat=5 -o out.nc", "two numbers"),
        ("fit ocean.nc", "--output"),
        ("forecast ocean.nc ocean.nc --steps 2 -o out.nc", "not a fieldfit model"),
        ("forecast model.nc ocean.nc --steps 2 -o out.txt", ".csv"),
    ],
)
def test_a_refusal_is_one_line_and_writes_nothing(fieldfit, capsys, tmp_path, line, cause):
    before = (tmp_path / "ocean.nc").read_bytes()
    with pytest.raises(SystemExit) as caught:
        fieldfit(line)
    message = capsys.readouterr().err
    assert caught.value.code
    assert cause in message
    assert message.count("\n") == 1
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


def test_a_small_forecast_loads_neither_numba_nor_matplotlib(fieldfit):
    ff.systems.lorenz63(300).to_dataframe().to_csv("lorenz.csv")
    fieldfit("fit lorenz.csv --method polynomial -o model.nc")
    line = "forecast model.nc lorenz.csv --steps 12 -o f.csv".split()  # noqa: SIM905
    script = (
        f"import sys; from fieldfit.cli import main; main({line});"
        "assert not {'numba', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    truth = ff.systems.lorenz63(312)["x"][300:]
    np.testing.assert_allclose(pd.read_csv("f.csv")["x"], truth, atol=1e-3)


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_long_work_shows_a_bar_on_a_terminal():
    script = (
        "import time; from fieldfit import progress; from fieldfit.cli import terminal\n"
        "terminal._PATIENCE = 0\n"
        "with terminal._progress_bar(): progress.advance('Working', 1, 4); time.sleep(1.5)"
    )
    screen, terminal = os.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    subprocess.run([sys.executable, "-c", script], stderr=terminal, env=environment, check=True)
    assert b"Working" in os.read(screen, 100_000)
