import csv
import datetime

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocufed.errors import UserError
from ocufed_sim.synthetic.cohort import best_possible_cindex, ensure_site
from ocufed_sim.synthetic.course import Population, draw_courses
from ocufed_sim.synthetic.site import SitePlan


def test_about_a_fifth_convert_and_no_reader_can_be_perfect():
    plan = SitePlan("many", patients=1500)
    eyes = [course for courses in plan.courses() for course in courses.values()]
    assert 0.16 < np.mean([eye.conversion_visit is not None for eye in eyes]) < 0.24
    assert 0.94 < best_possible_cindex(plan) < 0.97


@given(st.integers(0, 2**32), st.floats(0, 1))
def test_every_eye_enters_with_intermediate_amd(seed, first_stage):
    for course in draw_courses(Population(first_stage), np.random.default_rng(seed)).values():
        assert course.visits[0] == 0 < course.atrophy_begins
        assert course.conversion_visit is None or course.conversion_visit in course.dry_visits[1:]


def test_the_files_are_dicom_that_agrees_with_the_sheet(sites):
    shapes = set()
    for site in sites.values():
        with (site / "outcomes.csv").open() as sheet:
            row = next(row for row in csv.DictReader(sheet) if row["conversion_date"])
        name = f"{row['eye']}-{row['conversion_date']}.dcm"
        file = pydicom.dcmread(site / "scans" / row["patient_id"] / name)
        assert (file.PatientID, file.ImageLaterality) == (row["patient_id"], row["eye"])
        assert str(datetime.date.fromisoformat(file.StudyDate)) == row["conversion_date"]
        shapes.add(file.pixel_array.shape)
    assert len(shapes) == 3


def test_a_real_sites_folder_is_never_overwritten(tmp_path):
    (tmp_path / "vienna").mkdir()
    with pytest.raises(UserError, match="was not drawn"):
        ensure_site(tmp_path, SitePlan("vienna", patients=1))
