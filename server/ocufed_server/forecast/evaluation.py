"""Scoring a model across the sites, from summed count tables."""

from dataclasses import replace
from typing import Any, Literal

from ocufed.forecast.binning import coarse_bins, fine_bins
from ocufed.forecast.evaluation_requests import LocateScores, Resample, Tabulate
from ocufed.forecast.figures import Figures, summarise
from ocufed.forecast.private_requests import ScorePrivately
from ocufed.forecast.tables import Table
from ocufed.messages import Federation
from ocufed.model.file import Model
from ocufed.model.network import flatten
from ocufed.records import Record
from ocufed_server.forecast.curves import (
    CalibrationPoint,
    KaplanMeier,
    calibration_by_horizon,
    kaplan_meier_by_group,
    roc_by_horizon,
)

ATTEMPTS = 3


class Evaluation(Record):
    part: str
    pooled: Figures
    sites: dict[str, Figures]
    roc: dict[int, list[tuple[float, float]]] = {}
    calibration: dict[int, list[CalibrationPoint]] = {}
    kaplan_meier: dict[str, KaplanMeier] = {}


def evaluate(
    federation: Federation,
    model: Model,
    round: int = 0,
    part: Literal["test", "all"] = "test",
) -> Evaluation:
    card, network = model.card, model.network
    weights = {"trunk": flatten(network.trunk()), "branch": flatten(network.branch())}
    subject: dict[str, Any] = {"round": round, "card": card, "part": part}
    private = federation.ask(ScorePrivately(**subject), weights).releases
    located = federation.ask(LocateScores(**subject), weights)
    if not located.sums.counts.any():
        which = " without differential privacy" if private else ""
        absent = Figures.absent(f"No site{which} has outcomes for these patients.")
        sites = dict.fromkeys(located.sites, absent) | dict(private)
        return Evaluation(part=part, pooled=absent, sites=sites)

    bins = fine_bins(located.sums.counts, card.calibration)
    coarse = coarse_bins(bins, card.calibration)
    for _ in range(ATTEMPTS):  # the resamples must come from the sites that filled the table
        tabulated = federation.ask(Tabulate(bins=bins, **subject), weights)
        table = Table(bins, tabulated.sums.scans)
        pooled = {"pooled": table.coarsened(coarse).counts.ravel()}
        resampled = federation.ask(Resample(bins=coarse, **subject), {**weights, **pooled})
        shifts = resampled.sums
        if resampled.sites == tabulated.sites:
            break
    else:
        shifts = replace(shifts, undefined=shifts.undefined + 1)

    return Evaluation(
        part=part,
        pooled=summarise(tabulated.sums, bins, shifts, card.calibration),
        sites=dict(sorted({**tabulated.releases, **private}.items())),
        roc=roc_by_horizon(table),
        calibration=calibration_by_horizon(table, card.calibration),
        kaplan_meier=kaplan_meier_by_group(table, card.calibration),
    )
