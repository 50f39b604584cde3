"""`server compare`: whether one forecast model beats another, on the same patients."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ocufed.errors import UserError
from ocufed.experiments import DEFAULT, EXPERIMENTS_FOLDER
from ocufed.forecast.model import Model, load_model
from ocufed.messages import Federation
from ocufed.pages.charts import Axis, Estimate, Forest, extent
from ocufed.pages.tables import TextTable
from ocufed.records import Record
from ocufed_server.forecast.comparison import (
    COMPARED,
    Difference,
    Differences,
    common_split,
    paired_differences,
)
from ocufed_server.forecast.report.tables import TITLES
from ocufed_server.results.earlier import MODEL_FILE
from ocufed_server.results.metrics import ModelFile
from ocufed_server.results.report import Block, Paragraph, print_blocks
from ocufed_server.subsets import Without, answering_sites

WITHHELD = (
    "{sites} added nothing. A site with differential privacy takes no part in a comparison, and "
    "any other needs outcomes for its minimum of these patients (10 by default)."
)


class Comparison(Record):
    """What `server compare --json` prints."""

    format_version: int = 1
    first: ModelFile
    second: ModelFile
    # On the test patients of the sites that trained either model. Without any, as `external`.
    pooled: Differences | None
    external: Differences | None  # on all patients of the other sites
    notes: tuple[str, ...]

    def blocks(self) -> Iterator[Block]:
        yield Paragraph(f"First: {self.first}\nSecond: {self.second}")
        if self.pooled and self.pooled != self.external:
            yield from _blocks(self.pooled, "test patients")
        if self.external:
            yield from _blocks(self.external, "external patients")
        yield from map(Paragraph, self.notes)

    def print(self) -> None:
        print_blocks(self.blocks())


def find_model(name: Path, study: Path) -> Path:
    """Return a model file, given its path, its folder or the name of one of the experiments."""
    places = name, name / MODEL_FILE, study / EXPERIMENTS_FOLDER / name / MODEL_FILE
    for file in [study / MODEL_FILE] if name == Path(DEFAULT) else places:
        if file.is_file():
            return file
    raise UserError(f"{name} is neither a model file nor a finished experiment of {study}.")


def load_pair(files: Sequence[Path]) -> list[Model]:
    """Read two models, and refuse them if they don't take the same scans."""
    models = [load_model(file) for file in files]
    if len({model.metadata.architecture.modality for model in models}) > 1:
        raise UserError("One model is for OCT and the other for photographs. Compare two alike.")
    return models


def compare_models(federation: Federation, first: Path, second: Path) -> Comparison:
    models, present = load_pair([first, second]), set(answering_sites(federation))
    recorded = [model.metadata.sites for model in models]
    trained = {site for sites in recorded for site in sites or ()}
    unseen = set() if None in recorded else present - trained
    splits = [model.metadata.split for model in models]
    pooled = external = None
    if present - unseen:
        split = common_split(*splits)
        pooled = paired_differences(Without(federation, unseen), models, split, "test")
    if unseen:
        external = paired_differences(Without(federation, trained), models, splits[0], "all")
    silent = present.difference(*(each.sites for each in (pooled, external) if each))
    return Comparison(
        first=ModelFile.at(first),
        second=ModelFile.at(second),
        pooled=pooled if present - unseen else external,
        external=external,
        notes=(WITHHELD.format(sites=", ".join(sorted(silent))),) * bool(silent),
    )


def _blocks(found: Differences, patients: str) -> Iterator[Block]:
    named = {"CcI": found.cindex} | {
        f"{TITLES[name]}, {months} months": getattr(found, name)[months]
        for name in COMPARED
        for months in found.auroc
    }
    rows = [[title, *_cells(each)] for title, each in named.items() if each]
    title = f"On {found.patients:,} {patients} of {', '.join(found.sites)}"
    yield TextTable(title, ["", "first", "second", "second − first", "95% interval"], rows)
    ranks = ("CcI", *(f"{TITLES['auroc']}, {months} months" for months in found.auroc))
    if estimates := [Estimate(e, of.difference, of.interval) for e in ranks if (of := named[e])]:
        x = Axis.around("second − first", [0, *extent(estimates)])
        yield [Forest(f"Difference on {patients}", x, estimates, "{:+.3f}", reference=0)]
    yield Paragraph(_verdict(found.cindex))


def _cells(of: Difference) -> list[str]:
    interval = "{:+.3f} to {:+.3f}".format(*of.interval)
    return [f"{of.first:.3f}", f"{of.second:.3f}", f"{of.difference:+.3f}", interval]


def _verdict(cindex: Difference | None) -> str:
    if not cindex:
        return "Too few of these patients convert to compare the models' CcI."
    low, high = cindex.interval
    if low <= 0 <= high:
        return "Neither model has been shown to rank eyes better: the CcI's interval includes 0."
    return f"The {'second' if low > 0 else 'first'} model ranks eyes better, by its CcI."
