"""The benchmark of refusals: real B-scans that are clean, damaged or of another disease."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from ocufed.errors import UserError
from ocufed.forecast.model import Model, load_model
from ocufed.messages import Array
from ocufed.settings import StudySettings
from ocufed.terminal import track
from ocufed_client.forecast.arrays import prepared_forecasts
from ocufed_client.forecast.predict import Forecast
from ocufed_client.preparing.intensity import blank_white_borders
from ocufed_client.preparing.jobs import prepare_volume
from ocufed_client.preparing.results import FileResult, Prepared
from ocufed_client.reading.volume import Filing, Volume
from ocufed_sim.experiments.adaptation import UNSEEN_SEED, Bench
from ocufed_sim.experiments.anatomy import SOURCE, TARGET, anatomy_plans
from ocufed_sim.experiments.markdown import markdown_table, publish
from ocufed_sim.experiments.runs import trained
from ocufed_sim.synthetic.damage import HELD_OUT, TUNED, damaged
from ocufed_sim.synthetic.disease import Disease
from ocufed_sim.synthetic.real_patients import Group, Kind, real_patients
from ocufed_sim.synthetic.scanners import SCANNERS, take_volume
from ocufed_sim.synthetic.site import SitePlan

MISLEADING = 0.2  # a change in the 24-month forecast
NEW_SCANNERS = ("Aster", "Birch", "Cedar", "Damson")
DISEASES: tuple[tuple[str, Kind], ...] = ((SOURCE, "cnv"), (SOURCE, "dme"), (TARGET, "dme"))


@dataclass(frozen=True)
class Sample:
    scanner: str
    b_scans: Array

    def prepared(self) -> FileResult:
        """Prepare the scan as if it came in an OCT file, whatever its pictures show."""
        scanner, (count, rows, columns) = SCANNERS[self.scanner], self.b_scans.shape
        volume = Volume(
            Filing("", None, None, None, self.scanner, ""),
            *(rows, columns, scanner.depth_pixel, scanner.width / columns),
            [at * scanner.gap for at in range(count)],
            lambda places: self.b_scans[list(places)],
            fewest_b_scans=1,
        )
        return prepare_volume(volume)


def run_grading(
    folder: Path,
    settings: StudySettings,
    model_file: Path | None,
    group: Group,
    count: int,
    out: Path,
) -> None:
    """`count` is the number of drawn eyes a scanner, and of scans for each kind of damage."""
    if model_file is None:
        hospitals = [*map(Bench(0, out).hospital, anatomy_plans(folder, 0, 100))]
        model_file = trained(hospitals, settings, out / "models")
    model = load_model(model_file)
    if model.norms is None:
        raise UserError(f"{model_file} has no norms, so it finds no scan unfamiliar. Name another.")

    sets = _sets(folder, group, count)
    found = {
        name: prepared_forecasts(model, map(Sample.prepared, samples))
        for name, samples in track(sets.items(), "Scans")
    }
    sources = [
        (sample, forecast)
        for name in sets
        if name.startswith(("normal", "drusen", "drawn disease"))
        for sample, forecast in zip(sets[name], found[name], strict=True)
        if forecast.status == "ok"
    ]
    misleading: dict[bool, list[Forecast]] = defaultdict(list)
    damage_rows = []
    for seed, damage in enumerate(track(TUNED + HELD_OUT * (group == "test"), "Damage")):
        rng = np.random.default_rng([UNSEEN_SEED, seed])
        chosen = [sources[at] for at in rng.integers(len(sources), size=count)]
        samples = [
            Sample(one.scanner, damaged(_five(one), damage, SCANNERS[one.scanner].depth_pixel, rng))
            for one, _ in chosen
        ]
        prepared = [sample.prepared() for sample in samples]
        results = prepared_forecasts(model, prepared)
        change = _ungraded(model, prepared) - [clean.p_within[24] for _, clean in chosen]
        misled = [each for each, by in zip(results, change, strict=True) if abs(by) > MISLEADING]
        misleading[damage in HELD_OUT] += misled
        name = damage.__name__.replace("_", " ") + " (held out)" * (damage in HELD_OUT)
        damage_rows.append((name, _refused(results), _refused(misled)))

    def together(*starts: str) -> list[Forecast]:
        return [each for name in found if name.startswith(starts) for each in found[name]]

    summary = {
        "damaged so that the forecast misleads": [*misleading[False], *misleading[True]],
        "of those, by damage that was held out": misleading[True],
        "clean, with or without drusen": together("normal", "drusen"),
        "wet AMD and diabetic oedema": together("cnv", "dme"),
        "photographs in an OCT file": together("photographs"),
    }
    tables = [
        _table(f"Real B-scans of the {group} patients", summary),
        _table("By kind of scan", found),
        markdown_table("By damage", ("damage", "no forecast", "where it misleads"), damage_rows),
    ]
    publish(tables, out / "grading.md")


def _sets(folder: Path, group: Group, count: int) -> dict[str, list[Sample]]:
    def real(scanner: str, kind: Kind) -> list[Sample]:
        patients = real_patients(folder, scanner, kind, group)
        return [Sample(scanner, _picture(file)) for files in patients for file in files]

    kinds: tuple[tuple[str, Kind], ...] = (
        *((SOURCE, "normal"), (TARGET, "normal"), (SOURCE, "drusen")),
        *DISEASES,
    )
    sets = {f"{kind}, {scanner}": real(scanner, kind) for scanner, kind in kinds}
    photographs = sorted((folder / "camera" / "images" / "fundus").glob("*/*/*"))
    sets["photographs"] = [Sample(SOURCE, _picture(file)) for file in photographs]
    for scanner in (SOURCE, TARGET, *NEW_SCANNERS):
        if scanner == "Damson" and group != "test":
            continue
        is_new = scanner in NEW_SCANNERS
        retinas = () if is_new else real_patients(folder, scanner, "normal", group)
        plan = SitePlan(scanner, scanner, count, UNSEEN_SEED, real_patients=retinas)
        for stage, sample in _drawn(plan):
            name = f"new scanner, {scanner}" if is_new else f"drawn disease, {stage}"
            sets.setdefault(name, []).append(sample)
    return sets


def _drawn(plan: SitePlan) -> Iterator[tuple[str, Sample]]:
    """Yield the stage and the last dry scan of one eye of each patient."""
    for index, courses in enumerate(plan.courses()):
        course, rng = next(iter(courses.values())), plan.rng(index, stream=1)
        time = max(visit for visit in course.visits if visit < course.turns_wet)
        anatomy, disease = plan.anatomy(index, rng), Disease(course, plan.lesions, rng)
        volume = take_volume(anatomy, disease, time, SCANNERS[plan.scanner], rng)
        yield "atrophy" if time >= course.atrophy_begins else "drusen", Sample(plan.scanner, volume)


def _picture(file: Path) -> Array:
    with Image.open(file) as image:
        return np.asarray(image.convert("L"))[None]


def _five(sample: Sample) -> Array:
    """Return five B-scans without the export's white corners, which damage would move."""
    b_scans = blank_white_borders(sample.b_scans / np.float32(255))
    return np.broadcast_to(b_scans, (5, *b_scans.shape[1:]))


def _ungraded(model: Model, results: Sequence[FileResult]) -> Array:
    """Return the 24-month forecasts that would be given without grading, or NaN for none."""
    passed = (replace(each, flaw="") if isinstance(each, Prepared) else each for each in results)
    forecasts = prepared_forecasts(replace(model, norms=None), passed)
    return np.array([each.p_within[24] for each in forecasts], float)


def _refused(results: Sequence[Forecast]) -> str:
    refused = sum(each.status != "ok" for each in results)
    return f"{refused / len(results):.1%} ({refused} of {len(results)})" if results else "-"


def _table(title: str, sets: dict[str, list[Forecast]]) -> str:
    statuses = "ungradable", "unfamiliar"
    rows = [
        (name, _refused(results), *(str(sum(e.status == s for e in results)) for s in statuses))
        for name, results in sets.items()
    ]
    return markdown_table(title, ("scans", "no forecast", *statuses), rows)
