from datetime import date

import pytest

from ocufed.errors import UserError
from ocufed_client.reading.sheets.selection import read_selection
from ocufed_client.site import SiteSettings
from tests.client.sheets.clinic import VISITS, save_text

ALWAYS = [(date.min, date.max)]


def periods(folder, text, **settings):
    eyes = {(patient, side) for patient in VISITS for side in "LR"}
    path = save_text(folder, text, name="cohort.csv")
    return read_selection(path, SiteSettings(**settings), eyes, VISITS).periods


def test_dates_are_optional(tmp_path):
    assert periods(tmp_path, "Patient ID;Eye\n7;OD\n") == {("007", "R"): ALWAYS}
    both = periods(tmp_path, "patient_id,eye,from,until\n007,both\n")
    assert both == {("007", "L"): ALWAYS, ("007", "R"): ALWAYS}


def test_an_eye_may_have_several_periods(tmp_path):
    text = "patient_id,eye,from,until\n007,R,25/12/2020,-\n007,R,,01/02/2019\n007,R,,1/2/2019\n"
    expected = [(date.min, date(2019, 2, 1)), (date(2020, 12, 25), date.max)]
    assert periods(tmp_path, text) == {("007", "R"): expected}


def test_mapped_headings(tmp_path):
    names = {"patient_id": "Nr", "from": "ab"}
    found = periods(tmp_path, "patient_id,eye,ab\n007,R,2020-01-01\n", columns=names)
    assert found == {("007", "R"): [(date(2020, 1, 1), date.max)]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("from,until\n007,R,2021-01-01,2020-01-01", "row 2: 'from' .* is after 'until'"),
        ("until\n007,R,2021-01-01\n007,R,", "row 3: row 2 gives this eye overlapping dates"),
        ("untill\n007,R,2021-01-01", "row 1: the column 'untill' is unclear"),
        ("until\nX,R,", "matches no scan"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        periods(tmp_path, f"patient_id,eye,{text}\n")
