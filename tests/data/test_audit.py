import numpy as np
import pandas as pd
import pytest

from ktray.data.audit import audit_responses
from ktray.data.dataset import load_dataset
from ktray.errors import InputError


def test_ordinary_names_give_no_warning(read):
    log = "student,skill,correct,time_taken\na,Area of squares,1,3\na,Area,1,3\nb,1.10,0,2\n"
    assert audit_responses(read(log)) == ()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("student,skill,correct\na,Area,1\na,area,1\n", "'Area' and 'area'"),
        ("student,skill,correct\nO'Neil Bo,x,1\nO’Neil\xa0Bo.,x,1\n", "different students"),
        ("student,skill,correct\na,x,1\na,,1\n", "50% of the answers were dropped"),
    ],
)
def test_a_fault_that_leaves_scores_honest_is_a_warning(content, words, read):
    (warning,) = audit_responses(read(content))
    assert words in warning


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("student,skill,correct\n1.23457E+11,x,1\n", "rounded"),
        ("student,skill,correct\na,x;y,1\na,x,1\n", '--skill-separator ";"'),
        ("student,skill,correct\na,51 131,1\n", '--skill-separator " "'),
    ],
)
def test_a_fault_that_would_make_scores_wrong_stops_a_search(content, words, write):
    with pytest.raises(InputError, match=words):
        load_dataset(write(content))


def test_a_small_validation_set_is_a_warning():
    log = pd.DataFrame({"student": np.arange(80) // 2, "skill": "x", "correct": np.arange(80) % 2})
    assert "too small to tell trials apart" in load_dataset(log).warnings[0]


def test_the_demo_has_no_warnings():
    assert load_dataset("demo").warnings == ()
