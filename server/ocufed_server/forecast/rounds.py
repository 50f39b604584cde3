"""One round of the forecast: local training, FedAvg, validation, and keeping the best branch."""

import math
import time
from dataclasses import replace
from itertools import count

import numpy as np
import torch

from ocufed.errors import UserError
from ocufed.forecast.calibration import UNFITTED, calibrate
from ocufed.forecast.config import ForecastConfig
from ocufed.forecast.model import Network, ParallelHyperplanes
from ocufed.forecast.requests import (
    ALARMS,
    Census,
    Guard,
    Moments,
    SumMoments,
    TakeCensus,
    Train,
    Validate,
)
from ocufed.forecast.tables import TRAINING_BINS, Table
from ocufed.messages import Array, Federation
from ocufed.model.network import flatten, unflatten
from ocufed.optimisation import cosine_decay, cyclic, warm_up
from ocufed.rounding import coarsened
from ocufed.settings import StudySettings
from ocufed.terminal import note
from ocufed_server.forecast.private import with_private_step
from ocufed_server.forecast.progress import Progress, RoundReport, Validation, Weights, to_float16
from ocufed_server.strategy import fedavg

# Two rounds' CcI can differ by this much by chance, over the root of the converting eyes.
CHANCE = 0.15
FINE_TUNING = 0.2  # of the learning rate, for a model that is trained already
POLL_SECONDS = 2
NO_OUTCOMES = "No site with outcomes is answering. Run again when one is back."
WARM_STEPS = 4
RIDGE = 0.2  # of the closed form, times the mean diagonal
SPREAD = 1.5  # of the scores that training starts from
MEAN_SCORE = -2.0


class Round:
    """The round after those in `progress`. `run` returns the new progress and weights."""

    def __init__(self, federation: Federation, progress: Progress, weights: Weights) -> None:
        self.federation, self.progress, self.weights = federation, progress, weights
        self.settings = progress.settings
        self.velocity = weights.velocity  # after this round
        self.number = len(progress.rounds) + 1
        self.request_fields = progress.request_fields(self.number)

    def run(self) -> tuple[Progress, Weights]:
        begun = self.number >= first_label_free_round(self.settings)
        if self.number < first_training_round(self.settings):
            branch, report = self._solve()
        else:
            branch, report = self._train(label_free=self.progress.adapting and begun)
        branch, report = with_private_step(
            self.federation, self.progress, self.weights, branch, report
        )
        validation = self._validate(branch, self.number)

        if report.label_free:
            report = self._guard(branch, validation, report)
        if report.alarms:
            note(f"Round {self.number}: label-free training {' and '.join(report.alarms)}. Undone.")
            self.progress = self.progress.changed(adapting=False)
            self.velocity = self.weights.velocity
            branch, _ = self._train(label_free=False)
            validation = self._validate(branch, self.number)

        report = report.changed(validation_cindex=validation.cindex)
        self.progress = self.progress.changed(rounds=(*self.progress.rounds, report))
        self.weights = replace(self.weights, latest=branch, velocity=self.velocity)
        self._keep_if_best(validation)
        if not any(each.label_free and not each.alarms for each in self.progress.rounds):
            self.progress = self.progress.changed(reference=self.progress.best)
            self.weights = replace(self.weights, reference=self.weights.best)
        return self.progress, self.weights

    def _solve(self) -> tuple[Array, RoundReport]:
        """Solve the hyperplane in closed form, from the sites' moments."""
        request = SumMoments(
            label_free=self.settings.forecast.adapt, ridge=RIDGE, **self.request_fields
        )
        total = self.federation.ask(request, self.weights.attach(self.weights.latest))
        network = Network.blank(self.progress.architecture)
        unflatten(self.weights.latest, network.branch())
        set_head(network.head, total.sums)
        return flatten(network.branch()), RoundReport(round=self.number).with_sites(total)

    def _train(self, label_free: bool) -> tuple[Array, RoundReport]:
        """Have the sites train locally, and aggregate their updates with FedAvg."""
        config, latest = self.settings.forecast, self.weights.latest
        first = first_training_round(self.settings)
        rates = learning_rates(config, self.number, first)
        factor = FINE_TUNING if self.settings.start_from else 1
        for _ in range(self.settings.federation.attempts):
            census = self._census()
            request = Train(
                seed=self.settings.seed,
                learning_rates=[factor * rate for rate in rates],
                pairs=config.pairs,
                long_gaps=config.long_gaps,
                optimiser=config.optimiser,
                losses=config.losses,
                own_losses=config.own_losses,
                proximal_mu=config.proximal_mu,
                compress=config.compress,
                unlabelled_weight=_unlabelled_weight(census) if label_free else 0,
                **self.request_fields,
            )
            total = self.federation.ask(request, self.weights.attach(latest))
            # Label-free updates alone would pull the model away from what outcomes taught it.
            if total.sums.labelled_eyes or not self.progress.labelled:
                break
            note(f"Round {self.number} had no site with outcomes, so it is repeated.")
        else:
            raise UserError(NO_OUTCOMES)

        update, report = total.sums, RoundReport(round=self.number).with_sites(total)
        if not update.weight > 0:
            return latest, report
        loss, label_free = float(update.loss / update.weight), request.unlabelled_weight > 0
        server = self.weights.velocity, config.server_learning_rate, config.server_momentum
        branch, self.velocity = fedavg(latest, update.change, update.weight, *server)
        branch = coarsened(branch, latest) if config.compress else branch
        return branch, report.changed(loss=loss, label_free=label_free)

    def _census(self) -> Census:
        """Count the connected sites' eyes. A study with outcomes waits for a site that has some."""
        request = TakeCensus(
            round=self.number,
            split=self.settings.split,
            modality=self.progress.architecture.modality,
            left_out=self.progress.left_out,
        )
        deadline = time.monotonic() + self.settings.federation.deadline_seconds
        for attempt in count():
            census = self.federation.ask(request, {}).sums
            if census.converters:
                self.progress = self.progress.changed(labelled=True)
            if census.labelled_eyes or not self.progress.labelled:
                return census
            if attempt == 0:
                note(f"Round {self.number} is waiting for a site with outcomes.")
            if time.monotonic() > deadline:
                break
            time.sleep(POLL_SECONDS)
        raise UserError(NO_OUTCOMES)

    def _validate(self, branch: Array, round: int) -> Validation:
        request = Validate(rough=True, **self.request_fields)
        total = self.federation.ask(request, self.weights.attach(branch))
        if not total.sums.comparable.any():
            inherited = None if self.progress.labelled else self.progress.reference.calibration
            return Validation(round=round, calibration=inherited, sites=total.sites)
        return Validation(
            round=round,
            calibration=calibrate(Table(TRAINING_BINS, total.sums.scans)),
            cindex=(total.sums.concordant / total.sums.comparable).item(),
            sites=total.sites,
            converters=int(total.sums.converters),
        )

    def _guard(self, branch: Array, validation: Validation, report: RoundReport) -> RoundReport:
        now, before = validation.calibration, self.progress.reference.calibration
        curves = (now.curves, before.curves) if now and before else (UNFITTED, UNFITTED)
        request = Guard(
            curves=curves[0],
            reference_curves=curves[1],
            may_collapse=self.settings.forecast.losses.label_free_consistency > 0,
            **self.request_fields,
        )
        attached = {**self.weights.attach(branch), "reference": self.weights.reference}
        counts = self.federation.ask(request, attached).sums
        alarms = tuple(name for name, sites in zip(ALARMS, counts.alarms, strict=True) if sites)
        order = float(counts.ordered / counts.pairs) if counts.pairs else None
        return report.changed(alarms=alarms, visit_order=order)

    def _keep_if_best(self, validation: Validation) -> None:
        """Keep this round as the best if its CcI is within chance of the highest so far."""
        best, top = self.progress.best, self.progress.top_cindex
        if best.calibration and validation.sites != best.sites:  # compare on the same patients
            again = self._validate(self.weights.best, best.round)
            if again.cindex is not None:
                best, top = again, again.cindex
        if top is None:
            keep, top = True, validation.cindex
        elif validation.cindex is None:
            keep = False
        else:
            keep = validation.cindex >= top - tolerance(self.settings, validation.converters)
            top = max(top, validation.cindex)
        self.progress = self.progress.changed(best=validation if keep else best, top_cindex=top)
        latest = to_float16(self.weights.latest)
        if keep and not np.array_equal(self.weights.best, latest):
            self.progress = self.progress.changed(metadata=None)
            self.weights = replace(self.weights, best=latest, norms=None)


