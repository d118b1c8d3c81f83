"""Build bkt-skills.csv: each skill's probabilities, as a tutor that runs BKT takes them."""

import pandas as pd
import torch

from ktray.data.tables import csv_for_excel
from ktray.explain.parameters.skill_labels import with_skill_labels
from ktray.models.bkt import BKT, Rates
from ktray.runs.folder import RunFolder
from ktray.runs.weights import SavedModel
from ktray.storage import Location


def is_bkt(saved: SavedModel) -> bool:
    """Tell whether a model is BKT alone, and no ensemble that has it as a member."""
    return len(saved.members) == 1 and saved.fits[0].config.model == BKT.name


def bkt_skill_table(saved: SavedModel) -> pd.DataFrame:
    """List the probabilities of each skill that the model has trained on.

    No single BKT equals the average of several fits. Then each probability is the mean of those in
    the fits that trained on the skill, which keeps their bounds.
    """
    all_skills = torch.arange(saved.fits[0].shape.skills)
    by_fit = []
    for fit in saved.fits:
        model = fit.build()
        assert isinstance(model, BKT)
        rates = pd.DataFrame(torch.stack(model.rates(all_skills), 1).numpy(), columns=Rates._fields)
        if not model.forgetting:
            rates["forget"] = 0.0
        by_fit.append(rates[(fit.known_skills & (all_skills > 0)).numpy()])

    table = pd.concat(by_fit).groupby(level=0).mean().astype("float32")
    # A right answer is then no evidence of knowing. Only models of earlier releases can be so.
    table["degenerate"] = table["guess"] + table["slip"] >= 1
    return with_skill_labels(table, saved.vocabulary)


def write_bkt_skills(folder: RunFolder, model: str, saved: SavedModel) -> list[Location]:
    """Write the table of a stored model if it is BKT, and list the files that were written."""
    if not is_bkt(saved):
        return []
    file = folder.model_table(model, "skills")
    file.write_bytes(csv_for_excel(bkt_skill_table(saved)))
    return [file]
