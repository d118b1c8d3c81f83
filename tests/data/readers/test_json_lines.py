import gzip
import json

import pytest

from ktray.data.dataset import load_interactions
from ktray.errors import InputError


def lines(*objects):
    return "".join(json.dumps(answer) + "\n" for answer in objects)


LOG = lines(
    {"student": "a", "skill": "x", "correct": True, "device": {"kind": "phone"}},
    {"correct": False, "skill": "y", "student": "a"},
)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("log.jsonl", LOG),
        ("log.ndjson", "\ufeff" + LOG.replace("\n", "\r\n\r\n")),
        ("log.json", LOG.strip()),
        ("log.json.gz", gzip.compress(LOG.encode())),
    ],
)
def test_json_lines_are_read_as_a_file_and_in_a_folder(name, content, write, responses):
    file = write(content, name)
    assert responses(load_interactions(file)) == ["a x 1", "a y 0"]
    assert responses(load_interactions(file.parent)) == ["a x 1", "a y 0"]


@pytest.mark.parametrize("block_characters", [1, 1000])
def test_keys_may_be_missing_and_change_their_type(block_characters, read, responses, monkeypatch):
    monkeypatch.setattr("ktray.data.readers.json_lines._BLOCK_CHARACTERS", block_characters)
    content = lines(
        {"student": 7, "skill": 4},
        {"student": "7", "skill": [5, 4], "correct": 1.0},
        {"student": 7.0, "skill": "x", "correct": False},
    )
    log = read(content)
    assert responses(log) == ["7 4~~5 1", "7 x 0"]
    assert log.dropped == {"no outcome": 1}


def test_long_numbers_and_dates_stay_as_they_are_written(read, responses):
    answers = [{"student": 10**20 + n, "skill": "2025-01-02", "correct": n} for n in (0, 1)]
    assert read(lines(*answers)).students.tolist() == [str(10**20), str(10**20 + 1)]
    assert responses(read(lines(answers[0] | {"student": "a"}))) == ["a 2025-01-02 0"]


def test_the_item_table_may_be_json_lines(read, write, responses):
    items = write(lines({"item": 1, "skills": ["y", "x"]}), "items.jsonl")
    assert responses(read("student,item,correct\na,1,1\n", items=items)) == ["a x~~y 1"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LOG + '\n{"student": "a", "sk', "line 4"),
        (LOG + "\n" + lines({"student": "a", "skill": "x", "correct": 7}), "line 4: the outcome"),
        (lines({"actor": {"name": "a"}, "object": "x"}), "nested.*'actor'"),
        (lines({"student": "a", "skill": "x", "result": {"success": True}}), "nested.*'result'"),
        (lines({"student": "a", "skill": [4, 5], "correct": [1, 0]}), "nested.*'correct'"),
        ('[{"student": "a", "skill": "x", "correct": 1}]', "not JSON Lines"),
    ],
)
def test_a_fault_is_named(content, message, read):
    with pytest.raises(InputError, match=message):
        read(content, "log.jsonl")
