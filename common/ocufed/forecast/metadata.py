"""Everything about a forecast model except its weights."""

import re
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat

from ocufed.forecast.calibration import Calibration
from ocufed.forecast.covariates import CovariateModel
from ocufed.messages import Array
from ocufed.model.architecture import Architecture
from ocufed.records import Label, Record, added_later
from ocufed.scans import Modality
from ocufed.splits import Split

ANY_SCANNER = "any"  # for a site that has too few patients to name one under differential privacy
DEFAULT_ENDPOINT = "late dry AMD"  # of a study of OCT
FEWEST_CONVERTERS = 4  # seen in the scans of a scanner, to adjust for it

PixelSize = tuple[PositiveFloat, PositiveFloat]  # a B-scan's row and column spacing, in µm
# One scanner's pixels differ by no more than these factors. Their width follows the eye's length.
ALIKE = 1.12, 1.35


def event_name(endpoint: str | None, modality: Modality) -> str:
    return endpoint or (DEFAULT_ENDPOINT if modality == "oct" else "conversion")


def has_synthetic(by_site: Mapping[str, Iterable[str]]) -> bool:
    """Whether any of the sites' scanners is one that the synthetic cohort names."""
    return any(name.startswith("Synthetic ") for names in by_site.values() for name in names)


def are_alike(one: PixelSize, other: PixelSize) -> bool:
    return all(max(a / b, b / a) <= most for a, b, most in zip(one, other, ALIKE, strict=True))


def with_pixel_size(scanner: str, size: PixelSize) -> str:
    """Name a scanner whose plain name belongs to another one at the same site."""
    return "{} ({:g} × {:g} µm)".format(scanner[:170], *size)


class Adjustment(Record):
    """The shift that brings one scanner's scores onto the calibration's scale."""

    shift: float = Field(ge=-1000, le=1000)
    basis: Literal["outcomes", "conversions seen", "unadapted model", "like case mix"]
    pixel_size: PixelSize | None = added_later(None)  # None fits any
    # The eyes behind "conversions seen", rounded down to a power of two.
    converters: int | None = added_later(None, ge=1)


class ForecastMetadata(Record):
    """The header of the forecast's section in a model file."""

    architecture: Architecture
    split: Split  # says which patients the model has never seen
    calibration: Calibration
    adjustments: dict[Label, dict[Label, Adjustment]] = {}  # by site, then by scanner
    # Those whose patients trained or calibrated it. None in files from before this was recorded.
    sites: tuple[Label, ...] | None = added_later(None)
    covariates: CovariateModel | None = added_later(None)
    endpoint: Label | None = added_later(None)  # as the study named it

    def __repr_name__(self) -> str:
        """Sites find their stored private releases by this record's repr, so it must not change."""
        return "Card"

    @property
    def adjusted_sites(self) -> set[str]:
        return {site for site, scanners in self.adjustments.items() if scanners}

    def for_pixel_size(self, size: PixelSize | None) -> Self:
        """Keep only the adjustments for such pixels, under their scanners' plain names."""
        adjustments = {
            site: {
                re.sub(r" \(\S+ × \S+ µm\)$", "", name): each
                for name, each in scanners.items()
                if not (size and each.pixel_size) or are_alike(size, each.pixel_size)
            }
            for site, scanners in self.adjustments.items()
        }
        return self.changed(adjustments=adjustments)

    @property
    def is_synthetic(self) -> bool:
        """Whether any of its scans were drawn."""
        return has_synthetic(self.adjustments)

    @property
    def event(self) -> str:
        """The name of what is forecast."""
        return event_name(self.endpoint, self.architecture.modality)

    def shift(self, site: str | None, scanner: str) -> float | None:
        """Return the score shift for a scanner, or None if the model doesn't know the scanner."""
        found = self._adjustments_for(site, scanner)
        return fmean(each.shift for each in found) if found else None

    def converters_behind(self, site: str | None, scanner: str) -> float:
        """The converting eyes that set a scanner's level. With outcomes, all of the study's do."""
        found = self._adjustments_for(site, scanner)
        if any(each.basis == "outcomes" for each in found):
            return np.inf
        return max(sum(each.converters or 0 for each in found), FEWEST_CONVERTERS)

    def _adjustments_for(self, site: str | None, scanner: str) -> list[Adjustment]:
        """A site's own adjustment comes first. Otherwise all sites with the scanner count."""
        own = self.adjustments.get(site or "", {})
        if found := own.get(scanner) or own.get(ANY_SCANNER):
            return [found]
        return [scanners[scanner] for scanners in self.adjustments.values() if scanner in scanners]

    def adjusted(self, scores: Array, site: str | None, scanners: Array) -> Array:
        """Add each scanner's shift to its scores. An unknown scanner's scores stay as they are."""
        names, which = np.unique(scanners, return_inverse=True)
        return scores + np.array([self.shift(site, str(name)) or 0 for name in names])[which]
