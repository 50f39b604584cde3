"""The benchmark on real anatomy, with drawn pictures standing in for the real ones."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from ocufed.errors import UserError
from ocufed_sim.experiments.anatomy import run_anatomy
from ocufed_sim.experiments.history import Readings, history_terms, run_history
from ocufed_sim.experiments.privacy import run_privacy
from ocufed_sim.experiments.runs import changed
from ocufed_sim.synthetic.anatomy import trace_membrane
from ocufed_sim.synthetic.course import Course
from ocufed_sim.synthetic.disease import Disease, Lesions
from ocufed_sim.synthetic.real_patients import NORMAL, real_patients
from ocufed_sim.synthetic.retina import drawn_anatomy
from ocufed_sim.synthetic.scanners import SCANNERS, take_volume
from tests.cohorts import short_settings

COURSE = Course(first_stage=0, pace=1, threshold=1, turns_wet=99, visits=())
seeds = st.integers(0, 2**32)


def healthy(scanner, rng):
    return drawn_anatomy(scanner.shape[1:], scanner.depth_pixel, scanner.width, rng)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("screening"), np.random.default_rng(0)
    for name, kind in ("spectralis", "normal"), ("spectralis", "drusen"), ("optovue", "normal"):
        for patient in range(10):
            eye = healthy(SCANNERS[name], rng), Disease(COURSE, Lesions(), rng)
            volume = take_volume(*eye, 0.9 * (kind == "drusen"), SCANNERS[name], rng)
            own = root / name / "images" / "oct" / kind / f"{kind * bool(patient)}{patient}"
            own.mkdir(parents=True)
            Image.fromarray(volume[2]).save(own / "1.png")
    return root


@settings(max_examples=10)
@given(seeds, st.sampled_from(["spectralis", "optovue"]))
def test_the_traced_membrane_is_the_drawn_one(seed, name):
    anatomy = healthy(SCANNERS[name], np.random.default_rng(seed))
    traced = trace_membrane(anatomy.picture, SCANNERS[name].depth_pixel)
    assert np.median(np.abs(traced - anatomy.membrane)) < 0.008


@given(seeds, st.floats(0, 1))
def test_the_stage_sets_the_drusens_volume_whatever_their_shape(seed, stage):
    disease = Disease(COURSE, Lesions(), np.random.default_rng(seed))
    x, y = np.meshgrid(np.linspace(-2.5, 2.5, 500), np.linspace(-0.24, 0.24, 5))
    share = disease.drusen(stage, x, y).mean() / (Lesions().load * (0.06 + 0.94 * stage))
    assert 0.7 < share < 1.03  # the tallest drusen are capped


def test_no_real_patient_serves_twice(folder):
    groups = [real_patients(folder, "spectralis", "normal", group) for group in NORMAL]
    groups += [real_patients(folder, "spectralis", "drusen", each) for each in ("test", "tuning")]
    names = [files[0].parent.name for group in groups for files in group]
    assert len(names) == len(set(names)) == 19  # patient 0 has pictures of both kinds


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """The experiments draw the same sites into it."""
    return tmp_path_factory.mktemp("lab")


def table_rows(file):
    return [line.strip("| ").split(" | ") for line in file.read_text().splitlines()]


@pytest.fixture
def tiny(tmp_path):
    return changed(short_settings(tmp_path), forecast={"rounds": 1})


def test_the_benchmark_writes_its_tables(folder, out, tiny):
    run_anatomy(folder, tiny, 1, 12, 8, ["adapted", "adapt: false"], "test", out)
    rows = table_rows(out / "tables.md")
    assert {("adapted", "spectralis"), ("optovue", "adapt: false")} <= {(*r[:2],) for r in rows}
    (auroc,) = (row[1] for row in rows if len(row) == 2 and row[0] == "adapted")
    assert float(auroc.split()[0]) > 0.7


def test_history_is_set_beside_the_benchmarks_own_cindex(folder, out, tiny, monkeypatch):
    monkeypatch.setattr("ocufed_sim.experiments.comparison.REPLICATES", 20)
    run_anatomy(folder, tiny, 1, 12, 8, ["adapted"], "test", out)
    run_history(folder, tiny, 1, 12, 8, "test", out)
    benchmark = {r[1]: r for r in table_rows(out / "tables.md") if r[0] == "adapted"}
    for site in "spectralis", "optovue":
        scores, refitted, stages = (r for r in table_rows(out / "history.md") if r[0] == site)
        assert scores[1] == refitted[1] == benchmark[site][2].split()[0]
        assert float(stages[1]) == pytest.approx(float(benchmark[site][3]), abs=0.02)
        assert float(refitted[4].split()[0]) >= 0


@given(seeds, st.floats(0, 5))
def test_history_uses_no_later_scan_and_no_other_patient(seed, today):
    rng = np.random.default_rng(seed)
    eye, years = np.arange(20) // 5, np.sort(rng.integers(0, 12, (4, 5))).ravel() / 2
    scans = Readings(rng.normal(size=20), rng.random(20) < 0.2, eye // 2, eye, years)
    known = (scans.patient == 0) & (years <= today)
    alone = Readings(*(column[known] for column in vars(scans).values()))
    assert history_terms(alone, 0.5) == pytest.approx(history_terms(scans, 0.5)[known])


def test_history_shows_a_fast_eye_to_itself_and_to_its_fellow():
    years, eye = np.tile(np.arange(3.0), 2), np.arange(6) // 3
    values = years * np.where(eye, 3, 1)
    terms = history_terms(Readings(values, values > 5, 0 * eye, eye, years), usual_slope=1)
    assert terms[:, 3] == pytest.approx([0, 0, 0, 0, 0.4, 1])
    assert terms[:3, 5] == pytest.approx(terms[3:, 3]) and list(terms[:, 7]) == [0, 0, 1, 0, 0, 0]


def test_a_private_study_tells_drusen_from_normals(folder, out, tmp_path):
    run_privacy(folder, short_settings(tmp_path), 1, 12, 8, ["no noise"], "test", out)
    rows = [row for row in table_rows(out / "privacy.md") if row[0] == "no noise"]
    assert [row[1] for row in rows[:2]] == ["spectralis", "optovue"]
    assert float(rows[2][1].split()[0]) > 0.9


@pytest.mark.parametrize(("only", "message"), [([], "too few patients"), (["x"], "no study 'x'")])
def test_a_wrong_folder_or_study_is_named(tmp_path, only, message):
    with pytest.raises(UserError, match=message):
        run_anatomy(tmp_path, short_settings(tmp_path), 1, 5, 5, only, "test", tmp_path)
