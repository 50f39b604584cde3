import datetime
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocufed.errors import UserError
from ocufed.forecast.covariates import Covariate
from ocufed_client.forecast.patient_facts import PatientFacts, facts_for_prediction
from ocufed_client.reading.scan import UnfiledScan
from ocufed_client.reading.sheets.patients import as_numbers
from ocufed_client.site import ColumnNames

FIRST = UnfiledScan(0, Path(), "A", "L", datetime.date(2020, 1, 1), "", "")
LATER = replace(FIRST, date=datetime.date(2024, 1, 1))
AGE = Covariate(name="age", mean=70, sd=10)


def facts(folder, text, *scans):
    (folder / "patients.csv").write_text(text)
    return PatientFacts([folder / "patients.csv"], ColumnNames(), scans)


def test_a_patient_ages_between_scans(tmp_path):
    found = facts(tmp_path, "patient_id,age\nA,70", LATER, FIRST).columns(AGE, [FIRST, LATER])
    assert found.ravel() == pytest.approx([0, 0.4])


@pytest.mark.parametrize(
    ("cell", "born", "expected"),
    [("60", "19400101", -1), ("", "19400101", 1), ("", "19400000", np.nan), ("", "", np.nan)],
)
def test_the_header_stands_in_for_an_empty_cell(tmp_path, cell, born, expected):
    scan = replace(FIRST, birth_date=born, sex="F")
    known = facts(tmp_path, f"patient_id,age\nA,{cell}", scan)
    assert known.columns(AGE, [scan]).item() == pytest.approx(expected, nan_ok=True)
    assert known.values("sex") == {"A": "F"}


def test_a_level_that_the_model_never_met_is_missing():
    smoking = Covariate(name="smoking", shares={"never": 0.8, "current": 0.2})
    found = smoking.indicators(["Never", "CURRENT", "pipe", ""]).ravel()
    assert found == pytest.approx([-0.5, 2, np.nan, np.nan], nan_ok=True)


@given(st.floats(-1e9, 1e9), st.booleans())
def test_any_number_is_read_with_a_point_or_a_comma(number, comma):
    texts = {"A": repr(number), "B": "0.5"}
    written = {name: text.replace(".", "," if comma else ".") for name, text in texts.items()}
    assert as_numbers("x", written) == {"A": number, "B": 0.5}


@pytest.mark.parametrize(("text", "said"), [("<5", "plain number"), ("1,200", "thousands")])
def test_an_unclear_number_gets_a_message(text, said):
    with pytest.raises(UserError, match=said):
        as_numbers("crp", {"A": "950", "B": text})


def test_predict_finds_the_sheet_of_a_scans_site_and_refuses_two_that_differ(tmp_path):
    for site, age in (("north", 80), ("south", 60)):
        (tmp_path / site / "scans/A").mkdir(parents=True)
        (tmp_path / site / "patients.csv").write_text(f"patient_id,age\nA,{age}")

    def ages(*paths):
        paths = [tmp_path / each for each in paths]
        return facts_for_prediction([FIRST], paths, None, None, ColumnNames()).values("age")

    assert ages("north/scans/A/1.dcm") == ages("north", "north/scans") == {"A": "80"}
    assert ages("elsewhere.dcm") == {}
    with pytest.raises(UserError, match="another age"):
        ages("north", "south")
