"""The result of a validation."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from fieldfit.model import Model

FORECASTERS = ("model", "persistence", "climatology", "linear")
_SHOWN_LEADS = 12


@dataclass(frozen=True, eq=False, repr=False)
class Skill:
    """Held-out skill of the `model`, `persistence`, `climatology` and a plain `linear` model.

    All scores are of anomalies. `correlation`, `rmse` and `gain` score the forecast without noise;
    `crps` and `coverage` (of the 90% interval) score the ensemble. `gain` is the share by which
    the model's RMSE lies below the forecaster's.

    Attributes
    ----------
    scores
        Dimensions (forecaster, lead, series). The series are the target, first, and each variable.
    intervals
        The scores' 90% block-bootstrap intervals, with a further dimension `bound`.
    by_month
        The scores for each `month` of the start; None if the data have no dates.
    maps
        For each score's name, its fields (forecaster, lead, space).
    models
        The model of each fold.
    starts
        The number of forecasts.
    """

    scores: xr.Dataset
    intervals: xr.Dataset
    by_month: xr.Dataset | None
    maps: dict[str, xr.Dataset]
    models: tuple[Model, ...]
    starts: int

    @property
    def target(self) -> str:
        """The name of the first series."""
        return str(self.scores["series"].values[0])

    def beats(self, forecaster: str) -> float:
        """The last lead at which the model's gain over `forecaster` is beyond noise, or 0.

        Leads count from the first at which it is, until one at which it no longer is.
        """
        low = self.intervals["gain"].sel(forecaster=forecaster, bound="low").isel(series=0)
        ahead = low.values > 0
        first = int(ahead.argmax())
        length = int(np.append(ahead[first:], False).argmin())
        return low["lead"].values[first + length - 1].item() if length else 0

    def to_dataset(self) -> xr.Dataset:
        """All scores in one Dataset: `rmse`, `rmse_interval`, `rmse_by_month`, `rmse_of_sst`..."""
        merged = self.scores.copy()
        for suffix, part in (("interval", self.intervals), ("by_month", self.by_month or {})):
            merged.update({f"{name}_{suffix}": part[name] for name in part})
        for score, fields in self.maps.items():
            merged.update({f"{score}_of_{name}": fields[name] for name in fields})
        return merged

    def summary(self) -> str:
        """A table of the target's scores by lead, under the verdict."""
        scores = self.scores.isel(series=0)
        leads, unit = scores["lead"].values, scores["lead"].attrs["units"]
        unit = "" if unit == "1" else f" {unit}"
        trained = ", ".join(model.training.last for model in self.models)
        lines = [f"Skill for {self.target}: {self.starts} forecasts, trained up to {trained}"]
        for name in FORECASTERS[1:]:
            reach = self.beats(name)
            verdict = f"clearly beats {name} up to" if reach else f"doesn't clearly beat {name}"
            end = f" lead {reach:g}{unit}" + ", the longest tested" * bool(reach == leads[-1])
            lines.append(f"  The model {verdict}{end * bool(reach)}.")

        header = (
            "lead",
            "correlation",
            "RMSE",
            "(90% interval)",
            *FORECASTERS[1:],
            "CRPS",
            "in 90%",
        )
        rows = [header]
        for k in np.unique(np.linspace(0, len(leads) - 1, _SHOWN_LEADS).round().astype(int)):
            own = scores.isel(lead=k, forecaster=0)
            low, high = self.intervals["rmse"].isel(series=0, lead=k, forecaster=0).values
            rmse = [_number(value) for value in scores["rmse"].isel(lead=k).values]
            first = (f"{leads[k]:g}", _number(own["correlation"], ".3f"), rmse[0])
            last = (_number(own["crps"]), _number(own["coverage"], ".0%"))
            rows.append((*first, f"({low:.3g} to {high:.3g})", *rmse[1:], *last))  # type: ignore[arg-type]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.rjust, row, widths)) for row in rows]
        return "\n".join([*lines, "", *table])

    def __repr__(self) -> str:
        return self.summary()


def _number(value: float | xr.DataArray, form: str = ".3g") -> str:
    return "-" if np.isnan(float(value)) else format(float(value), form)
