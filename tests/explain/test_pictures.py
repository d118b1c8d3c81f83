import io
import re
from dataclasses import replace

import numpy as np
import pytest
from matplotlib import font_manager, rc_context
from matplotlib.image import imread

from ktray.explain.concepts import Concepts
from ktray.explain.drawing import render, short_label
from ktray.explain.model_exhibits import SkillStructure
from ktray.explain.plots import MAX_PLOT_ROWS, Graph
from ktray.explain.relevance import Relevance
from ktray.explain.student_exhibits import StudentExhibits
from ktray.export.member import Member
from ktray.sequences.vocabulary import Vocabulary
from tests.explain.awkward import NAMES, texts_of
from tests.small_runs import SMALL
from tests.untrained import SINGLE_SKILLS, random_histories, untrained

SIX_SKILLS = Vocabulary(skills={f"k{index}": index for index in range(1, 7)})


def graph_of(*rows):
    return Graph(title="t", note="", rows=rows, concepts=np.ones(len(rows), int), edges=[])


def test_with_1200_skills_a_picture_shows_a_few_of_every_concept_and_the_table_all():
    skills = np.arange(1, 1201)
    numbers = np.repeat([1, 2, 3], [1000, 197, 3])
    vocabulary = Vocabulary(skills={f"k{index}": index for index in skills.tolist()})
    weights = np.random.default_rng(0).random((1200, 1200))
    relevance = Relevance(skills=skills, pairs=weights, influence=weights, attention=weights)
    member = Member(untrained("sakt", SMALL["sakt"]), vocabulary)
    concepts, graph, attention = SkillStructure(
        member, relevance, Concepts(skills, numbers)
    ).exhibits()
    assert len(concepts.table) == 1200
    assert len(graph.table) == 10 * 1200
    assert concepts.picture.blocks == [(0, 24), (24, 23), (47, 3)]
    for picture in (concepts.picture, graph.picture, attention.picture):
        assert len(picture.rows) == MAX_PLOT_ROWS
        assert picture.note.startswith("50 typical skills of 1,200")
    assert attention.picture.values[0, 1] == weights[1, 0]  # A row attends to a column.


def test_a_timeline_marks_each_answer_on_its_skill_where_it_takes_effect():
    history = random_histories([8], sets=SINGLE_SKILLS)
    member = Member(untrained("dkvmn", SMALL["dkvmn"]), SIX_SKILLS)
    exhibit = StudentExhibits("s", history, "dkvmn").skills([member])
    picture = exhibit.picture
    marks = [
        (picture.rows[row], position, correct)
        for row, position, correct in zip(*picture.answers, strict=True)
    ]
    assert marks == [(f"k{s}", t + 1, history.correct[t]) for t, s in enumerate(history.skill_set)]
    listed = exhibit.table.pivot(index="skill", columns="position", values="probability")
    np.testing.assert_allclose(picture.values, listed.loc[picture.rows], atol=1e-5)


def test_a_students_attention_is_on_earlier_responses_of_the_last_window():
    member = Member(untrained("sakt", SMALL["sakt"]), SIX_SKILLS)
    exhibit = StudentExhibits("s", random_histories([40]), "sakt").attention(member)
    table = exhibit.table.dropna()
    assert exhibit.table["position"].unique().tolist() == list(range(24, 40))
    assert (table["attended_position"] < table["position"]).all()
    drawn = exhibit.picture.values[table["position"] - 24, table["attended_position"] - 24]
    np.testing.assert_allclose(drawn, table["attention"], atol=1e-5)
    assert np.isfinite(exhibit.picture.values).sum() == len(table)


def test_names_stay_text_whatever_the_users_matplotlib_settings():
    with rc_context({"text.usetex": True, "svg.fonttype": "path"}):
        texts = texts_of(render(graph_of(*NAMES, "two\nlines\x00")).svg)
    assert {*NAMES, "two lines"} <= {text.strip() for text in texts}


def test_a_long_name_keeps_both_ends():
    assert short_label("Addition and subtraction of decimals, level 2") == (
        "Addition and subtrac…, level 2"
    )
    assert short_label("가" * 30 + "끝") == "가" * 10 + "…가가가끝"


def test_a_png_has_korean_letters_where_a_font_has_them():
    first, second = (render(graph_of(name)).png for name in ("분수", "소수"))
    if first is None:
        pytest.skip("no installed font has Korean letters")
    assert (imread(io.BytesIO(first)) != imread(io.BytesIO(second))).any()  # Boxes would be alike.


def test_without_such_a_font_there_is_no_png_of_boxes(monkeypatch):
    fonts = font_manager.fontManager
    bundled_fonts = [font for font in fonts.ttflist if "mpl-data" in font.fname]
    box_fonts = [font for font in bundled_fonts if font.name.startswith("Last Resort")]
    as_on_macos = [replace(font, name=".LastResort") for font in box_fonts]
    monkeypatch.setattr(fonts, "ttflist", bundled_fonts + as_on_macos)
    rendered = render(graph_of("분수"))
    assert (rendered.png, rendered.pdf) == (None, None)
    assert "분수" in texts_of(rendered.svg)
    assert render(graph_of("fractions")).png.startswith(b"\x89PNG")


def test_a_pdf_embeds_only_truetype_fonts_and_has_no_date(caplog):
    with rc_context({"pdf.fonttype": 3, "pdf.use14corefonts": True}), caplog.at_level("INFO"):
        pdf = render(graph_of("Brüche", "дроби")).pdf
    fonts = re.findall(rb"/Subtype /(Type\d|CIDFontType\d)", pdf)
    assert sorted(fonts) == [b"CIDFontType2"] * 2 + [b"Type0"] * 2  # regular and bold
    assert pdf.count(b"/FontFile2") == 2
    assert b"Date" not in pdf
    assert not [record for record in caplog.records if record.name.startswith("fontTools")]
    assert pdf == render(graph_of("Brüche", "дроби")).pdf
    assert pdf != render(graph_of("Brüche", "числа")).pdf  # Outlines are drawn.


def test_a_timeline_lists_numbered_skills_by_their_numbers():
    names = {f"k{index}": name for index, name in enumerate(["10", "2", "20", "5", "1", "3"], 1)}
    member = Member(untrained("dkt", SMALL["dkt"]), replace(SIX_SKILLS, skill_names=names))
    exhibit = StudentExhibits("s", random_histories([8], sets=SINGLE_SKILLS), "dkt").skills(
        [member]
    )
    assert exhibit.picture.rows == ["1", "2", "3", "5", "10", "20"]
