"""Model files of every released format open, and forecast as they did when they were saved."""

from pathlib import Path

import pytest
import xarray as xr

import fieldfit as ff
from fieldfit.methods.registry import METHODS

MODELS = sorted((Path(__file__).parent / "models").glob("format-*/*.model.nc"))


@pytest.mark.filterwarnings("ignore::fieldfit.ExtrapolationWarning")
@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_released_file_opens_whole(path):
    model = ff.load(path)
    saved = xr.load_datatree(path.with_name(path.name.replace("model", "results")))
    history, forecast = saved["history"].dataset, saved["forecast"].to_dataset()
    found = model.forecast(history, forecast.sizes["lead"], starts=forecast["init"])
    xr.testing.assert_allclose(found, forecast, rtol=1e-6)
    xr.testing.assert_allclose(model.coefficients, saved["equations"]["coefficients"])
    assert len(model.candidates) == saved.attrs["candidates"]
    assert model.summary().startswith(type(model.method).__name__)
    members = model.forecast(history, 2, starts=forecast["init"], members=5, rng=0)
    assert all(spread.max() > 0 for spread in members.std("member").values())


def test_every_method_has_a_released_file():
    saved = {type(ff.load(path).method) for path in MODELS}
    assert saved == set(METHODS.values()) - {ff.Automatic}
