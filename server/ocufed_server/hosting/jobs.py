"""`server run`, `add-class` and `evaluate`: each runs the ServerApp on the study's SuperLink."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from importlib import import_module
from pathlib import Path

from flwr.app import Context

from ocufed.errors import UserError
from ocufed.experiments import DEFAULT
from ocufed.settings import FederationSettings, StudySettings, load_settings
from ocufed.terminal import note
from ocufed_server.aggregator import Aggregator
from ocufed_server.app import Assignment, run_server_app, server_app
from ocufed_server.hosting.certificates import Credential
from ocufed_server.hosting.study_folder import StudyFolder, open_to_run
from ocufed_server.hosting.superlink import superlink
from ocufed_server.provenance import with_earlier_defaults
from ocufed_server.status import StatusWriter, only_run_in
from ocufed_server.subsets import check_external_sites

RENEWAL_NOTICE = timedelta(days=30)


@contextmanager
def assigned(
    study: StudyFolder,
    settings: FederationSettings,
    job: Callable[[Aggregator], object],
    trains: bool = False,
    classes: tuple[str, ...] = (),
) -> Iterator[Assignment]:
    """Check that enough sites are enrolled, and lock the study's folder while the job runs.

    The sites are told whether the job `trains` a model, and which `classes` it adds.
    """
    roster = study.roster()
    enrolled = len(roster.names())
    if enrolled < settings.quorum_of(enrolled):
        raise UserError(
            f"{study.path} has {enrolled} sites, and needs {settings.quorum_of(enrolled)} or more. "
            "Enrol them with `server add-site`."
        )
    experiment = _settings(study).as_experiment(study.experiment).changed(added_classes=classes)
    with only_run_in(study.path, study.experiment):
        yield Assignment(job, roster, settings, StatusWriter(study.results), experiment, trains)


def host(
    study: StudyFolder,
    settings: FederationSettings,
    job: Callable[[Aggregator], object],
    trains: bool = False,
    classes: tuple[str, ...] = (),
) -> None:
    _check_certificate(study)
    with (
        assigned(study, settings, job, trains, classes) as assignment,
        superlink(study, settings.silence_seconds, assignment.writer.refused) as grid,
    ):
        if study.experiment != DEFAULT:
            note(f"Experiment {study.experiment}, with the settings in {study.settings_file}.")
        note(f"Listening for sites on port {study.network.port}.")
        import_module("ocufed_server.study")  # torch loads while the sites join
        run_server_app(grid, assignment)


def _check_certificate(study: StudyFolder) -> None:
    expiry = Credential.load(study.server_file).certificate.not_valid_after_utc
    remedy = f"Run `server renew {study.path}`; the kits stay valid."
    if expiry < datetime.now(UTC):
        raise UserError(f"The server's certificate expired on {expiry:%Y-%m-%d}. {remedy}")
    if expiry < datetime.now(UTC) + RENEWAL_NOTICE:
        note(f"The server's certificate expires on {expiry:%Y-%m-%d}. {remedy}")


def _settings(study: StudyFolder) -> StudySettings:
    return with_earlier_defaults(load_settings(config=study.settings_file), study.path)


def _training(study: StudyFolder) -> tuple[FederationSettings, Callable[[Aggregator], None]]:
    settings = _settings(study)
    check_external_sites(settings.external_sites, study.roster().names())

    def train(aggregator: Aggregator) -> None:
        from ocufed_server.study import run_study

        run_study(aggregator, settings, study.results)
        aggregator.finish_study()

    return settings.federation, train


def host_training(study: StudyFolder) -> None:
    host(study, *_training(study), trains=True)


def host_increment(study: StudyFolder, names: Sequence[str], accept: bool) -> None:
    from ocufed.screening.classes import class_name

    try:
        classes = tuple(dict.fromkeys(map(class_name, names)))
    except ValueError as error:
        raise UserError(str(error)) from None
    settings = _settings(study)
    if accept:
        screening = settings.screening.model_copy(update={"accept": classes})
        settings = settings.model_copy(update={"screening": screening})

    def increment(aggregator: Aggregator) -> None:
        from ocufed_server.study import add_classes

        add_classes(aggregator, settings, study.results, classes)
        aggregator.finish_study()

    host(study, settings.federation, increment, trains=True, classes=classes)


def host_evaluation(study: StudyFolder, model: Path, out: Path) -> None:
    if not model.is_file():
        raise UserError(f"{model} does not exist. Finish `server run`, or name a file in --model.")
    settings = load_settings(config=study.settings_file)

    def evaluate(aggregator: Aggregator) -> None:
        from ocufed_server.study import evaluate_model

        evaluate_model(aggregator, model, out, settings)

    host(study, settings.federation, evaluate)


@contextmanager
def _assigned_by_flwr_run(context: Context) -> Iterator[Assignment]:
    experiment = str(context.run_config.get("experiment", DEFAULT))
    study = open_to_run(Path(str(context.run_config["study"])), experiment)
    with assigned(study, *_training(study), trains=True) as assignment:
        yield assignment


# For a stock SuperLink: flwr run --run-config 'study="FOLDER"'.
app = server_app(_assigned_by_flwr_run)
