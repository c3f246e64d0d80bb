"""The report: one HTML page that needs no other file."""

import html
import os
from collections.abc import Iterator, Sequence
from functools import partial
from importlib import resources
from typing import Any

import jinja2

from fieldfit import __version__, progress
from fieldfit.data.write import PathLike, atomic, check_target
from fieldfit.model import Model
from fieldfit.reporting import responses, structure
from fieldfit.reporting.evidence import evidence
from fieldfit.reporting.picture import Picture, styled
from fieldfit.reporting.text import Findings, rounded
from fieldfit.summary import facts
from fieldfit.validation.skill import Skill

_PICTURES = {
    "Patterns and their periods": structure.patterns,
    "Modes": structure.modes,
    "The leading terms": structure.terms,
    "The attractor": structure.attractor,
    "Long runs against the data": structure.statistics,
    "Step responses": responses.steps,
    "Volterra kernels": responses.kernels,
}


class Page(str):
    """HTML text that a notebook shows as a page."""

    def _repr_html_(self) -> str:
        # A frame keeps the page's style out of the notebook's.
        style = "width: 100%; height: 48em; border: 0"
        return f'<iframe sandbox srcdoc="{html.escape(self)}" style="{style}"></iframe>'

    def __repr__(self) -> str:
        return f"<fieldfit report, {len(self) / 1000:,.0f} kB of HTML>"


def report(
    model: Model, path: PathLike | None = None, *, data: Any = None, skill: Skill | None = None
) -> Page:
    """A model's verdict, skill, patterns and equations, as one page that works offline.

    Parameters
    ----------
    model
        A fitted or loaded model.
    path
        Where to write the page.
    data
        The record, in any form that `fit` takes. Forecasts are then drawn against the data
        themselves, and not against what the model keeps of them.
    skill
        The result of `validate` on that record, for an independent verdict and maps of the error.

    Returns
    -------
    The HTML text.
    """
    return write_page(model, path, data, skill)


def write_page(
    model: Model,
    path: PathLike | None,
    data: Any,
    skill: Skill | None,
    opening: Sequence[Picture] = (),
) -> Page:
    """The report, with the pictures `opening` before the model's own."""
    if path is not None:
        given = data if isinstance(data, list | tuple) else [data]
        check_target(path, [each for each in given if isinstance(each, str | os.PathLike)])
    source = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Template(
        source, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    progress.advance("Drawing the report")
    names = list(model.encoding.layout.columns)
    described = facts(model.dynamics, model.encoding, model.training, model.choice)
    with styled():
        found, findings = evidence(model, data, skill), Findings(model)
        page = template.render(
            subject=", ".join(names) if len(names) <= 4 else f"{len(names)} variables",
            method=rounded(model.method),
            evidence=found,
            facts=[
                (topic, rounded(words) if topic == "Choice" else words)
                for topic, words in described
                if topic != "Skill"
            ],
            pictures=[*opening, *found.pictures, *_pictures(findings)],
            findings=findings,
            version=__version__,
        )
    if path is not None:
        with atomic(path) as draft:
            draft.write_text(page, encoding="utf-8")
    return Page(page)


def _pictures(findings: Findings) -> Iterator[Picture]:
    for title, draw in _PICTURES.items():
        if drawn := findings.attempt(title, partial(draw, findings)):
            yield Picture(title, *drawn)
