"""What `simulate` can ask of sites without training, as the `server` commands do."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from ocufed.errors import UserError
from ocufed.experiments import DEFAULT, Experiment, experiment_folder
from ocufed.messages import Federation
from ocufed.scans import Modality
from ocufed.settings import StudySettings
from ocufed_server.census import Census, take_census
from ocufed_server.compare import Comparison, compare_models, find_model, load_pair
from ocufed_server.forecast.progress import study_modality
from ocufed_server.results.earlier import require_evaluation_file
from ocufed_server.results.metrics import Metrics
from ocufed_server.results.report_files import add_census, add_comparison
from ocufed_server.study import evaluate_model
from ocufed_sim.grid import run_apps
from ocufed_sim.overlap import require_distinct_patients
from ocufed_sim.simulation import open_sites

EVALUATION_FILE = "evaluation.json"


def evaluate(
    folders: Sequence[Path],
    model: Path,
    settings: StudySettings,
    out: Path,
    experiment: str = DEFAULT,
) -> Metrics:
    """Score a model file at the sites, and write evaluation.json under `out`."""
    file = experiment_folder(out, experiment) / EVALUATION_FILE
    require_evaluation_file(file)
    modality = _modality_of(model, settings)
    return _run(
        folders,
        out,
        modality,
        lambda sites: evaluate_model(sites, model, file, settings),
        settings.as_experiment(experiment),
    )


def census(
    folders: Sequence[Path], settings: StudySettings, out: Path, experiment: str = DEFAULT
) -> Census:
    job = partial(take_census, settings=settings)
    found = _run(folders, out, study_modality(settings), job, settings.as_experiment(experiment))
    add_census(found, experiment_folder(out, experiment))
    return found


def compare(
    folders: Sequence[Path],
    first: Path,
    second: Path,
    settings: StudySettings,
    out: Path,
    experiment: str = DEFAULT,
) -> Comparison:
    files = [find_model(name, out) for name in (first, second)]
    modality = load_pair(files)[0].metadata.architecture.modality
    job = partial(compare_models, first=files[0], second=files[1])
    comparison = _run(folders, out, modality, job, settings.as_experiment(experiment))
    add_comparison(comparison, out)
    return comparison


def _modality_of(model: Path, settings: StudySettings) -> Modality:
    if not model.is_file():
        raise UserError(f"There is no model file at {model}. Check the path.")
    return study_modality(settings.changed(start_from=model))


def _run[T](
    folders: Sequence[Path],
    out: Path,
    modality: Modality,
    job: Callable[[Federation], T],
    experiment: Experiment,
) -> T:
    if not folders:
        raise UserError("Name the folders of the sites to ask.")
    sites = open_sites(folders, out, modality)
    require_distinct_patients(sites)
    return run_apps(sites, job, out, experiment=experiment, trains=False)
