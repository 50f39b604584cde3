"""Grading, from a scan's pixels to what `check` and `predict` say of it."""

import csv
import json
import zlib
from datetime import date
from functools import cache

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from ocufed_client.cli import cli
from ocufed_client.grading.anatomy import measure_anatomy
from ocufed_client.grading.quality import flaw_of
from ocufed_client.preparing.flatten import prepare_b_scans
from ocufed_client.preparing.intensity import VITREOUS_GREY
from ocufed_client.reading import reasons
from ocufed_client.reading.identities import SHARED_ID
from ocufed_client.reading.reasons import Unusable
from ocufed_sim import notebook
from ocufed_sim.synthetic import damage
from ocufed_sim.synthetic.course import Population
from ocufed_sim.synthetic.dicom import write_volume
from ocufed_sim.synthetic.disease import Disease
from ocufed_sim.synthetic.scanners import SCANNERS, take_volume
from ocufed_sim.synthetic.site import SitePlan
from tests.client.small_site import HEADER, add_scans

ASTER = SCANNERS["Aster"]
SIZE = {"depth_mm": ASTER.shape[1] * ASTER.depth_pixel, "width_mm": ASTER.width}


@cache
def volume(seed=0, scanner="Aster", atrophy=False):
    plan = SitePlan("graded", scanner, 50, seed, population=Population(first_stage=0.7))
    eyes = (course for courses in plan.courses() for course in courses.values())
    course = next(one for one in eyes if one.conversion_visit and one.atrophy_begins > 0)
    rng, time = np.random.default_rng(seed), course.atrophy_begins + 2 if atrophy else 0
    disease = Disease(course, plan.lesions, rng)
    return take_volume(plan.anatomy(0, rng), disease, time, SCANNERS[scanner], rng)


def spoilt(kind, seed=0):
    rng = np.random.default_rng([seed, zlib.crc32(kind.__name__.encode())])
    return damage.damaged(volume(seed), kind, ASTER.depth_pixel, rng)


def flaw(b_scans, scanner=ASTER):
    try:
        spacing = scanner.depth_pixel, scanner.width / scanner.shape[2]
        return flaw_of(prepare_b_scans(b_scans[:5], *spacing))
    except Unusable as error:
        return str(error)


def photograph():
    rows, columns = np.mgrid[-1:1:160j, -1:1:256j]
    lit = (np.hypot(rows, columns) < 0.98) * (130 + 40 * np.cos(2 * columns) + 10 * rows)
    return np.stack([lit.astype(np.uint8)] * 5)


def swollen():
    """The retina is twice as thick at its centre, and holds cysts there."""
    clean = volume()
    rows, columns = np.mgrid[:160, :256]
    membrane = clean.mean(axis=(0, 2)).argmax() - 8
    stretch = 1 + 1.1 * np.exp(-(((columns - 128) / 45) ** 2))
    source = np.where(rows < membrane, membrane - (membrane - rows) / stretch, rows).astype(int)
    cysts = (np.abs(rows - membrane + 18) < 7) & (np.abs(columns - 128) < 40) & (columns % 20 < 12)
    return np.where(cysts, clean.min(), clean[:, source, columns])


