import contextlib
import csv
import io
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ocufed.errors import UserError
from ocufed_client.reading.sheets import grids
from ocufed_client.reading.sheets.eye_rows import UnmatchedRow
from ocufed_client.reading.sheets.outcomes import Outcome
from tests.client.sheets.clinic import CLEAN, EXPECTED, HEADER, VISITS, read, save_text

quick = settings(derandomize=True, deadline=None, max_examples=150, database=None)

FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "old mac lines": CLEAN.replace("\n", "\r"),
    "spaces": CLEAN.replace(",", " , "),
    "title": 'The "AMD" study; export, 2022\n\n' + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,,\n\n"),
    "footer": CLEAN + "Total,3,1,2\nExported by the data manager\n",
    "header repeated": CLEAN + CLEAN,
    "headings": CLEAN.replace(HEADER, "Patient ID,EYE,Conversion date (dd/mm/yyyy),Last-Visit"),
    "other columns": CLEAN.replace(HEADER, HEADER + ",Converted to wet,Age"),
    "notes": CLEAN.replace("\n", ',"seen, then\nlost"\n'),
    "eyes in words": CLEAN.replace(",R,", ",Right,").replace(",L,", ",left eye,"),
    "eyes in Latin": CLEAN.replace(",R,", ",OD,").replace(",L,", ",o.s.,"),
    "zeros lost": CLEAN.replace("007", "7"),
    "ids as decimals": CLEAN.replace("007", "7.0"),
    "ids forced to text": CLEAN.replace("007,R", '="007",R').replace("007,L", "'007,L"),
    "ids in capitals": CLEAN.replace("Müller", "MÜLLER"),
    "not applicable": CLEAN.replace(",,", ",N/A,").replace(",\n", ",-\n"),
    "converter's last visit": CLEAN.replace("2020-03-04,", "2020-03-04,2019-01-02"),
}

