"""The requests that give one model's pooled metrics on one group of patients."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ocufed.forecast.calibration_fit import Derivatives, fit_calibration
from ocufed.forecast.evaluation import ForecastMetrics, summarise
from ocufed.forecast.evaluation_requests import (
    FitCalibration,
    ListSubgroups,
    LocateScores,
    Resample,
    Tabulate,
)
from ocufed.forecast.tallies import Layout
from ocufed.messages import Array, Attachments, Federation

ATTEMPTS = 3
UNSTEADY = "Sites kept dropping out while the model was scored."
SMALL_SUBGROUP = (
    "Withheld: at each site, this subgroup or the rest of the patients is smaller than the site's "
    "minimum (10 by default)."
)


@dataclass(frozen=True)
class Scoring:
    """A model, and the patients to score it on. `fields` are those of an `EvaluationRequest`."""

    federation: Federation
    weights: Attachments
    fields: Mapping[str, Any]

    @property
    def horizons(self) -> tuple[int, ...]:
        return self.fields["metadata"].calibration.horizons

    def layout(self) -> tuple[Layout | None, tuple[str, ...]]:
        """Return the bins, or None if no site has enough patients, and the sites that answered."""
        located = self.federation.ask(LocateScores(**self.fields), self.weights)
        return Layout.of(located.sums, self.horizons) if located.sums.scans else None, located.sites

    def metrics(self, layout: Layout) -> tuple[ForecastMetrics, Mapping[str, ForecastMetrics]]:
        """Return the pooled metrics, and each site's own."""
        ask, weights, fields = self.federation.ask, self.weights, {**self.fields, "layout": layout}
        for _ in range(ATTEMPTS):  # all three must come from the same sites
            scans = ask(Tabulate(**fields), weights)
            eyes = ask(Tabulate(weighting="eyes", **fields), weights)
            replicates = ask(Resample(**fields), weights)
            if is_steady := scans.sites == eyes.sites == replicates.sites:
                break

        def derivatives_at(coefficients: Array) -> Derivatives:
            request = FitCalibration(coefficients=coefficients.ravel().tolist(), **fields)
            return ask(request, weights).sums

        fit = fit_calibration(derivatives_at, len(self.horizons))
        calibration = self.fields["metadata"].calibration
        pooled = summarise(scans.sums, eyes.sums, replicates.sums, fit, layout, calibration)
        if not is_steady:
            reasons = pooled.reasons | {"intervals.cindex": UNSTEADY}
            pooled = pooled.changed(intervals=None, one_scan_per_eye=None, reasons=reasons)
        return pooled, scans.releases

    def by_subgroup(self, column: str) -> dict[str, ForecastMetrics]:
        """Return the pooled metrics for each value of `column` that some site has enough of."""
        offers = self.federation.ask(ListSubgroups(column=column, **self.fields), {}).releases
        values = {value.casefold(): value for offer in offers.values() for value in offer.values}
        found = {}
        for value in sorted(values.values()):
            some = Scoring(
                self.federation, self.weights, {**self.fields, "subgroup": (column, value)}
            )
            layout, _ = some.layout()
            found[value] = (
                some.metrics(layout)[0]
                if layout
                else ForecastMetrics.absent(SMALL_SUBGROUP, self.horizons)
            )
        return found