@pytest.mark.parametrize("scanner", ["Aster", "Birch", "Cedar", "Damson"])
@pytest.mark.parametrize("atrophy", [False, True])
def test_drusen_and_atrophy_are_gradable_on_any_scanner(scanner, atrophy):
    flaws = [flaw(volume(seed, scanner, atrophy), SCANNERS[scanner]) for seed in range(3)]
    assert flaws == [""] * 3


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        (damage.blink, reasons.SIGNAL_GAP),
        (damage.shadow, reasons.SIGNAL_GAP),
        (damage.lost_b_scans, reasons.OUT_OF_FRAME),
        (damage.weak_signal, reasons.WEAK_SIGNAL),
        (damage.cut_off_at_the_top, reasons.OUT_OF_FRAME),
        (damage.off_the_bottom, reasons.OUT_OF_FRAME),
        (damage.folded_over, reasons.OUT_OF_FRAME),
        (damage.upside_down, reasons.UPSIDE_DOWN),
        (damage.off_the_macula, reasons.NO_FOVEA),
        (damage.eye_movement, reasons.SEAM),
        (damage.defocus, reasons.BLURRED),
        (damage.saturation, reasons.SATURATED),
        (damage.covered, reasons.COVERED),
    ],
)
def test_damage_is_found_and_named(kind, reason):
    flaws = [flaw(spoilt(kind, seed)) for seed in range(5)]
    least = 2 if kind is damage.off_the_macula else 3  # a thick retina is left to the norms
    assert reason in flaws and sum(each in reasons.UNGRADABLE for each in flaws) >= least


def test_a_retina_that_was_not_flattened_is_ungradable():
    scan = prepare_b_scans(volume(), ASTER.depth_pixel, ASTER.width / 256)
    for column in range(150, 256):
        drop = min(2 * (column - 150), 76)
        scan.pixels[:, drop:, column] = scan.pixels[:, : 128 - drop, column].copy()
        scan.pixels[:, :drop, column] = VITREOUS_GREY
    assert flaw_of(scan) == reasons.NOT_FLAT


@settings(max_examples=15)
@given(st.integers(0, 2), st.integers(1, 200), st.integers(0, 4000), st.booleans())
def test_the_grade_ignores_the_grey_scale_and_the_side(seed, gain, black, mirrored):
    for scan in (volume(seed), spoilt(damage.blink, seed)):
        changed = (scan.astype(np.uint16) * gain + black)[..., :: -1 if mirrored else 1]
        assert flaw(changed) == flaw(scan)


@settings(max_examples=15)
@given(st.integers(44, 256), st.sampled_from(damage.TUNED + damage.HELD_OUT))
def test_any_field_and_any_damage_can_be_graded_and_measured(columns, kind):
    try:
        scan = prepare_b_scans(spoilt(kind)[..., :columns], ASTER.depth_pixel, ASTER.width / 256)
    except Unusable as error:
        assert str(error) in reasons.UNGRADABLE
    else:
        assert flaw_of(scan) in {"", *reasons.UNGRADABLE, reasons.NOT_A_B_SCAN}
        assert np.isfinite(measure_anatomy(scan.pixels)).all()


def test_check_counts_and_shows_what_each_outcome_loses(tmp_path):
    add_scans(tmp_path, "a", "R", 2020, 2021)
    add_scans(tmp_path, "b", "R", 2020, 2021)
    blinked = spoilt(damage.blink)
    for at, (patient, year) in enumerate([("a", 2019), ("b", 2020), ("c", 2020)]):
        write_volume(tmp_path / f"scans/x{at}.dcm", blinked, ASTER, patient, "R", date(year, 3, 15))
    rows = "a,R,2021-03-15,\nb,R,,2021-03-15\nc,R,2021-03-15,\n"
    (tmp_path / "outcomes.csv").write_text(HEADER + rows)

    found = json.loads(CliRunner().invoke(cli, ["check", "--site", tmp_path, "--json"]).stdout)
    assert (found["scans"], found["ungradable"], found["rows_without_scans"]) == (4, 3, [])
    assert found["refusals_by_outcome"] == {
        "converts": {"patients": 2, "eyes": 2, "eyes_lost": 1, "visits": 4, "visits_lost": 2},
        # The day's other scan takes the place of the one with a blink.
        "does not convert": {
            "patients": 1,
            "eyes": 1,
            "eyes_lost": 0,
            "visits": 2,
            "visits_lost": 0,
        },
    }
    page = (tmp_path / "state" / "check.html").read_text()
    assert "Eyes that convert lose 2 of 4 visits (50%)" in page
    assert page.partition("<h3>Refused</h3>")[2].partition("<h3>")[0].count("<figure") == 3


