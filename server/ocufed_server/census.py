"""`server census`: each site's cohort, their total, and whether the study has enough events."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import batched
from typing import Any, get_args

import numpy as np

from ocufed.forecast.census import Ages, CohortCounts, Excluded, EyeExclusion, ScanExclusion
from ocufed.forecast.requests import DescribeCohort
from ocufed.messages import Federation
from ocufed.pages.tables import TextTable, number
from ocufed.records import Record
from ocufed.settings import StudySettings
from ocufed.terminal import stdout
from ocufed_server.forecast.progress import study_modality

ENOUGH_EVENTS = 100  # among the test patients: the usual rule of thumb for a validation
FEWEST_TESTED = 10  # patients, for a site to be scored under its default policy
COLUMNS_A_TABLE = 4
TOO_FEW = CohortCounts(
    reason="Withheld: the site has scans of fewer patients than its minimum (10 by default), or "
    "declines the forecast in its policy."
)
WITHHELD = (
    "A dash is a figure that the site lacks or withholds. A site shows no count of fewer than 10 "
    "patients, or 3 for conversions, and the pooled column adds up only what is shown. Files "
    "whose patient is unknown are not counted: `client check` lists them at the site."
)


class Events(Record):
    """The converting eyes that the study can expect, under its split."""

    training: int
    validation: int
    test: int
    external: int
    enough: bool
    verdict: str


class Census(Record):
    """What `server census --json` prints."""

    format_version: int = 1
    pooled: CohortCounts
    sites: dict[str, CohortCounts]
    events: Events
    warnings: tuple[str, ...]

    def tables(self) -> Iterator[TextTable]:
        for table in (_first_table, _flow_table):
            for some in batched(
                [("pooled", self.pooled), *self.sites.items()], COLUMNS_A_TABLE, strict=False
            ):
                yield table(dict(some))

    def print(self) -> None:
        for table in self.tables():
            table.print()
        stdout.print("", WITHHELD, *self.warnings, self.events.verdict, sep="\n", soft_wrap=True)


def take_census(federation: Federation, settings: StudySettings) -> Census:
    total = federation.ask(DescribeCohort(round=0, modality=study_modality(settings)), {})
    sites = {site: total.releases.get(site, TOO_FEW) for site in total.sites}
    return Census(
        pooled=pool([*sites.values()]),
        sites=sites,
        events=_events(sites, settings),
        warnings=tuple(_warnings(sites, settings)),
    )


def pool(sites: Sequence[CohortCounts]) -> CohortCounts:
    """Add up each figure over the sites that show it."""

    def total(name: str) -> float | None:
        shown = [value for site in sites if (value := getattr(site, name)) is not None]
        return round(sum(shown), 1) if shown else None

    def by_value(name: str) -> dict[str, int | None]:
        counts = Counter[str]()
        for site in sites:
            counts.update({value: n or 0 for value, n in getattr(site, name).items()})
        return {value: n or None for value, n in sorted(counts.items())}

    excluded: dict[str, Counter[str]] = {}
    for site in sites:
        for why, counts in site.excluded.items():
            excluded.setdefault(why, Counter()).update(dict(counts))
    names = "patients", "eyes", "visits", "patients_with_outcomes", "eyes_with_outcomes"
    return CohortCounts.model_validate(
        {
            **{name: total(name) for name in (*names, "follow_up_years", "converters")},
            **{name: by_value(name) for name in ("sex", "scanners")},
            "age": _pooled_ages([site.age for site in sites if site.age]),
            "excluded": {why: Excluded(**counts) for why, counts in excluded.items()},
        }
    )


def _pooled_ages(ages: Sequence[Ages]) -> Ages | None:
    if not ages:
        return None
    n, means, sds = np.array([(each.patients, each.mean, each.sd) for each in ages]).T
    mean = n @ means / n.sum()
    variance = ((n - 1) @ sds**2 + n @ (means - mean) ** 2) / (n.sum() - 1)
    return Ages(patients=int(n.sum()), mean=round(mean, 1), sd=round(variance**0.5, 1))


def _events(sites: Mapping[str, CohortCounts], settings: StudySettings) -> Events:
    split, counts = settings.split, {name: site.converters or 0 for name, site in sites.items()}
    external = sum(counts.pop(name, 0) for name in settings.external_sites)
    shares = split.training_used * (1 - split.test - split.validation), split.validation, split.test
    training, validation, test = (round(share * sum(counts.values())) for share in shares)
    verdict = f"Expect about {training} converting eyes to train, {validation} to validate and "
    verdict += f"{test} to test" + f", and {external} at external sites" * bool(external) + ". "
    if enough := max(test, external) >= ENOUGH_EVENTS:
        verdict += f"That is enough: a validation usually needs {ENOUGH_EVENTS}."
    else:
        verdict += (
            f"That is not enough for precise figures: a validation usually needs {ENOUGH_EVENTS}. "
            "Add sites, raise 'split.test', or score every patient with 'leave_one_site_out'."
        )
    parts = {"training": training, "validation": validation, "test": test, "external": external}
    return Events(**parts, enough=enough, verdict=verdict)


def _warnings(sites: Mapping[str, CohortCounts], settings: StudySettings) -> Iterator[str]:
    for name, site in sites.items():
        share = 1 if name in settings.external_sites else settings.split.test
        if site.reason:
            yield f"{name}: {site.reason}"
        elif not site.patients_with_outcomes:
            yield f"{name} has no outcomes, or too few to show, so no model can be scored there."
        elif (tested := share * site.patients_with_outcomes) < FEWEST_TESTED:
            yield (
                f"{name} can expect {tested:.0f} test patients, and needs {FEWEST_TESTED} to be "
                "scored. Raise 'split.test', or name it in 'external_sites'."
            )


type Pick = Callable[[CohortCounts], Any]


def _table(title: str, columns: Mapping[str, CohortCounts], rows: Mapping[str, Pick]) -> TextTable:
    def cell(value: Any) -> str:
        return value if isinstance(value, str) else number(value, "{:,}")

    cells = [[name, *(cell(pick(of)) for of in columns.values())] for name, pick in rows.items()]
    return TextTable(title, ["", *columns], cells)


def _first_table(columns: Mapping[str, CohortCounts]) -> TextTable:
    def by_value(field: str, title: str) -> dict[str, Pick]:
        def pick(value: str) -> Pick:
            return lambda of: getattr(of, field).get(value)

        values = sorted({value for of in columns.values() for value in getattr(of, field)})
        return {f"{title} {value}": pick(value) for value in values} or {title: lambda _: None}

    def mean_follow_up(of: CohortCounts) -> float | None:
        years, eyes = of.follow_up_years, of.eyes_with_outcomes
        return round(years / eyes, 1) if years and eyes else None

    rows: dict[str, Pick] = {
        "Patients": lambda of: of.patients,
        "Eyes": lambda of: of.eyes,
        "Visits": lambda of: of.visits,
        "Age, mean (SD)": lambda of: of.age and f"{of.age.mean} ({of.age.sd})",
        **by_value("sex", "Sex"),
        **by_value("scanners", "Scanner"),
        "Patients with outcomes": lambda of: of.patients_with_outcomes,
        "Follow-up, eye-years": lambda of: of.follow_up_years,
        "Follow-up, mean years": mean_follow_up,
        "Converting eyes": lambda of: of.converters,
    }
    return _table("The cohort", columns, rows)


def _flow_table(columns: Mapping[str, CohortCounts]) -> TextTable:
    def excluded(kind: Any, unit: str) -> dict[str, Pick]:
        def pick(why: Any) -> Pick:
            return lambda of: getattr(of.excluded.get(why), unit, None)

        return {f"{unit.capitalize()} excluded: {why}": pick(why) for why in get_args(kind)}

    rows: dict[str, Pick] = {
        **excluded(ScanExclusion, "visits"),
        "Visits in use": lambda of: of.visits,
        "Eyes in use": lambda of: of.eyes,
        **excluded(EyeExclusion, "eyes"),
        "Eyes that can be scored": lambda of: of.eyes_with_outcomes,
        "Converting eyes": lambda of: of.converters,
    }
    return _table("From the files to the events", columns, rows)