def tolerance(settings: StudySettings, converters: int) -> float:
    """Return how far a later round's CcI may trail the best, and still be kept."""
    return 0 if settings.forecast.schedule == "cyclic" else CHANCE / math.sqrt(max(converters, 1))


def _unlabelled_weight(census: Census) -> float:
    """Return an unlabelled eye's weight, such that those eyes never outweigh the labelled ones."""
    if not census.unlabelled_eyes:
        return 0
    return min(float(census.labelled_eyes / census.unlabelled_eyes), 1) if census.converters else 1


def learning_rates(config: ForecastConfig, round: int, first_round: int) -> list[float]:
    """Return the learning rate of each step of `round`. Training begins in `first_round`."""
    steps = config.steps
    if config.schedule == "cyclic":
        return (config.learning_rate * cyclic(steps)).tolist()
    progress = (round - first_round + np.arange(steps) / steps) / (config.rounds - first_round + 1)
    return (config.learning_rate * (cosine_decay(progress) * warm_up(steps, WARM_STEPS))).tolist()


def first_training_round(settings: StudySettings) -> int:
    return 2 if settings.forecast.closed_form and not settings.start_from else 1


def first_label_free_round(settings: StudySettings) -> int:
    """Return the first round with unlabelled eyes. Earlier ones give the guard its reference."""
    first = first_training_round(settings)
    if settings.start_from:
        return first
    return first + max(math.ceil((settings.forecast.rounds - first + 1) / 4), 1)


def progression_direction(moments: Moments) -> Array:
    """w = (Σ d dᵀ + λI)⁻¹ Σ d Δt. It is zero where there are no pairs."""
    ridge = RIDGE * moments.changes.diagonal().mean() or 1
    return np.linalg.solve(
        moments.changes + ridge * np.eye(len(moments.progress)), moments.progress
    )


@torch.no_grad()
def set_head(head: ParallelHyperplanes, moments: Moments) -> None:
    """The closed-form round: point the hyperplane the way that eyes move towards conversion."""
    w, mean = progression_direction(moments), moments.features / max(moments.scans, 1)
    variance = w @ moments.products @ w / max(moments.scans, 1) - (w @ mean) ** 2
    if variance > 0:
        w = w * SPREAD / np.sqrt(variance)
        head.w.copy_(torch.from_numpy(w))
        head.beta.fill_(MEAN_SCORE - w @ mean)