def test_predict_gives_a_number_only_where_the_status_is_ok(finished_study, tmp_path):
    scans = {
        "ok": volume(),
        "ungradable-blink": spoilt(damage.blink),
        "ungradable-blank": volume() * (np.arange(5) != 2)[:, None, None].astype(np.uint8),
        "unfamiliar-photograph": photograph(),
        "unfamiliar-oedema": swollen(),
    }
    for name, pixels in scans.items():
        write_volume(tmp_path / f"in/{name}.dcm", pixels, ASTER, name, "R", date(2020, 1, 1))
    write_volume(
        tmp_path / "in/ungradable-later.dcm",
        spoilt(damage.blink),
        ASTER,
        "ok",
        "R",
        date(2021, 1, 1),
    )
    for born in ("19400101", "19500101"):
        file = pydicom.dcmread(tmp_path / "in/ok.dcm")
        file.PatientID, file.PatientBirthDate = "twice", born
        file.save_as(tmp_path / f"in/unreadable-{born}.dcm")
    (tmp_path / "in/unreadable-cut.dcm").write_bytes((tmp_path / "in/ok.dcm").read_bytes()[:900])

    model, out, pages = finished_study / "model.safetensors", tmp_path / "out.csv", tmp_path / "p"
    arguments = "predict", tmp_path / "in", "--model", model, "--out", out, "--pages", pages
    CliRunner().invoke(cli, [*map(str, arguments)], catch_exceptions=False)
    with out.open() as table:
        rows = {row["path"].rpartition("/")[2][:-4]: row for row in csv.DictReader(table)}
    assert len(rows) == 9
    for name, row in rows.items():
        assert row["status"] == name.partition("-")[0] and bool(row["reason"]) == (name != "ok")
        numbers = {bool(row[key]) for key in row if key.startswith(("risk", "p_"))}
        assert numbers == {name == "ok"}
    assert rows["ungradable-blank"]["patient_id"] == "ungradable-blank"
    assert rows["unreadable-19400101"]["reason"] == SHARED_ID
    assert "training scans" in rows["unfamiliar-oedema"]["reason"]
    assert "unfamiliar-oedema" in (pages / "index.html").read_text()
    (page,) = pages.glob("eye-*.html")
    assert "The scan of 2021-01-01 is ungradable" in page.read_text()


def test_arrays_are_graded_and_a_new_scanner_is_not_refused(finished_study):
    model = notebook.load_model(finished_study / "model.safetensors")
    blinked = spoilt(damage.blink)
    found = model.forecast_arrays([blinked, volume(), swollen()], scanner="Synthetic Aster", **SIZE)
    assert [each.status for each in found] == ["ungradable", "ok", "unfamiliar"]
    assert [each.p_within[12] is None for each in found] == [True, False, True]
    assert found[1].known_scanner and found[1].p_converted > 1e-4
    with pytest.raises(notebook.UserError, match="Array 0 can't be used: the signal is lost"):
        model.features([blinked], **SIZE)

    damson = SCANNERS["Damson"]
    size = {"depth_mm": damson.shape[1] * damson.depth_pixel, "width_mm": damson.width}
    volumes = [volume(seed, "Damson") for seed in range(3)]
    replaced = model.forecast_arrays(volumes, scanner="Synthetic Aster", **size)
    assert [(each.status, each.known_scanner) for each in replaced] == [("ok", False)] * 3


def test_the_study_reports_refusals_by_site_and_outcome(finished_study):
    refusals = json.loads((finished_study / "metrics.json").read_text())["training"]["refusals"]
    assert all(share <= 0.03 for of in refusals.values() for share in of["by_outcome"].values())
    assert "does not convert" in refusals["vienna"]["by_outcome"]
    assert "Visits lost to ungradable scans" in (finished_study / "report.html").read_text()
