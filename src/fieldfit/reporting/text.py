"""A model explained in words and tables, for a terminal or a page."""

import textwrap

import pandas as pd

from fieldfit.model import Model

_MOST_EQUATIONS, _LONGEST_EQUATION, _CANDIDATES = 12, 400, 6


def explanation(model: Model) -> str:
    """What `fieldfit explain` prints."""
    parts = {"Equations": equations(model)}
    parts |= {title: table.to_string(index=False) for title, table in tables(model).items()}
    sections = (f"{title}\n{textwrap.indent(text, '  ')}" for title, text in parts.items())
    return "\n\n".join([model.summary(), *sections])


def equations(model: Model) -> str:
    """The equations, shortened if they are huge."""
    lines = model.equations().splitlines()
    shown = [
        textwrap.shorten(line, _LONGEST_EQUATION, placeholder=" ...")
        for line in lines[:_MOST_EQUATIONS]
    ]
    if shown != lines:
        shown.append(f"Shortened: model.equations() gives all {len(lines)} in full.")
    return "\n".join(shown)


def tables(model: Model) -> dict[str, pd.DataFrame]:
    """The tables that apply to the model, by title, with every cell as text."""
    found = {}
    if model.choice is not None:
        table = model.candidates
        top = table[(table.index < _CANDIDATES) | (table["note"] == "chosen")]
        title = f"The best of {len(table)} candidates (held-out error as a share of climatology's)"
        found[title] = top[["error", "settings", "note"]]
    return {title: table.map(_cell) for title, table in found.items()}


def _cell(value: object) -> str:
    return "-" if pd.isna(value) else f"{value:.3g}" if isinstance(value, float) else str(value)