MISTAKES = {
    "row 5: row 2 gives this eye another outcome": CLEAN + "007,OD,,2021-05-06\n",
    "row 2: conversion_date is 'unknown'": CLEAN.replace("2020-03-04", "unknown"),
    "row 2: conversion_date is '2020-02-30'": CLEAN.replace("03-04", "02-30"),
    "row 2: conversion_date is '1900-01-01'": CLEAN.replace("2020-03-04", "1900-01-01"),
    "row 3: patient_id is '#REF!'": CLEAN.replace("007,L", "#REF!,L"),
    "row 2: it has neither": CLEAN.replace("2020-03-04", ""),
    "row 3: 2201-05-06 is in the future": CLEAN.replace("2021", "2201"),
    "row 2: the eye is 'OU'": CLEAN.replace(",R,", ",OU,"),
    "row 2: the eye is '1'": CLEAN.replace(",R,", ",1,"),
    "row 3: the patient's id is missing": CLEAN.replace("007,L", ",L"),
    r"row 2: the id '1.23457E\+11' has lost digits": CLEAN.replace("007,R", "1.23457E+11,R"),
    "row 3: it has 3 cells under 4 headings": CLEAN.replace("007,L,,", "007,L,"),
    "row 2: it has 5 cells under 4": CLEAN.replace("R,2020-03-04,", "R,,2020-03-04,2021-05-06"),
    "row 1: a quotation mark": '"AMD study\n' + CLEAN,
    "row 3: a quotation mark": CLEAN.replace("007,L", '"007,L'),
    "no column 'conversion_date'. Row 1 holds": CLEAN.replace("conversion_date", "GA"),
    "several columns are headed 'eye'": CLEAN.replace(HEADER, HEADER + ",Eye"),
    "row 2: 'converted' and conversion_date disagree": (
        f"{HEADER},converted\n007,L,,2021-05-06,yes\n"
    ),
    "matches no scan in use.*'X7'.*'007'": f"{HEADER}\nX7,L,,2021-05-06\n",
    "3 of 3 outcomes are dated before the eye's first scan": CLEAN.replace(",202", ",201"),
    "has headings but no rows": HEADER,
    "holds no table": "",
    "has 2 problems:\n  row 3: .*\n  row 4: ": CLEAN.replace(",,", ",?,"),
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms_give_the_same_outcomes(tmp_path, form):
    assert read(save_text(tmp_path, FORMS[form])).outcomes == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_encodings(tmp_path, encoding):
    assert read(save_text(tmp_path, CLEAN, encoding)).outcomes == EXPECTED


def test_short_utf_8_is_not_taken_for_windows_1252(tmp_path):
    path = save_text(tmp_path, f"{HEADER}\nP€x,L,,2021-05-06\n")
    assert list(read(path, {"P€x": VISITS["007"]}).outcomes) == [("P€x", "L")]


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(tmp_path, message):
    with pytest.raises(UserError, match=message):
        read(save_text(tmp_path, MISTAKES[message]))


@pytest.mark.parametrize(
    "error",
    ["#N/A", "#REF!", "#DIV/0!", "#NAME?", "#NV", "#¡VALOR!", "#ÜBERLAUF!", "####", "Err:502"],
)
def test_a_spreadsheets_error_never_means_no_conversion(tmp_path, error):
    with pytest.raises(UserError, match=r"row 3: conversion_date is '.*', a spreadsheet's error"):
        read(save_text(tmp_path, CLEAN.replace("007,L,", f"007,L,{error}")))


def test_other_columns_are_listed_and_not_judged(tmp_path):
    text = CLEAN.replace(HEADER, HEADER + ",Wet AMD,,Age").replace("05-06", "05-06,#N/A")
    sheet = read(save_text(tmp_path, text))
    assert (sheet.outcomes, sheet.unused_columns) == (EXPECTED, ("Wet AMD", "Age"))


def test_rows_without_scans_are_listed_and_not_judged(tmp_path):
    sheet = read(save_text(tmp_path, CLEAN + "\n99,both,soon,\n"))
    assert sheet.outcomes == EXPECTED
    assert sheet.unmatched == (UnmatchedRow(6, "99", "both"),)


def test_ids_that_overlap_by_chance_give_no_label(tmp_path):
    others = "".join(f"{number},L,,2021-05-06\n" for number in range(8, 30))
    assert read(save_text(tmp_path, CLEAN + others)).outcomes == EXPECTED
    with pytest.raises(UserError, match="matches only 1 of 4 scanned eyes, and 22 rows"):
        read(save_text(tmp_path, f"{HEADER}\n7,L,,2021-05-06\n{others}"))


def test_a_mapped_heading_replaces_ours(tmp_path):
    text = "Nr;Auge;conversion_date;Converted;Letzte Visite\n007;rechts;2019-01-02;2020-03-04;\n"
    names = {"patient_id": "Nr", "eye": "auge", "conversion_date": "Converted"}
    names["last_visit_date"] = "Letzte Visite"
    path = save_text(tmp_path, text)
    assert read(path, columns=names).outcomes == {("007", "R"): EXPECTED["007", "R"]}
    with pytest.raises(UserError, match="no column 'GA date'"):
        read(path, columns=names | {"conversion_date": "GA date"})
    with pytest.raises(UserError, match="'Converted' has two meanings"):
        read(path, columns=names | {"last_visit_date": "Converted"})


def test_ids_that_differ_only_in_zeros_are_never_confused(tmp_path):
    both = {"007": VISITS["007"], "7": VISITS["007"]}
    short, long = "7,R,2020-03-04,\n", "007,R,,2021-05-06\n"
    with pytest.raises(UserError, match="row 2: '7' could be '7' or '007'"):
        read(save_text(tmp_path, f"{HEADER}\n{short}"), both)
    path = save_text(tmp_path, f"{HEADER}\n{short}{long}")
    converted, censored = EXPECTED["007", "R"], EXPECTED["007", "L"]
    assert read(path, both).outcomes == {("7", "R"): converted, ("007", "R"): censored}
    assert read(path).outcomes == {("007", "R"): censored}


def test_limits(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="limit of 20 MB"):
        read(save_text(tmp_path, " " * 21 * 2**20))
    monkeypatch.setattr(grids, "MAX_ROWS", 2)
    with pytest.raises(UserError, match="limit of 2 rows"):
        read(save_text(tmp_path, CLEAN))


@quick
@given(
    table=st.dictionaries(
        st.tuples(st.text('aßé€–Ø9=+,; "', max_size=6).map("P{}x".format), st.sampled_from("LR")),
        st.builds(Outcome, st.booleans(), st.dates(date(2005, 1, 1), date(2024, 1, 1))),
        min_size=1,
    ),
    delimiter=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16"]),
    spelling=st.sampled_from(["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y%m%d", "%d-%b-%y"]),
)
def test_a_saved_table_is_read_back_or_asked_about(
    tmp_path_factory, table, delimiter, encoding, spelling
):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerow(HEADER.split(","))
    visits = {}
    for (patient, side), outcome in table.items():
        dates = [f"{outcome.date:{spelling}}", ""]
        writer.writerow([patient, side, *(dates if outcome.converted else dates[::-1])])
        visits.setdefault(patient, {date(2004, 1, 1)}).add(outcome.date)
    path = save_text(tmp_path_factory.getbasetemp(), text.getvalue(), encoding)
    try:
        assert read(path, visits).outcomes == table
    except UserError as error:
        assert "could be" in str(error) and "date_order" in str(error)


@quick
@given(st.integers(0, len(CLEAN)), st.binary(max_size=8), st.integers(0, 8))
def test_damage_never_gives_a_traceback(tmp_path_factory, place, noise, lost):
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_bytes(CLEAN.encode()[:place] + noise + CLEAN.encode()[place + lost :])
    with contextlib.suppress(UserError):
        assert {patient for patient, _ in read(path).outcomes} <= VISITS.keys()


@pytest.mark.parametrize(
    ("dates", "expected"),
    [
        (",2020-03-04,2020-09-01", Outcome(False, date(2020, 9, 1), competing=True)),
        (",,2020-09-01", Outcome(False, date(2020, 9, 1), competing=True)),
        (",2021-05-06,2020-03-04", Outcome(False, date(2020, 3, 4), competing=True)),
        ("2021-05-06,,2020-03-04", Outcome(False, date(2020, 3, 4), competing=True)),
        ("2020-03-04,,2021-05-06", Outcome(True, date(2020, 3, 4))),
        ("2020-03-04,,2020-03-04", Outcome(True, date(2020, 3, 4))),
        (",2020-03-04,", Outcome(False, date(2020, 3, 4))),
    ],
)
def test_the_first_of_conversion_and_a_competing_event_counts(tmp_path, dates, expected):
    sheet = save_text(tmp_path, f"{HEADER},Competing date\n007,R,{dates}\n")
    assert read(sheet).outcomes == {("007", "R"): expected}
    sheet = save_text(tmp_path, f"{HEADER},Died\n007,R,{dates}\n")
    assert read(sheet, columns={"competing_date": "Died"}).outcomes == {("007", "R"): expected}
