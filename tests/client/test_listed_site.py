"""Sites that list their scans, from the store to `check` and a study's requests."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from ocufed.errors import UserError
from ocufed.forecast.requests import TakeCensus
from ocufed.splits import Split
from ocufed_client.check.command import check_site
from ocufed_client.cohort import load_cohort
from ocufed_client.preparing.store import FORMAT_1, FORMAT_2, FORMAT_3, FORMAT_4
from ocufed_client.reading import reasons
from ocufed_client.responder import Responder
from ocufed_client.site import open_site
from tests.client import exports
from tests.client.exports import cube, expected
from tests.client.listed_site import (
    HEADER,
    b_scan,
    photograph,
    save_folder,
    save_picture,
    write_photograph_site,
)

ROWS = "scans/a,7,R,2021-01-01,,1.2,6,0.06\nb.png,7,L,2021-01-01,,1.2,6,\n"


@pytest.fixture
def folder(tmp_path):
    save_folder(tmp_path / "scans" / "a", cube())
    save_picture(tmp_path / "b.png", b_scan(1))
    (tmp_path / "scans.csv").write_text(HEADER + ROWS)
    (tmp_path / "patients.csv").write_text("patient_id,age\n7,70\n")
    return tmp_path


def load(folder, modality=None):
    cohort = load_cohort(open_site(folder), modality)
    with closing(cohort.store):
        scans = {scan.path.name: scan for eye in cohort.eyes for scan in eye.scans}
        return scans, {one.path.name: one.reason for one in cohort.skipped}


def test_only_a_changed_row_or_file_is_prepared_again(folder):
    def changed_by(change):
        before, _ = load(folder)
        change()
        after, _ = load(folder)
        return [name for name in before if before[name] != after.get(name)]

    def rewrite(rows):
        return lambda: (folder / "scans.csv").write_text(HEADER + rows)

    assert changed_by(rewrite("".join(reversed(ROWS.splitlines(True))))) == []
    assert changed_by(rewrite(ROWS.replace("6,\n", "8,\n"))) == ["b.png"]
    assert changed_by(lambda: save_picture(folder / "scans/a/b6.png", b_scan(2))) == ["a"]
    assert changed_by((folder / "b.png").unlink) == ["b.png"]
    assert load(folder)[1] == {"b.png": reasons.MISSING}


def test_a_share_that_is_not_mounted_leaves_the_store_as_it_is(tmp_path):
    write_photograph_site(tmp_path, patients=1)
    before = load(tmp_path)
    (tmp_path / "photos").rename(tmp_path / "away")
    with pytest.raises(UserError, match="None of the files"):
        load(tmp_path)
    (tmp_path / "away").rename(tmp_path / "photos")
    assert load(tmp_path) == before


def test_listed_scans_join_the_folders_and_count_once(folder):
    exports.save(exports.plain(cube(2)), folder / "scans" / "c.dcm")
    exports.save(exports.plain(cube(3)), folder / "scans" / "d.dcm")
    save_picture(folder / "scans" / "e.png", b_scan())
    (folder / "link").symlink_to(folder / "scans")
    (folder / "scans.csv").write_text(HEADER + ROWS + "link/d.dcm,S1,R,2019-01-01,,,,\n")
    scans, skipped = load(folder)
    patients = {name: scan.patient_id for name, scan in scans.items()}
    assert patients == {"a": "007", "b.png": "007", "c.dcm": "007", "d.dcm": "S1"}
    assert skipped == {"e.png": reasons.NOT_LISTED}


def test_a_sheet_that_just_misses_its_name_matters_only_without_a_folder(folder):
    (folder / "scans.csv").rename(folder / "scans (1).csv")
    assert open_site(folder).scan_sheets() == []
    (folder / "scans").rename(folder / "pictures")
    with pytest.raises(UserError, match=r"Save it as scans\.csv"):
        load(folder)
    (folder / "site.yaml").write_text("scans: scans (1).csv")
    assert list(load(folder)[0]) == ["b.png"]


def test_check_and_the_run_state_what_was_assumed(folder, capsys):
    (folder / "scans.csv").write_text(HEADER + ROWS.replace("1.2,6,\n", ",6,\n"))
    sentence = f"For 1 scan, {reasons.ASSUMED_DEPTH}."
    assert len(load(folder)[0]) == 2 and sentence in capsys.readouterr().err
    check_site(open_site(folder), as_json=True)
    warning = {"text": sentence, "paths": [str(folder / "b.png")]}
    assert json.loads(capsys.readouterr().out)["warnings"] == [warning]


def test_check_notices_a_volume_that_is_listed_picture_by_picture(folder, capsys):
    rows = (f"scans/a/b{number}.png,7,R,2021-01-01,,1.2,6,\n" for number in (1, 2, 3))
    (folder / "scans.csv").write_text(HEADER + "".join(rows))
    check_site(open_site(folder), as_json=False)
    assert "list each volume's folder in one row" in capsys.readouterr().out


def test_a_cohort_has_one_modality(folder):
    save_picture(folder / "c.png", photograph())
    (folder / "scans.csv").write_text(HEADER + ROWS + "c.png,7,L,2021-01-01,,,,\n")
    scans, skipped = load(folder)
    assert (sorted(scans), skipped) == (["a", "b.png"], {"c.png": reasons.OTHER_MODALITY["oct"]})
    scans, skipped = load(folder, "fundus")
    assert (list(scans), set(skipped.values())) == (["c.png"], {reasons.OTHER_MODALITY["fundus"]})


def test_a_site_of_photographs_needs_no_settings_but_refuses_an_oct_study(tmp_path, capsys):
    site = open_site(write_photograph_site(tmp_path, patients=20, visits=1))
    check_site(site, as_json=True)
    found = json.loads(capsys.readouterr().out)
    assert (found["modality"], found["scans"], found["skipped"]) == ("fundus", 20, [])

    responder, split = Responder(site), Split()
    with pytest.raises(UserError, match=r"set forecast\.modality to fundus"):
        responder.answer(TakeCensus(round=0, split=split), {})
    census = responder.answer(TakeCensus(round=0, split=split, modality="fundus"), {})
    assert census.sums.patients > 0
    pixels = responder.cohort.store.pixels(responder.cohort.eyes[0].scans[0].key)
    assert (pixels.shape, pixels.dtype) == ((3, 256, 256), np.uint8)


def test_a_site_with_both_follows_the_requests(folder):
    save_picture(folder / "c.png", photograph())
    (folder / "scans.csv").write_text(HEADER + ROWS + "c.png,7,L,2021-01-01,,,,\n")
    responder = Responder(open_site(folder))
    for modality, eyes in (("fundus", 1), ("oct", 2)):
        responder.answer(TakeCensus(round=0, split=Split(), modality=modality), {})
        assert (responder.cohort.modality, len(responder.cohort.eyes)) == (modality, eyes)


@pytest.mark.parametrize(
    ("version", "lacking"),
    [
        (FORMAT_1, ["modality", "assumptions", "issuer", "birth_date", "sex"]),
        (FORMAT_2, ["issuer", "birth_date", "sex"]),
        (FORMAT_3, []),
        (FORMAT_4, None),
    ],
)
def test_a_store_of_an_earlier_format_keeps_its_scans(tmp_path, version, lacking):
    exports.save(exports.plain(), tmp_path / "scans" / "a.dcm")
    load(tmp_path)
    with closing(sqlite3.connect(tmp_path / "state" / "scans.sqlite")) as database:
        database.execute("DROP TABLE opted_out")
        for column in () if lacking is None else (*lacking, "row_mm", "column_mm", "flaw"):
            database.execute(f"ALTER TABLE results DROP {column}")
        database.executescript(
            f"UPDATE results SET scanner = 'as stored'; PRAGMA user_version = {version};"
        )
    cohort = load_cohort(open_site(tmp_path))
    with closing(cohort.store):
        (scan,) = cohort.readable
        assert (scan.scanner, scan.modality, scan.assumptions) == ("as stored", "oct", ())
        assert cohort.store.pixels(scan.key).tobytes() == expected()
