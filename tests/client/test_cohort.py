from datetime import date

import pytest

from ocufed.errors import UserError
from ocufed_client.cohort import Eye, Outcome, load_cohort
from ocufed_client.site import open_site
from tests.client.small_site import HEADER, add_scans, scan


def load(folder):
    cohort = load_cohort(open_site(folder))
    cohort.store.close()
    return cohort


def years(scans):
    return [scan.date.year for scan in scans]


@pytest.mark.parametrize(
    ("outcome", "followed"),
    [
        (None, []),
        (Outcome(False, date(2020, 3, 15)), [2019, 2020]),
        (Outcome(False, date(2020, 3, 14)), [2019]),
        (Outcome(True, date(2019, 3, 15)), [2019, 2020, 2021]),
        (Outcome(True, date(2023, 1, 1)), [2019, 2020, 2021]),
        (Outcome(True, date(2019, 3, 14)), []),
        (Outcome(False, date(2019, 3, 14)), []),
    ],
)
def test_the_scans_that_an_outcome_speaks_for(outcome, followed):
    scans = tuple(scan("1", "L", date(year, 3, 15)) for year in (2019, 2020, 2021))
    assert years(Eye("1", "L", scans, outcome).followed_scans) == followed


def test_nothing_but_the_outcome_depends_on_the_sheet(tmp_path, capsys):
    add_scans(tmp_path, "010", "R", 2021, 2019, 2020, 2020)
    add_scans(tmp_path, "002", "L", 2019)
    without = load(tmp_path)
    (tmp_path / "outcomes.csv").write_text(HEADER + "10,OD,,15/03/2020\n")
    cohort = load(tmp_path)
    assert [(eye.patient_id, eye.side, years(eye.scans), eye.outcome) for eye in cohort.eyes] == [
        ("002", "L", [2019], None),
        ("010", "R", [2019, 2020, 2021], Outcome(False, date(2020, 3, 15))),
    ]
    assert [eye.scans for eye in cohort.eyes] == [eye.scans for eye in without.eyes]
    assert cohort.skipped == without.skipped and len(cohort.skipped) == 1
    assert "no row for 1 of 2 eyes" in capsys.readouterr().err


def test_cohort_csv_chooses_eyes_and_dates(tmp_path):
    add_scans(tmp_path, "1", "R", 2018, 2019, 2020, 2021)
    add_scans(tmp_path, "1", "L", 2019)
    (tmp_path / "cohort.csv").write_text("patient_id,eye,from,until\n1,R,2019-03-15,2020-03-15\n")
    (tmp_path / "outcomes.csv").write_text(HEADER + "1,R,2021-03-15,\n1,L,wet at baseline,\n")
    cohort = load(tmp_path)
    assert [(eye.side, years(eye.scans)) for eye in cohort.eyes] == [("R", [2019, 2020])]
    assert {skipped.path.name: skipped.reason for skipped in cohort.skipped} == {
        "00.dcm": "outside the eye's dates in cohort.csv",
        "03.dcm": "outside the eye's dates in cohort.csv",
        "04.dcm": "the eye is not listed in cohort.csv",
    }


def test_the_protocol_filter_comes_before_the_choice_among_repeats(tmp_path):
    add_scans(tmp_path, "1", "R", 2019, protocol="Optic Disc Cube")
    add_scans(tmp_path, "1", "R", 2019)
    for settings, kept in (("", "01.dcm"), ("include: disc", "00.dcm")):
        (tmp_path / "site.yaml").write_text(f"protocols: {{{settings}}}")
        assert [scan.path.name for scan in load(tmp_path).eyes[0].scans] == [kept]


def test_a_sheet_that_matches_no_scan_is_an_error(tmp_path):
    add_scans(tmp_path, "1", "R", 2019)
    (tmp_path / "outcomes.csv").write_text(HEADER + "A1,R,,2019-03-15\n")
    with pytest.raises(UserError, match="matches no scan"):
        load(tmp_path)
