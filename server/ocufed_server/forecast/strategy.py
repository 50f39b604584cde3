"""The forecast at the coordinator: its first weights, its rounds, and its calibration."""

from collections.abc import Callable, Set
from dataclasses import replace
from pathlib import Path

from ocufed.errors import UserError
from ocufed.experiments import file_digest
from ocufed.forecast.drusen import DRUSEN_MEASURES
from ocufed.forecast.metadata import ForecastMetadata
from ocufed.forecast.model import Model, Network, load_model
from ocufed.forecast.norms import Norms
from ocufed.forecast.requests import Census, TakeCensus
from ocufed.messages import Federation, Release, Total
from ocufed.model.file import Section
from ocufed.model.network import flatten
from ocufed.scans import PREPARATION_VERSION
from ocufed.settings import PRESETS_EDITION, StudySettings
from ocufed.splits import Split
from ocufed.terminal import note, track
from ocufed_server.encoders import pretrained_encoder, tried
from ocufed_server.forecast.agreement import has_new_site, with_checked_outcomes
from ocufed_server.forecast.checks import with_norms, with_refusals
from ocufed_server.forecast.covariates import check_covariates
from ocufed_server.forecast.evaluation import Evaluation, evaluate
from ocufed_server.forecast.external import (
    evaluate_anywhere,
    evaluate_with_external,
    leave_each_site_out,
    require_unseen,
)
from ocufed_server.forecast.finishing import finished
from ocufed_server.forecast.private import private_round, private_rounds
from ocufed_server.forecast.progress import (
    NotTrainable,
    Origin,
    Progress,
    Validation,
    Weights,
    inherited_section,
    load_checkpoint,
    save_checkpoint,
    study_modality,
    to_float16,
)
from ocufed_server.forecast.report.section import report_section
from ocufed_server.forecast.rounds import Round
from ocufed_server.results.earlier import CHECKPOINT_FILE
from ocufed_server.results.metrics import Metrics, Training
from ocufed_server.results.report import ReportSection
from ocufed_server.strategy import Strategy
from ocufed_server.subsets import Without, answering_sites


class ForecastStrategy(Strategy):
    """Trains the forecast with FedAvg, then calibrates it and adjusts it for each scanner."""

    _idle_reason = ""

    def has_work(self) -> bool:
        if not (self.study.folder / CHECKPOINT_FILE).exists():
            counted = _census(self.federation, self.settings)
            self._idle_reason = _why_not_trainable(
                counted, inherits=bool(inherited_section(self.settings))
            )
        if self._idle_reason:
            note("No site can train on scans with conversions, so this study makes no forecasts.")
        return not self._idle_reason

    def why_idle(self) -> str:
        return self._idle_reason

    def train(self) -> Section:
        study, earlier_rounds = self.study, self.study.rounds
        require_unseen(self.settings.external_sites, self._logged_sites())

        def after_round(progress: Progress) -> None:
            study.round_finished(
                earlier_rounds + len(progress.rounds), progress.rounds[-1].scalars()
            )
            status = f"Training: round {len(progress.rounds)} is done. Results follow the last."
            study.show_progress(status, Metrics(training=Training.of(progress)))

        model, progress = train(self.federation, self.settings, study.folder, after_round)
        study.metrics = study.metrics.changed(training=Training.of(progress))
        study.rounds = earlier_rounds + len(progress.rounds)
        return _with_sites(model, progress, self._logged_sites()).section()

    @staticmethod
    def evaluate(federation: Federation, section: Section, round: int) -> Evaluation:
        return evaluate(federation, Model.from_section(section), round)

    def evaluate_study(self, section: Section) -> Evaluation:
        federation, settings = self.federation, self.settings
        model, external = Model.from_section(section), settings.external_sites
        subgroups, round = settings.forecast.subgroups, self.study.rounds
        evaluation = evaluate_with_external(federation, model, external, subgroups, round)
        if not settings.leave_one_site_out:
            return evaluation
        folder = self.study.folder
        return leave_each_site_out(federation, evaluation, model, folder, self._train_without)

    @classmethod
    def evaluate_file(
        cls, federation: Federation, section: Section, settings: StudySettings
    ) -> Evaluation:
        model = Model.from_section(section)
        if settings.split not in (split := model.metadata.split, Split()):
            note(f"The model's own split holds ({split}), so that it meets no training patient.")
        return evaluate_anywhere(
            federation, model, settings.external_sites, settings.forecast.subgroups
        )

    def _train_without(self, site: str, folder: Path) -> Model:
        settings, first = self.settings, inherited_section(self.settings)
        if first and site in (first.header_as(ForecastMetadata).sites or [site]):
            raise NotTrainable("The model in 'start_from' may have learnt from it.")
        if not set(answering_sites(self.federation)) - {site, *settings.external_sites}:
            raise NotTrainable("No other site trains.")
        others = Without(self.federation, [site, *settings.external_sites])
        model, progress = train(others, settings, folder)
        return _with_sites(model, progress, self._logged_sites() - {site})

    def _logged_sites(self) -> set[str]:
        """The sites that have used their data for any request of the forecast's training."""
        return set(self.federation.log.uses.get("forecast", {}).get("training", {}))

    @staticmethod
    def report(metrics: Metrics) -> ReportSection:
        return report_section(metrics)


def _with_sites(model: Model, progress: Progress, logged: Set[str] = frozenset()) -> Model:
    """Record the sites in the model, unless it began as a model that doesn't name its own."""
    if progress.settings.start_from and not (progress.origin and progress.origin.sites):
        return model
    sites = tuple(sorted(progress.trained_sites() | logged))
    return replace(model, metadata=model.metadata.changed(sites=sites))


