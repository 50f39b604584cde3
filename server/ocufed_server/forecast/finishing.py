"""From the best round to a finished forecast: covariates, calibration and scanner adjustments."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ocufed.forecast.calibration import Calibration, calibrate
from ocufed.forecast.covariates import CovariateModel
from ocufed.forecast.evaluation_requests import DescribeAdaptation
from ocufed.forecast.metadata import Adjustment, ForecastMetadata
from ocufed.forecast.requests import Adjust, Validate
from ocufed.forecast.tables import TRAINING_BINS, Table
from ocufed.forecast.time import HORIZONS
from ocufed.messages import Attachments, Federation
from ocufed.terminal import note
from ocufed_server.forecast.covariates import covariate_labels, fit_covariates
from ocufed_server.forecast.private import private_calibration
from ocufed_server.forecast.progress import NotTrainable, Progress, Weights, inherited_section

ENOUGH_CONVERTERS = 50  # for validation patients to calibrate the model alone


def finished(federation: Federation, progress: Progress, weights: Weights) -> Progress:
    """Calibrate the best round and fit its adjustments. Existing metadata only gains new sites."""
    best, fields = weights.attach(weights.best), progress.request_fields()
    endpoint, horizons, names = _targets(progress)
    known = progress.metadata
    # A private model can't be calibrated again, since its sites have spent their budgets.
    may_refit = progress.labelled and not progress.architecture.private
    labels = covariate_labels(federation, names, fields) if may_refit else {}
    if known and progress.labelled and not _is_for(known, horizons, names):
        known = None
    earlier = progress.covariate_labels if known else {}
    if changed := [site for site in labels if earlier.get(site, labels[site]) != labels[site]]:
        note(f"The covariates have changed at {', '.join(changed)}, so they are fitted again.")
        known = None
    progress = progress.changed(covariate_labels=earlier | labels)
    inherited = None if progress.labelled else progress.reference.calibration
    if known or inherited:
        source = known or _first_model(progress)
        fields["covariates"] = source.covariates if source else None
    elif names:
        fields["covariates"] = fit_covariates(federation, names, best, fields)

    def calibrated(branch: Attachments) -> Calibration | None:
        return inherited or _calibrated(federation, branch, fields, horizons)

    if not (calibration := known.calibration if known else calibrated(best)):
        source = _instead_of_outcomes(progress)
        calibration, fields["covariates"] = source.calibration, source.covariates
    is_adapted = (
        progress.reference.round != progress.best.round and not progress.architecture.private
    )
    before = (is_adapted and calibrated(weights.attach(weights.reference))) or calibration
    request = Adjust(
        curves=calibration.curves,
        reference_curves=before.curves,
        had_outcomes=progress.labelled,
        **fields,
    )
    both = {**best, "reference": weights.reference}
    adjustments = _earlier_adjustments(progress.metadata, fields.get("covariates"))
    with_outcomes = dict(progress.with_outcomes)
    for site, release in federation.ask(request, both).releases.items():
        if release.with_outcomes is not None:
            with_outcomes[site] = release.with_outcomes
        old, new = adjustments.get(site, {}), release.by_scanner
        adjustments[site] = new | old if known else old | new
    metadata = ForecastMetadata(
        architecture=progress.architecture,
        split=progress.settings.split,
        calibration=calibration.changed(horizons=horizons),
        adjustments=adjustments,
        covariates=fields.get("covariates"),
        endpoint=endpoint,
    )
    changes = DescribeAdaptation(
        round=len(progress.rounds), metadata=metadata, reference_curves=before.curves
    )
    adaptation = federation.ask(changes, both).releases if is_adapted else {}
    adaptation = progress.adaptation | dict(adaptation)
    return progress.changed(metadata=metadata, adaptation=adaptation, with_outcomes=with_outcomes)


def _earlier_adjustments(
    earlier: ForecastMetadata | None, covariates: CovariateModel | None
) -> dict[str, dict[str, Adjustment]]:
    """Return a finished model's adjustments, scaled to the image's weight beside `covariates`.

    After a refit, they serve a site that is away or has spent its privacy budget.
    """
    if not earlier:
        return {}
    old, new = (each.image_weight if each else 1 for each in (earlier.covariates, covariates))
    factor = new / old if old else 1
    return {
        site: {name: each.changed(shift=factor * each.shift) for name, each in scanners.items()}
        for site, scanners in earlier.adjustments.items()
    }


def _targets(progress: Progress) -> tuple[str | None, tuple[int, ...], list[str]]:
    """The endpoint, horizons and covariates. Those that are unset come from `start_from`."""
    config, first = progress.settings.forecast, _first_model(progress)
    names = list(config.covariates)
    if not first:
        return config.endpoint, config.horizons or HORIZONS, names
    return (
        config.endpoint or first.endpoint,
        config.horizons or first.calibration.horizons,
        names or sorted(first.covariates.asked_for if first.covariates else ()),
    )


def _first_model(progress: Progress) -> ForecastMetadata | None:
    return progress.origin.metadata if progress.origin else None


def _is_for(metadata: ForecastMetadata, horizons: Sequence[int], names: Sequence[str]) -> bool:
    """Whether a finished model has these horizons and covariates, or needs calibrating again."""
    model = metadata.covariates
    asked, unused = (model.asked_for, model.unused) if model else (set(), ())
    # A covariate that no site had is tried again, unless that would cost privacy budget.
    is_complete = not unused or metadata.architecture.private
    return metadata.calibration.horizons == horizons and asked == {*names} and is_complete


def _calibrated(
    federation: Federation,
    weights: Attachments,
    fields: Mapping[str, Any],
    horizons: tuple[int, ...],
) -> Calibration | None:
    """Return None if no site has enough outcomes."""
    if fields["architecture"].private:
        return private_calibration(federation, weights, fields, horizons)
    request = Validate(horizons=horizons, **fields)
    total = validation = federation.ask(request, weights).sums
    training = None
    if validation.converters < ENOUGH_CONVERTERS:
        more = federation.ask(request.changed(part="training"), weights).sums
        total, training = validation.plus(more), Table(TRAINING_BINS, more.scans)
    if not total.converters:
        return None
    calibration = calibrate(Table(TRAINING_BINS, validation.scans), training, horizons)
    follow_up = int(np.flatnonzero(total.followed).max(initial=0))
    return calibration.with_support(
        Table(TRAINING_BINS, total.scans), float(total.converters), follow_up
    )


def _instead_of_outcomes(progress: Progress) -> ForecastMetadata:
    """Return the metadata of the model in `start_from`, whose curves then stay."""
    if not (section := inherited_section(progress.settings)):
        raise NotTrainable(
            "The model can't be calibrated. No site is answering that has a conversion, and "
            "outcomes for its minimum of patients (10 by default) outside the test patients. Run "
            "again when one is back, add patients, or lower 'split.test' in study.yaml."
        )
    note("No site has enough outcomes to calibrate on, so the first model's curves stay.")
    return section.header_as(ForecastMetadata)
