import pytest


@pytest.mark.parametrize("placeholder", ["NULL", "null", "\\N", "#N/A", "nan", "None"])
def test_a_placeholder_is_an_empty_cell(placeholder, read, responses):
    log = read(f"student,skill,correct\n{placeholder},x,1\na,{placeholder},0\nNull,x,1\n")
    assert responses(log) == ["Null x 1"]
    assert log.dropped == {"no student": 1, "no skill": 1}


def test_na_is_empty_only_among_numbers(read):
    rows = "student,skill,correct\n{},x,1\n{},x,1\n{},x,1\nNA,x,1\n"
    assert "NA" not in read(rows.format(1, 2, 3)).students
    assert "NA" in read(rows.format("AB", "CD", "EF")).students


def test_a_whole_number_is_one_id_however_it_is_written(read, write, responses):
    log = read("student,skill,correct\n12.0,1.0~~2.0~~3.0,1\n12,1.10,0\n012,1,1\n")
    assert responses(log) == ["012 1 1", "12 1~~2~~3 1", "12 1.10 0"]
    items = write("item,skill\n7,x\n8.0,y\n", "items.csv")
    joined = read("student,item,correct\na,7.0,1\na,8,0\n", items=items)
    assert responses(joined) == ["a x 1", "a y 0"]
