"""A run whose skills and students have names that invite trouble."""

import sys
from dataclasses import replace
from xml.etree import ElementTree

from ktray.data.overview import canonical_table
from tests.small_runs import make_run, small_simulation

NAMES = ["<script>alert(1)</script>", "$x^$", "=SUM(A1)", "분수의 덧셈", 'a "b" & c\\d', "_x_"]
STUDENT = "../$학생^$ <b>"


def make_awkward_run(place, models=("dkvmn", "sakt")):
    """Make a run in which half the skills have `NAMES` as names, and half as ids with a suffix."""
    interactions = small_simulation(students=60).interactions
    table = interactions.table.copy()
    named = interactions.skills[: len(NAMES)]
    ids = dict(zip(interactions.skills[len(NAMES) :], (f"{n}2" for n in NAMES), strict=True))
    table["skill"] = table["skill"].cat.rename_categories(
        lambda cell: "~~".join(ids.get(skill, skill) for skill in cell.split("~~"))
    )
    table["student"] = table["student"].cat.rename_categories(lambda s: f"{STUDENT}{s}")
    renamed = replace(interactions, table=table, skill_names=dict(zip(named, NAMES, strict=True)))
    tag = "&lt;" if sys.platform == "win32" else "<img src=x>"  # Windows forbids < in file names.
    log_file = place.with_name(f"{tag} 자료.parquet")  # The data is named after its file.
    canonical_table(renamed).to_parquet(log_file)
    return make_run(place, log_file, models, trials=1, max_epochs=1)


def texts_of(svg):
    """List the texts in an SVG, after checking that it is well-formed and holds no script."""
    root = ElementTree.fromstring(svg)
    assert not root.findall(".//{*}script")
    return ["".join(text.itertext()) for text in root.findall(".//{*}text")]
