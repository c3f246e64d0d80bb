"""The code in the README and the manual runs, a page at a time, in an empty folder."""

import re
import shlex
from pathlib import Path

import pytest

from fieldfit.cli import main

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    names, ran = {}, 0
    for language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            ran += 1
        for line in re.findall(r"^\$ fieldfit (.*)", code, re.MULTILINE):
            main(shlex.split(line, comments=True))
            ran += 1
    assert ran
