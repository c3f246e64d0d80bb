"""The demos print what they claim to show, and write a report."""

import re

import pytest

import fieldfit as ff
from fieldfit.demos import run_demo


def run(name, folder):
    printed = run_demo(name, folder / "report.html")
    page = (folder / "report.html").read_text(encoding="utf-8")
    return printed, re.findall(r'alt="(.*?)"', page)


def numbers(printed, start):
    line = next(line for line in printed.splitlines() if line.strip().startswith(start))
    return [float(n) for n in re.findall(r"\d[\d.e-]*", line.strip().removeprefix(start))]


def test_the_ocean_is_forecast_with_skill(tmp_path):
    printed, pictures = run("ocean", tmp_path)
    assert "clearly beats persistence" in printed and "clearly beats climatology" in printed
    assert "A held-out forecast of sst" in pictures


def test_only_the_linear_model_loses_lorenzs_attractor(tmp_path):
    printed, pictures = run("lorenz", tmp_path)
    spread = numbers(printed, "Data (fig. 2)")
    assert numbers(printed, "Genetic algorithm (fig. 3)") == pytest.approx(spread, rel=0.15)
    assert numbers(printed, "Polynomial(), the default") == pytest.approx(spread, rel=0.15)
    assert numbers(printed, "Linear model (fig. 4)")[2] < spread[2] / 2
    assert "dz/dt = -2.667 z + 1 x*y" in printed
    assert "The attractor" in pictures


def test_the_rod_gains_from_higher_orders(tmp_path):
    printed, pictures = run("rod", tmp_path)
    ratios = numbers(printed, "error, order 1 over order 2")
    assert len(ratios) == 7 and min(ratios) > 2
    assert numbers(printed, "Volterra()")[0] < numbers(printed, "Volterra(order=1)")[0] / 20
    assert {"On unseen inputs", "Step responses", "Volterra kernels"} <= set(pictures)


def test_a_bad_name_or_path_is_refused_before_the_work(tmp_path):
    with pytest.raises(ff.DataError, match="ocean, lorenz, rod"):
        run_demo("wake", tmp_path / "report.html")
    with pytest.raises(ff.DataError, match="folder"):
        run_demo("rod", tmp_path / "absent" / "report.html")
