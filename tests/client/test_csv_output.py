import csv

from hypothesis import given, settings
from hypothesis import strategies as st

from ocufed_client.csv_output import write_csv


def written(folder, row):
    write_csv(folder / "out.csv", ["id"], [row])
    with (folder / "out.csv").open(newline="", encoding="utf-8") as file:
        header, line = csv.reader(file)
    assert header == ["id"]
    return line


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    row = ["=1+1", "+1", "-A1", "@SUM(A1)", "\t=1", -0.5, 3, None]
    expected = ["'=1+1", "'+1", "'-A1", "'@SUM(A1)", "'\t=1", "-0.5", "3", ""]
    assert written(tmp_path, row) == expected


def test_a_file_name_that_is_not_unicode_can_be_written(tmp_path):
    assert written(tmp_path, ["caf\udce9.dcm"]) == ["caf\\udce9.dcm"]


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(st.lists(st.text('0aü/\\ ,;"\n=-').map("P{}".format), min_size=1))
def test_ordinary_text_comes_back_unchanged(tmp_path_factory, row):
    assert written(tmp_path_factory.getbasetemp(), row) == row
