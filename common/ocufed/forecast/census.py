"""The census: what a site holds, as a paper's first table and its flow diagram give it."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from ocufed.messages import Release
from ocufed.records import Label, Record, Words

MAX_VALUES = 100  # of sex or scanner

# Scans for which these hold are not used at all.
ScanExclusion = Literal[
    "unreadable or another kind of image",
    "not selected by the site",
    "id shared by two people",
    "ungradable",
    "repeated on one day",
]
# Eyes for which these hold are in use, but can't be scored.
EyeExclusion = Literal["no outcome", "not at risk at the first scan"]


class Excluded(Record):
    """What one reason excludes. Its patients and eyes may have other scans in use."""

    patients: NonNegativeInt
    eyes: NonNegativeInt
    visits: NonNegativeInt


class Ages(Record):
    """Years at the first scan, of the patients whose age is recorded."""

    patients: int = Field(ge=2)
    mean: NonNegativeFloat
    sd: NonNegativeFloat


class CohortCounts(Release):
    """One site's census, or that of all sites. A figure that is withheld is None."""

    patients: NonNegativeInt | None = None
    eyes: NonNegativeInt | None = None
    visits: NonNegativeInt | None = None  # one for each eye and day
    # These are about the eyes that have an outcome, and a scan before it.
    patients_with_outcomes: NonNegativeInt | None = None
    eyes_with_outcomes: NonNegativeInt | None = None
    follow_up_years: NonNegativeFloat | None = None  # from the first scan, summed over the eyes
    converters: NonNegativeInt | None = None  # eyes
    age: Ages | None = None
    sex: dict[Label, NonNegativeInt | None] = Field({}, max_length=MAX_VALUES)  # patients
    scanners: dict[Label, NonNegativeInt | None] = Field({}, max_length=MAX_VALUES)  # likewise
    excluded: dict[ScanExclusion | EyeExclusion, Excluded] = {}
    reason: Words | None = None  # why the site gives nothing
