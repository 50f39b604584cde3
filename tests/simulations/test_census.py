"""The census, from made-up cohorts through the real gate, and patients.csv as people save it."""

import datetime
from pathlib import Path

import numpy as np
import pytest
import torch

from ocufed.errors import UserError
from ocufed.forecast.requests import TakeCensus
from ocufed.settings import load_settings
from ocufed.splits import Split
from ocufed_client.cohort import Cohort, Eye, Outcome
from ocufed_client.forecast.client import ForecastClient
from ocufed_client.privacy.budget import Budget
from ocufed_client.privacy.gate import Gate
from ocufed_client.privacy.ledger import Ledger
from ocufed_client.privacy.settings import Privacy
from ocufed_client.reading import reasons
from ocufed_client.reading.scan import Scan, Skipped
from ocufed_client.reading.sheets.patients import read_covariate
from ocufed_client.site import ColumnNames
from ocufed_client.task import SiteData
from ocufed_server.census import take_census
from tests.scored_sites import PlainSum

START, YEAR = datetime.date(2020, 1, 1), datetime.timedelta(365)


@pytest.fixture
def site(tmp_path):
    """Each patient has two eyes with three visits, and is followed for three years."""

    def site(name, patients, converting=0, men=0, blurred=0, gate=None):
        (folder := tmp_path / name).mkdir(exist_ok=True)
        rows = [f"{at},{60 + at},{'male' if at < men else 'f'}" for at in range(patients)]
        (folder / "patients.csv").write_text("\n".join(["patient_id,age,sex", *rows]))
        eyes = [
            Eye(
                str(at),
                side,
                tuple(Scan(0, Path(), str(at), side, START + n * YEAR, name) for n in range(3)),
                Outcome(side == "L" and at < converting, START + 3 * YEAR),
            )
            for at in range(patients)
            for side in "LR"
        ]
        skipped = [Skipped(Path(), reasons.BLURRED, str(at), "L", START) for at in range(blurred)]
        cohort = Cohort(eyes, None, skipped, [scan for eye in eyes for scan in eye.scans])
        data = SiteData(name, torch.device("cpu"), cohort, folder=folder)
        return {name: ForecastClient(data, gate or Gate())}

    return site


def census(sites, **changes):
    return take_census(PlainSum(sites), load_settings().changed(**changes))


def test_the_census_counts_each_site_and_all_together(site, capsys):
    sites = site("a", 30, converting=10, men=12, blurred=11) | site("b", 20, converting=5)
    found = census(sites, external_sites=("b",))
    own, pooled = found.sites["a"], found.pooled
    assert (own.patients, own.eyes, own.visits, own.converters) == (30, 60, 180, 10)
    assert (pooled.patients, pooled.eyes_with_outcomes, pooled.converters) == (50, 100, 15)
    assert pooled.follow_up_years == pytest.approx(300, abs=0.5)
    assert pooled.sex == {"F": 38, "M": 12} and pooled.scanners == {"a": 30, "b": 20}
    assert {why: of.visits for why, of in pooled.excluded.items()} == {"ungradable": 11}
    ages = 60 + np.append(np.arange(30), np.arange(20))
    assert (pooled.age.mean, pooled.age.sd) == pytest.approx(
        (ages.mean(), ages.std(ddof=1)), abs=0.1
    )
    assert (found.events.test, found.events.external, found.events.enough) == (2, 5, False)
    found.print()
    assert "a can expect 6 test patients" in capsys.readouterr().out


def test_no_count_of_a_few_patients_shows_or_follows_by_subtraction(site):
    found = census(site("a", 30, converting=2, men=9, blurred=9) | site("b", 9, converting=5))
    assert found.sites["b"].patients is None and "fewer patients" in found.sites["b"].reason
    assert found.pooled == found.sites["a"]
    assert (found.pooled.converters, found.pooled.sex, found.pooled.excluded) == (
        None,
        {"F": None},
        {},
    )


def test_one_more_patient_changes_nothing(site):
    gate = Gate()
    before = census(site("a", 30, converting=30, men=15, blurred=30, gate=gate))
    assert census(site("a", 31, converting=31, men=15, blurred=31, gate=gate)) == before


@pytest.mark.parametrize("census_first", [True, False])
def test_the_census_and_training_count_no_few_patients_eyes_between_them(site, census_first):
    sites, request = site("a", 21, converting=10), TakeCensus(round=0, split=Split(test=0))
    if census_first:
        census(sites)
    trained = sites["a"].answer(request, {}).sums
    counted = census(sites).sites["a"]
    assert counted.patients == 21 and trained.patients >= 10
    if census_first:
        assert counted.eyes - trained.labelled_eyes >= 2 * 10
    else:
        assert trained.patients > 21 - 10 and counted.eyes is counted.eyes_with_outcomes is None


def test_a_private_site_says_that_it_withholds_and_pays_nothing(site, tmp_path):
    gate = Gate(budget=Budget(Privacy(epsilon=8), tmp_path, "forecast", 1))
    found = census(site("a", 30, converting=10, gate=gate))
    assert "differential privacy" in found.sites["a"].reason and found.pooled.patients is None
    assert not Ledger.read(tmp_path).charges


def read(tmp_path, text, column):
    (file := tmp_path / "patients.csv").write_text(text)
    return read_covariate(file, ColumnNames(), column, ["007", "A2", "A3"])


def test_patients_csv_as_a_spreadsheet_saves_it(tmp_path):
    text = "Cohort 2024\nPatient ID;Age (years);Gender\n7;71,5;Female\na2;NA;m\nA3;80;\nB9;?;x1\n"
    assert read(tmp_path, text, "age") == {"007": "71.5", "A3": "80"}
    assert read(tmp_path, text, "sex") == {"007": "F", "A2": "M"}
    assert read(tmp_path, text, "smoker") == read(tmp_path, text, "patient_id") == {}


@pytest.mark.parametrize(
    ("rows", "column", "message"),
    [
        ("A2,1950,F", "age", "row 2: the age is '1950'"),
        ("A2,70,1", "sex", "row 2: the sex is '1'"),
        ("A2,#N/A,F", "age", "a spreadsheet's error"),
        ("A2,70,F\nA2,70,M", "sex", "row 3: row 2 gives this patient another sex"),
        ("Z1,70,F", "age", "lists no patient who has a scan"),
    ],
)
def test_a_bad_cell_is_named(tmp_path, rows, column, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, f"patient_id,age,sex\n{rows}", column)
