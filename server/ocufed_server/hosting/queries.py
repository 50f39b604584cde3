"""`server census` and `server compare`, which ask the sites and change no model."""

from collections.abc import Callable
from pathlib import Path

from ocufed.messages import Federation
from ocufed.settings import StudySettings, load_settings
from ocufed_server.census import Census, take_census
from ocufed_server.compare import Comparison, compare_models, find_model, load_pair
from ocufed_server.hosting.jobs import host
from ocufed_server.hosting.study_folder import StudyFolder
from ocufed_server.results.report_files import add_census, add_comparison


def host_census(study: StudyFolder) -> Census:
    settings = load_settings(config=study.settings_file)
    census = _hosted(study, settings, lambda sites: take_census(sites, settings))
    add_census(census, study.results)
    return census


def host_comparison(study: StudyFolder, first: Path, second: Path) -> Comparison:
    files = [find_model(name, study.path) for name in (first, second)]
    load_pair(files)  # so that a mistake shows before any site is waited for
    settings = load_settings(config=study.settings_file)
    comparison = _hosted(study, settings, lambda sites: compare_models(sites, *files))
    add_comparison(comparison, study.path)
    return comparison


def _hosted[T](study: StudyFolder, settings: StudySettings, job: Callable[[Federation], T]) -> T:
    results: list[T] = []
    host(study, settings.federation, lambda sites: results.append(job(sites)))
    return results[0]
