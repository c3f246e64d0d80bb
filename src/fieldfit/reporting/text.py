"""A model explained in words and tables, for a terminal or a page."""

import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from fieldfit import diagnostics
from fieldfit.diagnostics.linear_steps import is_linear
from fieldfit.errors import DataError, DivergenceError
from fieldfit.methods.delay_map import DelayMap
from fieldfit.methods.flow import Flow
from fieldfit.model import Model

_MOST_EQUATIONS, _LONGEST_EQUATION, _MOST_ROWS, _MOST_COLUMNS = 12, 400, 6, 6
# Newton's method from hundreds of starts is quick up to this many coefficients.
_MOST_SEARCHED = 10_000
_STABLE = ("decays", "bounded")
Result = TypeVar("Result")


def explanation(model: Model) -> str:
    """What `fieldfit explain` prints."""
    findings = Findings(model)
    parts = {"Stability": findings.stable_or_not, "Equations": findings.equations}
    parts |= {title: _aligned(table) for title, table in findings.tables.items()}
    if findings.left_out:
        parts["Left out"] = "\n".join(findings.left_out)
    sections = (f"{title}\n{textwrap.indent(text, '  ')}" for title, text in parts.items())
    return "\n\n".join([model.summary(), *sections])


@dataclass(frozen=True, eq=False)
class Findings:
    """The diagnostics that apply to a model, each computed once."""

    model: Model
    left_out: list[str] = field(default_factory=list)

    def attempt(self, title: str, make: Callable[[], Result]) -> Result | None:
        """One part of the explanation. If it is refused, `left_out` says why, and others go on."""
        try:
            return make()
        except (DataError, DivergenceError) as error:
            self.left_out.append(f"{title}: {error}")
            return None

    @cached_property
    def stability(self) -> diagnostics.Stability:
        """The verdict on its free runs, that of `long_run` among them."""
        found = diagnostics.stability(self.model)
        if found.verdict in _STABLE and not is_linear(self.model.dynamics):
            try:
                _ = self.long_run
            except DivergenceError as error:
                evidence = f"a run blew up after {error.step:,} steps"
                return diagnostics.Stability("diverges", evidence)
        return found

    @cached_property
    def long_run(self) -> xr.Dataset | None:
        """The statistics of a model without inputs."""
        if self.model.samples.input_count:
            return None
        return diagnostics.long_run_statistics(self.model)

    @property
    def is_stable(self) -> bool:
        """Whether free runs decay or stay bounded."""
        return self.stability.verdict in _STABLE

    @property
    def stable_or_not(self) -> str:
        """That verdict in plain words, with its evidence."""
        region = diagnostics.trapping_region(self.model) if self.is_stable else None
        proof = "" if region is None else f"\nIt has a trapping region. {region}"
        return f"{'Stable' if self.is_stable else 'Not stable'}. {self.stability}{proof}"

    @cached_property
    def has_feedback(self) -> bool:
        """Whether its states depend on their own past."""
        dynamics = self.model.dynamics
        if not isinstance(dynamics, Flow | DelayMap):
            return False
        _, right, symbols, _ = dynamics.equation()
        used = (term for term, c in zip(right.terms, right.coefficients.T, strict=True) if c.any())
        return any(symbols[variable].kind == "state" for term in used for variable in term)

    @cached_property
    def patterns(self) -> xr.Dataset | None:
        """A linear model's modes."""
        if not (self.has_feedback and is_linear(self.model.dynamics)):
            return None
        return self.attempt("Patterns", lambda: diagnostics.oscillation_patterns(self.model))

    @property
    def equations(self) -> str:
        """The equations, shortened if they are huge."""
        lines = self.model.equations().splitlines()
        shown = [_shortened(line) for line in lines[:_MOST_EQUATIONS]]
        if shown != lines:
            shown.append("Shortened here; model.equations() gives them in full.")
        return "\n".join(shown)

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Tables by their titles, with every cell as text."""
        model, found = self.model, {}
        if self.patterns is not None:
            names = {"pattern": "mode", "period": "period", "e-folding time": "e_folding"}
            columns = {heading: self.patterns[name] for heading, name in names.items()}
            found["The least damped patterns"] = _table(columns)
        elif self.has_feedback and not is_linear(model.dynamics):
            found |= self.attempt("Fixed points", lambda: _fixed_points(model)) or {}
        if len(model.candidates) > 1:
            table = model.candidates
            top = table[(table.index < _MOST_ROWS) | (table["note"] == "chosen")]
            title = f"The best of {len(table)} candidates, by held-out error over climatology's"
            found[title] = top[["error", "settings", "note"]]
        return {title: table.map(_cell) for title, table in found.items() if len(table)}


def rounded(settings: object) -> str:
    """Settings as text, with their long fractions cut short."""
    return re.sub(r"\d\.\d{6,}", lambda number: f"{float(number[0]):.4g}", str(settings))


def _fixed_points(model: Model) -> dict[str, pd.DataFrame]:
    if getattr(model.dynamics, "harmonics", 0) or model.coefficients.size > _MOST_SEARCHED:
        return {}
    points = diagnostics.fixed_points(model)
    scalars = [str(name) for name, values in points.data_vars.items() if values.ndim == 1]
    columns = {
        "kind": xr.where(points["stable"], "stable", "unstable"),
        "fastest growth": points["growth_rate"].isel(eigenvalue=0),
        "distance from the data": points["distance"].round(3),
    }
    for name in scalars[:_MOST_COLUMNS]:
        # Newton's method leaves rounding errors where a coordinate is zero.
        weight = model.encoding.basis.weights[model.encoding.layout.columns[name]][0]
        columns[f"at {name}"] = points[name].where(abs(points[name]) * (weight or 1) > 1e-9, 0.0)
    title = "Fixed points" + ", with the inputs at their means" * bool(model.samples.input_count)
    return {title: _table(columns)}


def _table(columns: dict[str, xr.DataArray]) -> pd.DataFrame:
    def heading(name: str, units: str | None) -> str:
        return f"{name} ({units})" if units else name

    return pd.DataFrame(
        {heading(name, c.attrs.get("units")): c.values[:_MOST_ROWS] for name, c in columns.items()}
    )


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4g}" if np.isfinite(value) else "-"
    return "-" if value is None else rounded(value)


def _aligned(table: pd.DataFrame) -> str:
    rows = [list(table.columns), *table.values]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _shortened(line: str) -> str:
    """Cut between terms, so that no coefficient is left without its variables."""
    if len(line) <= _LONGEST_EQUATION:
        return line
    cut = max(line.rfind(sign, 0, _LONGEST_EQUATION // 2) for sign in (" + ", " - "))
    return f"{line[:cut]} + ..." if cut > 0 else line
