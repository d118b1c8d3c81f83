import csv
import io

import pandas as pd
import pytest

from ktray.data.tables import csv_bytes, write_table
from ktray.errors import InputError
from ktray.storage import Location


def test_a_spreadsheet_runs_no_cell_of_a_written_csv():
    frame = pd.DataFrame({"id": ["=SUM(A1)", "@x", "-2+3", "-5", "a=b"], "number": -1.5})
    rows = list(csv.reader(io.StringIO(csv_bytes(frame).decode())))[1:]
    assert rows == [[cell, "-1.5"] for cell in ["'=SUM(A1)", "'@x", "'-2+3", "-5", "a=b"]]


def test_a_long_table_is_written_in_pieces_under_one_header(monkeypatch):
    monkeypatch.setattr("ktray.data.tables._CSV_ROWS_AT_ONCE", 2)
    assert csv_bytes(pd.DataFrame({"id": ["a", "b", "=c"]})) == b"id\na\nb\n'=c\n"
    assert csv_bytes(pd.DataFrame({"id": []})) == b"id\n"


def test_a_table_needs_a_known_suffix(tmp_path):
    with pytest.raises(InputError, match=r"\.csv or \.parquet"):
        write_table(pd.DataFrame(), Location.parse(tmp_path / "out.json"))
