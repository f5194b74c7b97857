"""Rewrites the tables and figures of the README and the docs from experiments/results.

python -m experiments.tables
"""

from pathlib import Path

from experiments.tables import figures, with_tables

ROOT = Path(__file__).parents[2]

for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
    page.write_text(with_tables(page.read_text()))
figures.draw(ROOT / "docs")
