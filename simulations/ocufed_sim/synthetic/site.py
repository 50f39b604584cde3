"""A synthetic hospital: a folder of DICOM files, and its sheets."""

import csv
import datetime
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from ocufed.splits import patient_hash
from ocufed.terminal import track
from ocufed_sim.synthetic.anatomy import Anatomy, real_anatomy
from ocufed_sim.synthetic.course import Course, Population, day, draw_courses
from ocufed_sim.synthetic.dicom import write_volume
from ocufed_sim.synthetic.disease import Disease, Lesions
from ocufed_sim.synthetic.patient import COVARIATES, Patient, draw_patient
from ocufed_sim.synthetic.real_patients import RealPatients
from ocufed_sim.synthetic.retina import drawn_anatomy
from ocufed_sim.synthetic.scanners import SCANNERS, take_volume

OUTCOME_COLUMNS = ("patient_id", "eye", "conversion_date", "last_visit_date", "competing_date")


@dataclass(frozen=True)
class SitePlan:
    """Everything that decides a synthetic site's content."""

    name: str
    scanner: str = "Aster"
    patients: int = 100
    seed: int = 0
    labelled: bool = True  # otherwise its outcomes only score the model
    population: Population = field(default_factory=Population)
    lesions: Lesions = field(default_factory=Lesions)
    # The healthy B-scans of each real patient. Without any, the retinas are drawn too.
    real_patients: RealPatients = ()

    def courses(self, censored: bool = True) -> Iterator[dict[str, Course]]:
        """Each patient's eyes, without drawing a scan."""
        for index in range(self.patients):
            yield draw_courses(self.population, self.rng(index), self.patient(index), censored)

    def patient(self, patient: int) -> Patient:
        return draw_patient(self.population.covariates, self.rng(patient, stream=2))

    def patient_id(self, patient: int) -> str:
        return f"{self.name[:3].upper()}{self.seed}-{patient:05d}"

    def anatomy(self, patient: int, rng: np.random.Generator) -> Anatomy:
        """Return an eye's anatomy. Patients who share a real retina are adjacent in the split."""
        scanner = SCANNERS[self.scanner]
        shape, row_mm = scanner.shape[1:], scanner.depth_pixel
        if not self.real_patients:
            return drawn_anatomy(shape, row_mm, scanner.width, rng)
        files = self.real_patients[
            int(patient_hash(self.patient_id(patient)) * len(self.real_patients))
        ]
        return real_anatomy(files[rng.integers(len(files))], shape, row_mm)

    def rng(self, patient: int, stream: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.seed, zlib.crc32(self.name.encode()), patient, stream])


def write_site(folder: Path, plan: SitePlan) -> Path:
    """Write the site into `folder`, on all cores, and return `folder`."""
    jobs = (
        delayed(_write_patient)(folder, plan, index, courses)
        for index, courses in enumerate(plan.courses())
    )
    patients = Parallel(n_jobs=-1, return_as="generator")(jobs)
    rows = [row for eyes in track(patients, f"Drawing {plan.name}", plan.patients) for row in eyes]
    if not plan.labelled:
        (folder / "site.yaml").write_text("outcomes_use: evaluate\n")
    header = OUTCOME_COLUMNS if plan.population.competing else OUTCOME_COLUMNS[:-1]
    _write_sheet(folder / "outcomes.csv", header, (row[: len(header)] for row in rows))
    if plan.population.covariates:
        cells = ((plan.patient_id(at), *plan.patient(at).cells) for at in range(plan.patients))
        _write_sheet(folder / "patients.csv", ("patient_id", *COVARIATES), cells)
    return folder


def _write_sheet(path: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    with path.open("w", newline="") as sheet:
        csv.writer(sheet).writerows([header, *rows])


def _write_patient(
    folder: Path, plan: SitePlan, index: int, courses: dict[str, Course]
) -> list[tuple[str, ...]]:
    """Write one patient's scans, and return their rows of the outcome sheet."""
    rng = plan.rng(index, stream=1)
    scanner = SCANNERS[plan.scanner]
    patient_id = plan.patient_id(index)
    enrolled = datetime.date(2014, 1, 1) + datetime.timedelta(int(rng.integers(1500)))

    def date(time: float) -> datetime.date:
        return enrolled + datetime.timedelta(day(time))

    rows: list[tuple[str, ...]] = []
    for side, course in courses.items():
        anatomy, disease = plan.anatomy(index, rng), Disease(course, plan.lesions, rng)
        for time in course.visits:
            volume = take_volume(anatomy, disease, time, scanner, rng)
            volume = volume if side == "R" else volume[..., ::-1]
            path = folder / "scans" / patient_id / f"{side}-{date(time)}.dcm"
            write_volume(path, volume, scanner, patient_id, side, date(time))
        ends = course.conversion_visit, course.dry_visits[-1], course.competing_event
        rows.append((patient_id, side, *("" if end is None else str(date(end)) for end in ends)))
    return rows
