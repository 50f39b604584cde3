"""The interface for notebooks and scripts. A mistake raises `UserError`."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path

from numpy.typing import ArrayLike

from ocufed.errors import UserError
from ocufed.experiments import DEFAULT
from ocufed.forecast import model as forecast_model
from ocufed.messages import Array
from ocufed.model.file import read_sections
from ocufed.screening.model import Screener, load_screener
from ocufed.settings import StudySettings, load_settings
from ocufed.terminal import note
from ocufed_client.forecast.arrays import array_features, array_forecasts
from ocufed_client.forecast.predict import NO_NORMS, Forecast, reading
from ocufed_client.reading.listing import Size
from ocufed_client.screening.screen import Screening, screen
from ocufed_server.census import Census
from ocufed_server.compare import Comparison
from ocufed_server.experiments import ExperimentSummary, list_experiments
from ocufed_server.results.metrics import Metrics
from ocufed_server.strategy import RoundCallback
from ocufed_sim import queries, simulation
from ocufed_sim.demo import run_demo

__all__ = [
    "Census",
    "Comparison",
    "Forecast",
    "Metrics",
    "Model",
    "Screening",
    "UserError",
    "census",
    "compare",
    "evaluate",
    "experiments",
    "load_model",
    "simulate",
]

Place = str | PathLike[str]


class Model:
    """A study's model file. `pandas.DataFrame` takes the lists that its methods return."""

    def __init__(self, path: Path) -> None:
        self._path, self._sections = path, read_sections(path)

    def forecast(
        self,
        scans: Place | Iterable[Place],
        site: Place | None = None,
        months: Sequence[float] = (),
        patients: Place | None = None,
    ) -> list[Forecast]:
        """Forecast each scan in these files, folders and sheets, as `client predict` does."""
        folder, sheet = (Path(each) if each else None for each in (site, patients))
        with reading(self._forecast, _paths(scans), folder, months, sheet) as read:
            return read.results

    def forecast_arrays(
        self,
        arrays: Iterable[ArrayLike],
        *,
        depth_mm: float | None = None,
        width_mm: float | None = None,
        slice_gap_mm: float | None = None,
        scanner: str = "",
        site: Place | None = None,
        months: Sequence[float] = (),
    ) -> list[Forecast]:
        """Forecast each array: a volume (B-scan, row, column), one B-scan, or a photograph.

        The sizes are those of a whole B-scan, and `scanner` picks the model's adjustment.
        """
        size, site = Size(depth_mm, width_mm, slice_gap_mm), Path(site) if site else None
        return array_forecasts(self._forecast, arrays, size, scanner, site, months)

    def features(
        self,
        arrays: Iterable[ArrayLike],
        *,
        depth_mm: float | None = None,
        width_mm: float | None = None,
        slice_gap_mm: float | None = None,
    ) -> Array:
        """Return the forecast's features for the same arrays, shaped (scans, features)."""
        return array_features(self._forecast, arrays, Size(depth_mm, width_mm, slice_gap_mm))

    def screen(self, images: Place | Iterable[Place]) -> list[Screening]:
        """Classify each image in these files and folders, as `client screen` does."""
        return screen(self._screener, _paths(images))

    @cached_property
    def _forecast(self) -> forecast_model.Model:
        model = forecast_model.load_model(self._path, self._sections)
        if not model.norms:
            note(NO_NORMS)
        return model

    @cached_property
    def _screener(self) -> Screener:
        return load_screener(self._path, self._sections)


def load_model(path: Place) -> Model:
    return Model(Path(path))


def simulate(
    sites: Place | Iterable[Place] = (),
    *,
    out: Place,
    preset: str | None = None,
    config: Place | None = None,
    seed: int | None = None,
    on_round: RoundCallback | None = None,
    experiment: str = DEFAULT,
) -> Metrics:
    """Run a study as `simulate` does, and return its metrics. Without sites, it runs the demo.

    `on_round` is called after each round, with its number and a dictionary of its results. A named
    `experiment` has its results in `out`/experiments/NAME, and shares the sites' state and budgets.
    """
    settings = load_settings(preset, Path(config) if config else None, seed, default_preset="quick")
    if folders := _paths(sites):
        return simulation.simulate(folders, settings, Path(out), None, on_round, experiment)
    return run_demo(settings, Path(out), None, on_round, experiment)


def experiments(out: Place) -> list[ExperimentSummary]:
    """List the experiments in a folder, as `server experiments` does."""
    return list_experiments(Path(out))


def evaluate(
    sites: Place | Iterable[Place],
    model: Place,
    *,
    out: Place,
    config: Place | None = None,
    experiment: str = DEFAULT,
) -> Metrics:
    """Score a model file as `server evaluate` does. `out` holds the sites' state and the result."""
    return queries.evaluate(_paths(sites), Path(model), _settings(config), Path(out), experiment)


def census(
    sites: Place | Iterable[Place],
    *,
    out: Place,
    config: Place | None = None,
    experiment: str = DEFAULT,
) -> Census:
    """Count the sites' patients as `server census` does. `print()` on the result shows it."""
    return queries.census(_paths(sites), _settings(config), Path(out), experiment)


def compare(
    sites: Place | Iterable[Place],
    first: Place,
    second: Place,
    *,
    out: Place,
    config: Place | None = None,
    experiment: str = DEFAULT,
) -> Comparison:
    """Compare two models as `server compare` does. `print()` on the result shows it."""
    models = Path(first), Path(second)
    return queries.compare(_paths(sites), *models, _settings(config), Path(out), experiment)


def _settings(config: Place | None) -> StudySettings:
    return load_settings(config=Path(config) if config else None, default_preset="quick")


def _paths(places: Place | Iterable[Place]) -> list[Path]:
    return [Path(places)] if isinstance(places, str | PathLike) else [*map(Path, places)]
