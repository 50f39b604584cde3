"""From the best round's weights to a model: its calibration, and each site's adjustments."""

from typing import Any

from ocufed.errors import UserError
from ocufed.forecast.binning import TRAINING_BINS
from ocufed.forecast.calibration import Calibration, calibrate
from ocufed.forecast.card import Card
from ocufed.forecast.tables import Table
from ocufed.forecast.training_requests import Adjust, Validate
from ocufed.messages import Attachments, Federation
from ocufed.model.file import Model
from ocufed.model.network import Network, unflatten
from ocufed_server.forecast.progress import Progress, Weights

ENOUGH_CONVERTERS = 50  # for validation patients to calibrate the model alone


def finish(federation: Federation, progress: Progress, weights: Weights) -> Model:
    subject: dict[str, Any] = {
        "round": len(progress.rounds),
        "architecture": progress.architecture,
        "split": progress.settings.split,
    }
    best = weights.attach(weights.best)
    if progress.labelled or progress.reference.calibration is None:
        calibration = _calibrated(federation, subject, best)
        before = calibration
        if progress.reference.round != progress.best.round:
            before = _calibrated(federation, subject, weights.attach(weights.reference))
    else:
        calibration = before = progress.reference.calibration

    request = Adjust(curves=calibration.curves, reference_curves=before.curves, **subject)
    releases = federation.ask(request, {**best, "reference": weights.reference}).releases
    adjustments = {site: release.by_scanner for site, release in releases.items()}
    network = Network.blank(progress.architecture)
    unflatten(weights.trunk, network.trunk())
    unflatten(weights.best, network.branch())
    card = Card(
        architecture=progress.architecture,
        split=progress.settings.split,
        calibration=calibration,
        adjustments=adjustments,
    )
    return Model(network, card)


def _calibrated(
    federation: Federation, subject: dict[str, Any], weights: Attachments
) -> Calibration:
    validation = federation.ask(Validate(**subject), weights).sums
    table = Table(TRAINING_BINS, validation.scans)
    if validation.converters >= ENOUGH_CONVERTERS:
        return calibrate(table)
    training = federation.ask(Validate(part="training", **subject), weights).sums
    if not validation.converters + training.converters:
        raise UserError("No site with outcomes is answering. Run again when one is back.")
    return calibrate(table, Table(TRAINING_BINS, training.scans))
