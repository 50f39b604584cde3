"""A study from start to finish: each task's strategy in turn, then the results."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from ocufed.errors import UserError
from ocufed.files import write_result
from ocufed.messages import DeliverModel, Federation, ReportPrivacy
from ocufed.model.file import read_sections
from ocufed.settings import StudySettings, load_settings
from ocufed.tasks import BUILT_IN, load_task
from ocufed.terminal import note
from ocufed_server.protection import ProtectionLog, RecordingFederation, Use
from ocufed_server.provenance import Recorder, with_earlier_defaults
from ocufed_server.results.earlier import (
    CHECKPOINT_FILE,
    METRICS_FILE,
    MODEL_FILE,
    RESULT_FILES,
    VERSIONS_FOLDER,
)
from ocufed_server.results.metrics import Metrics, ModelFile
from ocufed_server.results.privacy import SitePrivacy, site_privacy
from ocufed_server.results.report import print_results
from ocufed_server.screening.strategy import ScreeningStrategy
from ocufed_server.strategy import (
    RoundCallback,
    Strategy,
    Study,
)


def run_study(
    federation: Federation,
    settings: StudySettings,
    folder: Path,
    on_round: RoundCallback | None = None,
) -> Metrics:
    """Train or resume, then evaluate, write the results into `folder` and deliver the model."""
    settings = with_earlier_defaults(settings, folder)
    recorder = Recorder(federation, settings, folder)
    study = Study(_recording(recorder, settings, folder), settings, folder, on_round)
    strategies, working = {}, {}
    for name in (*BUILT_IN, *settings.tasks):
        study.federation.begin(name, "training")
        strategies[name] = load_task(name).strategy_class()(study)
        if strategies[name].has_work():
            working[name] = strategies[name]
    if not working:
        raise UserError(" ".join(filter(None, (each.why_idle() for each in strategies.values()))))
    return _run(study, working, recorder)


def add_classes(
    federation: Federation, settings: StudySettings, folder: Path, classes: Sequence[str]
) -> Metrics:
    """Run one more increment of screening. The other tasks and their metrics are carried over."""
    settings = with_earlier_defaults(settings, folder)
    recorder = Recorder(federation, settings, folder)
    recording = _recording(recorder, settings, folder).begin("screening", "training")
    study, file = Study(recording, settings, folder), folder / MODEL_FILE
    for name, section in read_sections(file).items() if file.exists() else ():
        if name != "screening":
            section.require_current_preparation()
            study.sections[name] = section
    if study.sections:
        study.metrics = Metrics.read(folder / METRICS_FILE)
        study.rounds = len(study.metrics.training.rounds) if study.metrics.training else 0
    strategy = ScreeningStrategy(study, [classes])
    if not strategy.pending:
        note(f"The model has {', '.join(classes)} already.")
    return _run(study, {"screening": strategy}, recorder)


def evaluate_model(
    federation: Federation, model_file: Path, out: Path, settings: StudySettings | None = None
) -> Metrics:
    """Score any model file on patients that it has never seen."""
    sections, settings = read_sections(model_file), settings or load_settings()
    metrics = Metrics(model=ModelFile.at(model_file))
    recording = RecordingFederation(federation, _log_of(model_file), None)
    for name, section in sections.items():
        strategy = load_task(name).strategy_class()
        evaluation = strategy.evaluate_file(recording.begin(name, "evaluation"), section, settings)
        metrics = metrics.with_task(name, evaluation)
    metrics = metrics.changed(privacy=_privacy(federation, 0, recording.log, sections))
    write_result(out, metrics.to_bytes())
    print_results(metrics)
    return metrics


def _run(study: Study, strategies: Mapping[str, Strategy], recorder: Recorder) -> Metrics:
    federation, folder = study.federation, study.folder
    for name, strategy in strategies.items():
        federation.begin(name, "training")
        study.sections[name] = section = strategy.train()
        model = study.save_model()
        federation.begin(name, "evaluation")
        study.metrics = study.metrics.with_task(name, strategy.evaluate_study(section))

    log = federation.log
    if log.unrecorded and not study.settings.start_from:
        log = _with_private_past(log, study.metrics)
    metrics = study.metrics.changed(privacy=_privacy(federation, study.rounds, log, study.sections))
    study.metrics = metrics = metrics.changed(data_changes=recorder.record.data_changes())
    study.save_metrics()
    recorder.finish()
    federation.ask(DeliverModel(round=study.rounds), {"model": np.frombuffer(model, np.uint8)})
    print_results(metrics)
    note(f"Wrote {', '.join(RESULT_FILES)} into {folder}.")
    for strategy in strategies.values():
        strategy.finish()
    return metrics


def _privacy(
    federation: Federation, round: int, log: ProtectionLog, tasks: Collection[str]
) -> dict[str, SitePrivacy]:
    statements = federation.ask(ReportPrivacy(round=round), {}).releases
    return {site: site_privacy(site, spent, log, tasks) for site, spent in statements.items()}


def _recording(
    federation: Federation, settings: StudySettings, folder: Path
) -> RecordingFederation:
    """Go on with the study's log of protection. A new one starts from that of `start_from`."""
    if not (log := ProtectionLog.read(folder)):
        first = settings.start_from
        log = _log_of(first) if first and first.is_file() else ProtectionLog()
        files = {"forecast": CHECKPOINT_FILE, "screening": VERSIONS_FOLDER}
        begun = [task for task, file in files.items() if (folder / file).exists()]
        if (folder / MODEL_FILE).exists():
            begun += read_sections(folder / MODEL_FILE)
        log = log.changed(unrecorded=tuple(dict.fromkeys([*log.unrecorded, *begun])))
    return RecordingFederation(federation, log, folder, settings.external_sites)


def _log_of(model: Path) -> ProtectionLog:
    return ProtectionLog.beside(model) or ProtectionLog(unrecorded=tuple(read_sections(model)))


def _with_private_past(log: ProtectionLog, metrics: Metrics) -> ProtectionLog:
    """Fill in the log of a study that began without one, where all its sites were private."""
    training, screening = metrics.training, metrics.screening
    if not (training and training.architecture.private):
        return log
    if any(each.noised_sites < len(each.sites) for each in training.rounds):
        return log
    private = {
        site: Use(protection="differential privacy") for e in training.rounds for site in e.sites
    }
    known = ["forecast"]
    if screening and all(private.keys() >= set(each.sites) for each in screening.increments):
        validated = (of.images for each in screening.increments for of in each.recall.values())
        known += [] if any(validated) else ["screening"]
    for task in set(known) & set(log.unrecorded):
        log = log.with_step(task, "training", private | log.uses.get(task, {}).get("training", {}))
    return log.changed(unrecorded=tuple(task for task in log.unrecorded if task not in known))
