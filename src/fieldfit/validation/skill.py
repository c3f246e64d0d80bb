"""The result of a validation."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from fieldfit.model import Model
from fieldfit.numerics.arrays import Array, evenly

FORECASTERS = ("model", "persistence", "climatology", "linear")
_SHOWN_LEADS = 12
_LEAST_GAIN = 0.005
# A bootstrap of fewer forecasts than this can't tell a gain from luck.
_FEWEST_STARTS = 15

Spell = tuple[float, float] | None


def longest_spell(ahead: Array, leads: Array) -> Spell:
    """The first and last of the most `leads` in a row at which `ahead` holds."""
    edges = np.flatnonzero(np.diff(ahead, prepend=False, append=False)).reshape(-1, 2)
    spells = [(leads[begin].item(), leads[end - 1].item()) for begin, end in edges]
    return spells[np.diff(edges).argmax()] if spells else None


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

    def beats(self, forecaster: str) -> Spell:
        """The first and last lead of the longest spell in which the gain is beyond noise."""
        low = self.intervals["gain"].sel(forecaster=forecaster, bound="low").isel(series=0)
        ahead = (low.values > _LEAST_GAIN) & (self.starts >= _FEWEST_STARTS)
        return longest_spell(ahead, low["lead"].values)

    def verdict(self, forecaster: str) -> str:
        """What `beats` says, as a sentence."""
        spell, lead = self.beats(forecaster), self.scores["lead"]
        if spell is None:
            return f"The model doesn't clearly beat {forecaster}."
        (first, last), unit = spell, f" {lead.attrs['units']}".removesuffix(" 1")
        span = "leads up to" if first == lead[0] else f"leads from {first:g} to"
        span = "a lead of" if first == last else span
        end = ", the longest tested" if last == lead[-1] else ""
        return f"The model clearly beats {forecaster} at {span} {last:g}{unit}{end}."

    def to_dataset(self) -> xr.Dataset:
        """All scores in one Dataset: `rmse`, `rmse_interval`, `rmse_by_month`, `rmse_of_sst`..."""
        merged = self.scores.copy()
        for suffix, part in (("interval", self.intervals), ("by_month", self.by_month)):
            if part is not None:
                merged.update({f"{name}_{suffix}": part[name] for name in part})
        for score, fields in self.maps.items():
            merged.update({f"{score}_of_{name}": fields[name] for name in fields})
        return merged

    def summary(self) -> str:
        """A table of the target's scores by lead, under the verdict."""
        scores = self.scores.isel(series=0)
        leads = scores["lead"].values
        trained = ", ".join(model.training.last for model in self.models)
        lines = [f"Skill for {self.target}: {self.starts} forecasts, trained up to {trained}"]
        lines += [f"  {self.verdict(name)}" for name in FORECASTERS[1:]]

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
        for k in evenly(len(leads), _SHOWN_LEADS):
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