def train(
    federation: Federation,
    settings: StudySettings,
    folder: Path,
    after_round: Callable[[Progress], None] = lambda _: None,
) -> tuple[Model, Progress]:
    """Train or resume, with a checkpoint in `folder` and a call of `after_round` for each round."""
    progress, weights = load_checkpoint(folder, settings) or start(federation, settings)
    settings = progress.settings
    require_unseen(settings.external_sites, progress.trained_sites())
    is_private = progress.architecture.private
    rounds = private_rounds(progress) if is_private else settings.forecast.rounds
    first = len(progress.rounds) + 1
    if first <= rounds:
        check_covariates(federation, settings.forecast.covariates, progress.request_fields())
    for number in track(range(first, rounds + 1), "Rounds"):
        if not (progress.labelled or progress.adapting):
            break  # nothing is left to learn from
        federation.round_started(number, rounds)
        if number == first or has_new_site(progress):
            progress = with_checked_outcomes(federation, progress, weights)
        if is_private:
            progress, weights = private_round(federation, progress, weights)
        else:
            progress, weights = Round(federation, progress, weights).run()
        save_checkpoint(folder, progress, weights)
        note(f"Round {number} of {rounds}: {progress.rounds[-1]}")
        after_round(progress)

    progress = with_refusals(federation, finished(federation, progress, weights))
    weights = with_norms(federation, progress, weights)
    save_checkpoint(folder, progress, weights)
    assert progress.metadata
    network = Network.blank(progress.architecture).load(weights.trunk, weights.best)
    norms = None if weights.norms is None else Norms.from_flat(weights.norms)
    return _with_sites(Model(network, progress.metadata, norms), progress), progress


def _census(federation: Federation, settings: StudySettings) -> Total[Census, Release]:
    request = TakeCensus(round=0, split=settings.split, modality=study_modality(settings))
    return federation.ask(request, {})


def _why_not_trainable(counted: Total[Census, Release], inherits: bool) -> str:
    """Why a new study can't train a forecast at these sites. Empty if it can."""
    census, sites = counted.sums, ", ".join(counted.sites)
    if not (census.patients or census.private_sites):
        return (
            f"There are too few patients to train on at {sites}, or their policy or a spent "
            "privacy budget keeps them out."
        )
    if not (inherits or census.converters or census.private_outcomes):
        return (
            f"No training patient at {sites} has an outcome with a conversion after a scan. Add "
            "a site with outcomes (and, if it has a privacy budget, some left), or name a "
            "finished forecast model as 'start_from' in study.yaml."
        )
    return ""


def start(federation: Federation, settings: StudySettings) -> tuple[Progress, Weights]:
    """A new study's first weights: those of `start_from`, or a pretrained encoder."""
    model, origin = None, None
    if file := settings.start_from:
        model = load_model(file)
        _require_models_split(settings.split, model.metadata.split, file)
        origin = Origin(
            sha256=file_digest(file), sites=model.metadata.sites, metadata=model.metadata
        )
    counted = _census(federation, settings)
    if reason := _why_not_trainable(counted, inherits=bool(model)):
        raise NotTrainable(reason)
    census, metadata = counted.sums, model.metadata if model else None
    if not (model or census.converters):
        note("All outcomes are under differential privacy, so only the hyperplane is trained.")
    network = (
        model.network if model else pretrained_network(settings, private=not census.converters)
    )
    calibrates_privately = network.architecture.private and census.private_outcomes

    first = Validation(round=0, calibration=metadata.calibration if metadata else None)
    progress = Progress(
        settings=settings,
        presets_edition=PRESETS_EDITION,
        origin=origin,
        preparation=PREPARATION_VERSION,
        architecture=network.architecture,
        labelled=bool(census.converters or calibrates_privately),
        adapting=settings.forecast.adapt,
        best=first,
        reference=first,
        card=metadata,
    )
    branch = flatten(network.branch())
    trunk, best = flatten(network.trunk()), to_float16(branch)
    norms = model.norms.flat() if model and model.norms else None
    return progress, Weights(trunk, branch, best, best, norms=norms)


def _require_models_split(split: Split, own: Split, file: Path) -> None:
    if not split.tests_within(own):
        raise UserError(
            f"{file} was trained under another split, so this study would test it on its own "
            "training patients. Give study.yaml the model's split:  "
            f"split: {{test: {own.test}, validation: {own.validation}, fold: {own.fold}}}"
        )


def pretrained_network(settings: StudySettings, private: bool = False) -> Network:
    """Build the first network. A `private` one measures drusen, or has a frozen encoder."""
    config = settings.forecast
    if private and config.drusen_measures and config.modality == "oct":
        return Network.blank(DRUSEN_MEASURES)
    if private:
        config = config.changed(frozen_groups=100, depth_profile=True, drusen_weight=0)
    encoder, frozen = pretrained_encoder(settings, config.rows, config.columns, config.early_stage)
    architecture = frozen.changed(
        frozen_groups=config.frozen_groups,
        frozen_depthwise=config.frozen_depthwise,
        features=frozen.features + config.rows * config.depth_profile,
        depth_profile=config.depth_profile,
        private=private,
        modality=config.modality,
        outer_retina=config.outer_retina and config.modality == "oct",
        drusen_weight=config.drusen_weight if config.modality == "oct" else 0,
    )
    return tried(Network, architecture, encoder)
