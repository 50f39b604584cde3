"""What a coordinator can work out from all that it receives, under default settings.

It records every total and release of whole studies, with one site and with three. That the masked
messages behind them show nothing more is tested with the secure sum.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from ocufed.forecast.model import load_model
from ocufed.forecast.tables import TRAINING_BINS
from ocufed.splits import patient_hash
from ocufed_client.forecast.scores import Scored, scan_scores
from ocufed_client.forecast.visits import list_visits
from ocufed_client.privacy.groups import patient_key
from ocufed_server.forecast.evaluation import evaluate
from ocufed_server.study import run_study
from ocufed_sim.experiments.runs import changed
from ocufed_sim.grid import run_apps
from ocufed_sim.screening.images import write_images
from ocufed_sim.simulation import open_sites
from tests.cohorts import untrained_settings

CLASSES = ["oct/normal", "oct/drusen"]


class Tap:
    def __init__(self, federation, received):
        self._federation, self._received = federation, received
        self.round_started = federation.round_started
        self.round_finished = federation.round_finished

    def ask(self, request, attachments):
        total = self._federation.ask(request, attachments)
        self._received.append((request.kind(), total))
        return total


@dataclass
class Federation:
    """Sites that keep their state from run to run, while patients come and go."""

    sources: dict
    folder: Path
    settings: object

    def patients(self, site, part):
        ids = sorted(each.name for each in (self.sources[site] / "scans").iterdir())
        return [each for each in ids if self.is_in(part, each)]

    def is_in(self, part, patient):
        return self.settings.split.holds(part, patient_hash(patient))

    def run(self, job, without=(), out="out"):
        """Return the job's result, and all that the coordinator received."""
        for name, source in self.sources.items():
            (folder := self.folder / name).mkdir(exist_ok=True)
            scans = [str(e) for e in (source / "scans").iterdir() if e.name not in without]
            (folder / "site.yaml").write_text(f"scans: {scans}")
            rows = (source / "outcomes.csv").read_text().splitlines()
            rows = [row for row in rows if row.partition(",")[0] not in without]
            (folder / "outcomes.csv").write_text("\n".join(rows))
        out, received = self.folder / out, []
        self.sites = open_sites([self.folder / name for name in self.sources], out)
        return run_apps(self.sites, lambda sites: job(Tap(sites, received)), out), received

    def study(self, name, without):
        return self.run(lambda sites: run_study(sites, self.settings, self.folder / name), without)


def plain(received):
    return [
        (kind, [array.tobytes() for array in total.sums.arrays().values()], total.releases)
        for kind, total in received
    ]


def totals_of(kind, received):
    return [total for each, total in received if each == kind]


@pytest.fixture(scope="module", params=[1, 3], ids=["one site", "three sites"])
def view(request, sites, with_stores, sparse_sites, with_sparse_stores, tmp_path_factory):
    """A study without a few patients. Southampton is left with nine test patients."""
    folder = tmp_path_factory.mktemp("view")
    settings = changed(
        untrained_settings(folder),
        forecast={"rounds": 2, "steps": 1},
        screening={"size": 32, "rounds": 1, "steps": 1, "increments": [CLASSES]},
    )
    alone = request.param == 1  # with all its scans, which are enough to send a scatter matrix
    view = Federation({"vienna": sites["vienna"]} if alone else sparse_sites, folder, settings)
    (with_stores if alone else with_sparse_stores)(folder / "out")
    write_images(folder / "vienna", dict.fromkeys(CLASSES, 16))
    view.rare = folder / list(view.sources)[-1] / "images/oct/dme"
    write_images(view.rare.parents[2], {"oct/dme": 10, "oct/normal": 8})
    for patient in [e for e in view.rare.iterdir() if view.is_in("training", e.name)][1:]:
        shutil.rmtree(patient)

    view.newcomers = {view.patients("vienna", part)[0] for part in ("training", "test")}
    view.absent = set(view.patients("southampton", "test")[9:]) if request.param > 1 else set()
    view.metrics, view.received = view.study("first", view.absent | view.newcomers)
    view.model = load_model(folder / "first/model.safetensors")
    return view


def test_no_total_has_a_cell_for_one_scan(view):
    cohort = view.sites["vienna"].cohort
    visits = list_visits(cohort.eyes, with_outcomes=True)
    scored = Scored(visits, scan_scores(cohort.store, view.model.network, visits.key))
    assert (scored.table(TRAINING_BINS).counts == 1).sum() > len(visits) / 2, "a table would have"

    kinds = {kind for kind, _ in view.received}
    assert {"Validate", "Tabulate", "Resample", "CompareVersions", "TallyImages"} <= kinds
    for kind, total in view.received:
        for name, array in total.sums.arrays().items():
            if kind in ("Tabulate", "Resample"):
                assert array.size <= 200 * 18, "a few numbers for each replicate"
            else:
                assert array.size < 10 or not (array == 1).any(), (kind, name)


def test_no_scatter_matrix_spans_the_images_behind_it(view):
    for sums in (total.sums for total in totals_of("SumClassMoments", view.received)):
        rank = np.linalg.matrix_rank(sums.products, 1e-6)
        assert sums.counts.sum() < rank == len(sums.products)


def test_a_class_with_one_training_patient_is_not_offered(view):
    totals = totals_of("CountImages", view.received)
    offered = {name for e in totals for offer in e.releases.values() for name in offer.classes}
    assert len([*view.rare.iterdir()]) >= 3 and offered == set(CLASSES)


def test_the_pooled_counts_less_the_shown_ones_leave_nothing(view):
    forecast, screening = view.metrics.forecast, view.metrics.screening
    assert forecast.pooled.patients >= 10
    assert "southampton" not in forecast.sites or forecast.sites["southampton"].patients is None
    for task, count in ((forecast, "patients"), (forecast, "converters"), (screening, "patients")):
        shown = sum(getattr(own, count) or 0 for own in task.sites.values())
        assert getattr(task.pooled, count) in (shown, None)


def test_a_run_with_one_more_training_and_test_patient_shows_exactly_the_same(view):
    _, received = view.study("second", view.absent)
    assert view.newcomers <= {eye.patient_id for eye in view.sites["vienna"].cohort.eyes}
    assert plain(received) == plain(view.received)


def test_a_withdrawal_takes_ten_patients_out_and_does_not_show_which_one_left(view):
    def evaluated(without, out):
        return view.run(lambda sites: evaluate(sites, view.model, part="all"), without, out)

    before, _ = evaluated(view.absent, "out")
    others = set(view.patients("vienna", "all")) - set(view.patients("vienna", "test"))
    *_, one, other = sorted(others, key=lambda each: patient_key(patient_hash(each)))
    shutil.copytree(view.folder / "out", view.folder / "copy")
    after, received = evaluated(view.absent | {one}, "out")
    assert before.pooled.patients - after.pooled.patients == 10
    assert plain(evaluated(view.absent | {other}, "copy")[1]) == plain(received)
