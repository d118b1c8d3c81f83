"""Folders with `key=value` partitions, and folders with a file for each student."""

import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pytest

from ktray.data.dataset import examine, load_interactions
from ktray.data.interactions import CleaningRules
from ktray.data.options import ReadOptions
from ktray.data.reading import Reading
from ktray.errors import InputError

LOG = pd.DataFrame(
    {
        "student": ["007", "7", "007", "7", "007"],
        "skill": ["a/b & c", "Área", "Área", "50%", "a=b"],
        "correct": [1, 0, 0, 1, 1],
        "date": ["2025-03-01", "2025-03-01", "2025-03-01", "2025-03-02", "2025-03-10"],
        "created_at": pd.date_range("2025-03-01 09:00", periods=5, freq="h"),
    }
)


def partitioned(log, folder, keys, file_format="parquet"):
    pyarrow.dataset.write_dataset(
        pa.Table.from_pandas(log),
        folder,
        format=file_format,
        partitioning=keys,
        partitioning_flavor="hive",
    )
    (folder / "_SUCCESS").touch()
    return folder


@pytest.mark.parametrize("file_format", ["parquet", "csv"])
@pytest.mark.parametrize("keys", [["skill"], ["student"], ["date", "skill", "correct"]])
def test_partitions_give_the_table_that_was_written(keys, file_format, tmp_path):
    log = LOG if "date" in keys else LOG.drop(columns="date")
    dataset = examine(partitioned(log, tmp_path / "log", keys, file_format))
    assert dataset.data_hash == examine(LOG.drop(columns="date")).data_hash
    assert any(", ".join(keys) in note for note in dataset.interactions.notes)


def test_a_null_partition_is_an_empty_cell(tmp_path):
    log = LOG.assign(skill=["x", None, "x", "y", "y"])
    assert load_interactions(partitioned(log, tmp_path, ["skill"])).dropped == {"no skill": 1}


def test_one_partition_keeps_its_key(tmp_path):
    folder = partitioned(LOG, tmp_path, ["student"])
    assert load_interactions(folder / "student=007").students.tolist() == ["007"]


def test_a_column_of_the_file_goes_before_its_folder(write, responses):
    folder = write("student,skill,correct\na,x,1\n", "log/skill=y/0.csv").parents[1]
    assert responses(load_interactions(folder)) == ["a x 1"]


def test_files_without_a_suffix_are_read_and_empty_ones_are_not(write, responses):
    write(b"", "log/skill=y/000001_0")
    stored = LOG[:1].drop(columns="skill").to_parquet()
    folder = write(stored, "log/skill=x/000000_0").parents[1]
    assert responses(load_interactions(folder)) == ["007 x 1"]


def test_partitions_by_outcome_need_an_order(tmp_path):
    folder = partitioned(LOG[["student", "skill", "correct"]], tmp_path, ["correct"])
    with pytest.raises(InputError, match="--time-column"):
        load_interactions(folder)


def test_a_run_of_format_2_reads_no_partitions(tmp_path):
    folder = partitioned(LOG.assign(item="q"), tmp_path, ["skill"])
    assert load_interactions(folder, Reading(rules=CleaningRules.FORMAT_2)).skills == ["q"]


@pytest.mark.parametrize(
    ("names", "students"),
    [
        (["ann.lee.csv", "b/007.tsv"], ["007", "ann.lee"]),
        (["ann/reviews.csv", "bo/reviews.csv"], ["ann/reviews", "bo/reviews"]),
    ],
)
def test_each_file_can_be_a_student(names, students, write, tmp_path):
    for name in names:
        write("skill,correct\nx,1\n", name)
    with pytest.raises(InputError, match="--student-column file"):
        load_interactions(tmp_path)
    log = load_interactions(tmp_path, ReadOptions(student_column="file"))
    assert log.students.tolist() == students


def test_a_column_called_file_goes_before_the_name(read, responses):
    assert responses(read("file,skill,correct\na,x,1\n", student_column="file")) == ["a x 1"]


def test_a_student_column_overrides_a_remembered_student_per_file(write, responses):
    reading = Reading.with_remembered_options(ReadOptions(), {"student_column": "file"})
    assert responses(load_interactions(write("skill,correct\nx,1\n"), reading)) == ["log x 1"]
    log = write("user_id,skill,correct\na,x,1\n")
    assert responses(load_interactions(log, reading)) == ["a x 1"]


def test_a_split_that_is_not_by_student_is_refused():
    log = pd.DataFrame({"student": list(range(20)) * 2, "skill": "x", "correct": 1})
    with pytest.raises(InputError, match="--test-after"):
        examine(log[:20], test=log[20:])
    with pytest.raises(InputError, match="'fold' does not split by student"):
        examine(log.assign(fold=log.index // 20))
