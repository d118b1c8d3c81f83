"""One log gives the same table however it was saved, and a faulty file gives a clear error."""

import bz2
import gzip
import io
import json
import lzma
import unicodedata
import uuid
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ktray.data.dataset import examine, load_interactions
from ktray.data.options import ReadOptions
from ktray.errors import InputError

LOG = """student,item,skill,correct,time
Zoë,q1,Ratio,1,2025-03-14 09:05:00
Zoë,q2,Área,0,2025-03-02 10:15:00
007,q1,Ratio,0,2025-01-25 14:00:00
007,q3,Ratio~~Área,1,2025-02-03 08:00:00
"""
HEADER, *ROWS = LOG.splitlines()
FRAME = pd.read_csv(io.StringIO(LOG), dtype={"student": str}, parse_dates=["time"])


def csv_with_dates(date_format):
    return FRAME.to_csv(index=False, date_format=date_format)


def zipped(**members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def workbook(**sheets):
    content = io.BytesIO()
    with pd.ExcelWriter(content) as book:
        for name, frame in sheets.items():
            frame.to_excel(book, sheet_name=name, index=False, startrow=2)
    return content.getvalue()


SAVED_VARIANTS = {
    "semicolons.csv": LOG.replace(",", ";"),
    "tabs.txt": LOG.replace(",", "\t"),
    "bars.csv": LOG.replace(",", "|"),
    "spaces.csv": LOG.replace(",", " , "),
    "crlf-and-bom.csv": "\ufeff" + LOG.replace("\n", "\r\n"),
    "cr.csv": LOG.replace("\n", "\r"),
    "no-last-line-end.csv": LOG.strip(),
    "capitals.csv": "\n".join(["Student ID,ITEM,Skill,Is Correct,Timestamp", *ROWS]),
    "title.csv": "sep=,\nSpring term; by student\n\n" + LOG,
    "blank-rows.csv": LOG.replace("\n", "\n\n,,,,\n  \n"),
    "header-again.csv": "\n".join([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "rows-end-in-comma.csv": "\n".join([HEADER, *(f"{row}," for row in ROWS)]),
    "reversed.csv": "\n".join([HEADER, *ROWS[::-1]]),
    "quoted.csv": FRAME.to_csv(quoting=1),
    "line-break-in-cell.csv": FRAME.assign(note='a "b"\nc,d').to_csv(index=False),
    "unneeded-bytes.csv": FRAME.assign(note="@").to_csv().encode().replace(b"@", b"\xe9"),
    "separate-accents.csv": unicodedata.normalize("NFD", LOG),
    "skills-in-other-order.csv": LOG.replace("Ratio~~Área", "Área ~~ Ratio"),
    "words.csv": LOG.replace(",1,", ",Yes,").replace(",0,", ",INCORRECT,"),
    "decimal-commas.csv": LOG.replace(",", ";").replace(";1;", ";1,0;"),
    "percent.csv": LOG.replace(",1,", ",100%,"),
    "day-first.csv": csv_with_dates("%d/%m/%Y %H:%M"),
    "month-first.csv": csv_with_dates("%m/%d/%y %I:%M %p"),
    "lower-case-pm.csv": csv_with_dates("%m/%d/%Y %I:%M %p")
    .replace("AM", "am")
    .replace("PM", "pm"),
    "dotted-pm.csv": csv_with_dates("%m/%d/%Y %I:%M%p").replace("AM", "a.m.").replace("PM", "p.m."),
    "gmt-offset.csv": LOG.replace("2025-03-14 09:05:00", "2025/03/14 1:05:00 AM GMT-8"),
    "utc-offset.csv": LOG.replace("2025-03-14 09:05:00", "2025/03/14 14:35 UTC+5:30"),
    "javascript.csv": csv_with_dates("%a %b %d %Y %H:%M:%S GMT+0000 (UTC)").replace(
        "09:05:00 GMT+0000", "01:05:00 GMT-0800"
    ),
    "time-taken.csv": FRAME.rename(columns={"time": "date"}).assign(time="1:23").to_csv(),
    "names-and-ids.csv": FRAME.assign(student_id=FRAME["student"], student="Ann Lee").to_csv(),
    "quoted-after-spaces.csv": FRAME.to_csv(index=False, quoting=1).replace(",", ", "),
    "joined-with-boms.csv": "".join(
        "\ufeff" + part.to_csv(index=False, quoting=quoting)
        for part, quoting in [(FRAME[:1], 0), (FRAME[1:2], 0), (FRAME[2:], 1)]
    ),
    "arrays.csv": FRAME.assign(skill=FRAME["skill"].str.split("~~").map(np.array)).to_csv(),
    "month-names.csv": csv_with_dates("%d %b %Y %H:%M"),
    "two-spellings.csv": LOG.replace("2025-03-14 09:05:00", "14.03.2025 09:05"),
    "time-zone.csv": LOG.replace(" 09:05:00", "T11:05:00+02:00"),
    "date-and-time.csv": csv_with_dates("%Y-%m-%d@%H:%M")
    .replace("@", ",")
    .replace("time", "date,time"),
    "log.csv.gz": gzip.compress(LOG.encode()),
    "log.csv.bz2": bz2.compress(LOG.encode()),
    "log.csv.xz": lzma.compress(LOG.encode()),
    "log.zip": zipped(log=LOG),
    "log.parquet": FRAME.to_parquet(),
    "lists.parquet": FRAME.assign(skill=FRAME["skill"].str.split("~~")).to_parquet(),
    "lists.csv": FRAME.assign(skill=FRAME["skill"].str.split("~~")).to_csv(),
    "json-lists.csv": FRAME.assign(skill=FRAME["skill"].str.split("~~").map(json.dumps)).to_csv(),
    "log.xlsx": workbook(notes=pd.DataFrame({"About": ["An export"]}), answers=FRAME),
}


@pytest.fixture
def hashes():
    def hashes(data, **flags):
        dataset = examine(data, reading=ReadOptions(**flags))
        return dataset.data_hash, dataset.split_hash

    return hashes


def test_the_log_is_sorted_by_student_and_time(read, responses):
    interactions = read(LOG)
    assert responses(interactions) == [
        "007 Ratio 0",
        "007 Ratio~~Área 1",
        "Zoë Área 0",
        "Zoë Ratio 1",
    ]
    assert interactions.table["row"].tolist() == [2, 3, 1, 0]


@pytest.mark.parametrize("name", SAVED_VARIANTS)
def test_a_file_saved_another_way_gives_the_same_table_and_split(name, write, hashes):
    assert hashes(write(SAVED_VARIANTS[name], name)) == hashes(write(LOG, "clean.csv"))


@pytest.mark.parametrize("change", [("q3", "q4"), (",1,", ",0,"), ("08:00", "08:01"), ("Á", "A")])
def test_other_content_has_another_hash(change, write, hashes):
    assert hashes(write(LOG.replace(*change), "other.csv"))[0] != hashes(write(LOG))[0]


def test_a_frame_a_uri_and_a_folder_give_the_same_table(write, hashes, tmp_path):
    write("\n".join([HEADER, *ROWS[:1]]), "parts/a.csv")
    write(FRAME[1:].to_parquet(), "parts/later/b.parquet")
    write("About these files", "parts/README.txt")
    sources = [FRAME, FRAME.set_index("student"), FRAME.astype(object), tmp_path / "parts"]
    assert {hashes(source) for source in sources} == {hashes(write(LOG).as_uri())}


def test_numbered_files_are_read_in_the_order_of_their_numbers(write, responses):
    write("student,skill,correct\na,first,1", "parts/2.csv")
    folder = write("student,skill,correct\na,second,1", "parts/10.csv").parent
    assert responses(load_interactions(folder)) == ["a first 1", "a second 1"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_needs_its_flag(encoding, write, hashes):
    path = write(LOG.encode(encoding), "other.csv")
    with pytest.raises(InputError, match="--encoding"):
        hashes(path)
    assert hashes(path, encoding=encoding) == hashes(write(LOG))


def test_bytes_that_the_named_encoding_lacks_are_refused(read):
    with pytest.raises(InputError, match="not cp1252 text"):
        read(LOG.encode("cp1252") + b"\x81,q1,x,1,\n", encoding="cp1252")


def test_a_row_leads_back_to_the_source(write):
    path = write(LOG.replace("Zoë,q2", "\n,,,,\nZoë,q2"))
    table = load_interactions(path).table
    assert pd.read_csv(path).iloc[table["row"]]["item"].tolist() == table["item"].tolist()


def test_reading_in_tiny_chunks_gives_the_same_table(write, hashes, monkeypatch):
    whole = hashes(FRAME)
    monkeypatch.setattr("ktray.data.readers.sheet.CHUNK_ROWS", 1)
    monkeypatch.setattr("ktray.data.readers.dataframe.CHUNK_ROWS", 1)
    monkeypatch.setattr("ktray.data.readers.delimited._BLOCK_BYTES", 64)
    assert hashes(FRAME) == hashes(write(SAVED_VARIANTS["two-spellings.csv"])) == whole
    assert hashes(write(LOG.replace("007,q3", " \n007,q3"))) == whole


LOG_WITH_TWO_LINE_CELL = 'student,skill,correct,note\na,x,1,"two\nlines"\n\n'
FAULTS = {
    "short-row.csv": (LOG_WITH_TWO_LINE_CELL + "a,x\n", "line 5: 2 cells"),
    "long-row.csv": (LOG_WITH_TWO_LINE_CELL + "a,x,1,b,c\n", "line 5: 5 cells"),
    "footer.csv": (LOG_WITH_TWO_LINE_CELL.encode() + b"Export\xe9\n", "line 5: 1 cells"),
    "open-quote.csv": (
        LOG_WITH_TWO_LINE_CELL + 'a,x,1,"oops\na,x,0,b\n',
        "line 5: a quotation mark",
    ),
    "two-stray-quotes.csv": (
        LOG_WITH_TWO_LINE_CELL + 'a,x,1,"b\na,x,0,"c\n',
        "line 5: a quotation mark",
    ),
    "outcome.csv": (
        "Title\n" + LOG_WITH_TWO_LINE_CELL + "a,x,maybe,\n",
        "line 6: the outcome 'maybe'",
    ),
    "bytes.csv": (LOG_WITH_TWO_LINE_CELL.encode() + b"\xe9,x,1,\n", "line 5 is not UTF-8"),
    "time.csv": (LOG.replace("2025-02-03", "2025-02-31"), "line 5: '2025-02-31 08:00:00'"),
    "infinite.csv": ("student,skill,correct,time\na,x,1,5\na,x,1,inf\n", "line 3: 'inf'"),
    "garbled.csv": ("élève,sujet,réussi\na,x,1\n".encode("cp1252"), "--encoding"),
    "huge-row.csv": (
        LOG_WITH_TWO_LINE_CELL + "a,x,1," + "z" * 5_000_000,
        "line 5: .* longer than 2 MB",
    ),
    "clock.csv": (csv_with_dates("%H:%M"), "line 2: '09:05' is not a time"),
    "mixed-dates.csv": (csv_with_dates("%d/%m/%Y").replace("25/01", "01/25"), "mix day-first"),
    "twice.csv": ("student,skill,correct,correct\na,x,1,0\n", "two columns called 'correct'"),
    "empty.csv": ("\n", "is empty"),
    "header-only.csv": (HEADER, "no responses"),
    "all-dropped.csv": ("student,skill,correct\na,x,\n", r"1 \(no outcome\)"),
    "cut-short.csv.gz": (SAVED_VARIANTS["log.csv.gz"][:-20], "Cannot read"),
    "two.zip": (zipped(a=LOG, b=LOG), "holds 2 files"),
    "text.parquet": (LOG, "as Parquet"),
    "text.xlsx": (LOG, "as a workbook"),
    "empty.xlsx": (workbook(a=pd.DataFrame()), "is empty"),
    "header-only.xlsx": (workbook(a=FRAME[:0]), "no responses"),
    "two-sheets.xlsx": (workbook(a=FRAME, b=FRAME), "several sheets"),
    "cell.xlsx": (workbook(a=FRAME.assign(correct=[1, 7, 0, 1])), "row 5: the outcome '7'"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_with_its_place(name, read):
    content, message = FAULTS[name]
    with pytest.raises(InputError, match=message):
        read(content, name)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"encoding": "klingon"}, "--encoding"),
        ({"format": "json"}, "three-line"),
        ({"time_column": "when"}, "no column 'when'"),
        ({"time_format": "%d/%m/%Y"}, "line 2.*--time-format"),
        ({"time_format": "%Q"}, "--time-format"),
        ({"time_format": "%d/%m/%Y %H:%m"}, "--time-format"),
        ({"pass_mark": 50}, "highest score"),
        ({"items": "missing.csv"}, "missing.csv"),
    ],
)
def test_a_wrong_flag_is_named(flags, message, read):
    with pytest.raises(InputError, match=message):
        read(LOG, **flags)


def test_time_format_settles_ambiguous_dates(read, responses):
    log = "student,skill,correct,date\na,x,1,01/02/2025\na,y,0,02/01/2025\n"
    assert responses(read(log, time_format="%d/%m/%Y")) == ["a y 0", "a x 1"]
    assert responses(read(log, time_format="%m/%d/%Y")) == ["a x 1", "a y 0"]
    with pytest.raises(InputError, match="--time-format"):
        read(log.replace("02/01", "01/03"))


@pytest.mark.parametrize("clock", ["14.30", "1430", "2 PM", "14h30"])
def test_a_time_of_day_that_is_not_read_is_refused(read, clock):
    log = f"student,skill,correct,date,time\na,x,1,2025-01-13,{clock}\n"
    with pytest.raises(InputError, match="--time-column"):
        read(log)
    assert read(log.replace(clock, "14:30")).order == "by date + time"


def test_a_score_that_may_have_thousands_is_refused_where_it_matters(read, responses):
    log = "student;skill;score\na;x;1,250\na;y;600\n"
    with pytest.raises(InputError, match="line 2: the outcome '1,250'"):
        read(log, pass_mark=500)
    assert responses(read(log, pass_mark=1)) == ["a x 1", "a y 1"]


def test_a_flag_may_join_several_columns(read, responses):
    log = "school,class,seat,skill,correct\nA,7b,3,[Rule: x],1\n"
    assert responses(read(log, student_column="school + class + seat")) == ["A: 7b: 3 [Rule: x] 1"]


def test_parquet_uuids_are_read_as_they_are_written(tmp_path, responses):
    student = uuid.UUID(int=2**127 + 5)
    ids = pa.array([student.bytes, None], pa.uuid())
    table = pa.table({"student": ids, "skill": ["x", "y"], "correct": [1, 0]})
    pq.write_table(table, tmp_path / "log.parquet")
    assert responses(load_interactions(tmp_path / "log.parquet")) == [f"{student} x 1"]


def test_a_row_without_a_time_stays_after_its_students_previous_row(read, responses):
    interactions = read("student,skill,correct,timestamp\na,x,1,20\nb,x,1,1\na,y,1,\na,z,1,10\n")
    assert responses(interactions) == ["a z 1", "a x 1", "a y 1", "b x 1"]
    assert any("1 rows have no time" in note for note in interactions.notes)
