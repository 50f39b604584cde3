"""Membership tests: how well the model and the updates tell training patients from others.

The site is alone, so the secure sum hides nothing, and the tester holds each candidate's scans. The
test of the model thresholds a patient's loss. The test of the updates thresholds the sum, over the
rounds, of the cosine between a patient's gradient and the round's update.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from scipy.stats import mannwhitneyu
from torch import Tensor
from torch.nn.functional import softplus

from ocufed.forecast.model import Model, Network
from ocufed.forecast.time import SPAN_DAYS
from ocufed.messages import Array
from ocufed.model.network import flatten, unflatten
from ocufed.settings import StudySettings
from ocufed_client.features import Images
from ocufed_client.forecast.moments import spaced
from ocufed_client.forecast.visits import Visits, visit_pairs
from ocufed_client.privacy.settings import Privacy
from ocufed_server.forecast.progress import Progress, load_checkpoint
from ocufed_server.forecast.strategy import pretrained_network, train
from ocufed_sim.experiments.adaptation import Bench
from ocufed_sim.experiments.comparison import REPLICATES, with_interval
from ocufed_sim.experiments.markdown import markdown_table, publish
from ocufed_sim.experiments.runs import Hospital, changed
from ocufed_sim.grid import run_apps
from ocufed_sim.synthetic.cohort import demo_plans

SPLIT = {"test": 0.4, "validation": 0.2}  # as many patients outside the study as train it
FALSE_ALARMS = 0.05
HEADER = ("protection", "tested", "AUROC", "members found at 5% false alarms", "members", "others")


def run_membership(
    settings: StudySettings, folds: int, patients: int, epsilon: float, out: Path
) -> None:
    hospital = Bench(0, out).hospital(demo_plans(settings.seed, patients)[0])
    rows = []
    for name, privacy in ((f"ε = {epsilon:g}", Privacy(epsilon=epsilon)), ("defaults", None)):
        studies = (changed(settings, split=SPLIT | {"fold": fold}) for fold in range(folds))
        found = [evidence(replace(hospital, privacy=privacy), each, out) for each in studies]
        members, others = (np.vstack(side) for side in zip(*found, strict=True))
        for at, tested in enumerate(("the model", "the updates")):
            rows.append([name, tested, *result_cells(members[:, at], others[:, at])])
    title = f"Membership tests at one site of {patients} patients, over {folds} folds"
    publish([markdown_table(title, HEADER, rows)], out / "membership.md")


def evidence(hospital: Hospital, settings: StudySettings, out: Path) -> tuple[Array, Array]:
    """Train, and return both tests' evidence for each training patient and each test patient."""
    model, branches = _train(hospital, settings, out)
    images = Images(hospital.cohort.store, model.network)
    members, others = (
        [*_patients(hospital.visits(settings.split, part))] for part in ("training", "test")
    )
    with torch.no_grad():
        fit = [-order_loss(images, each).item() for each in members + others]
    cosines = sum(_cosines(images, *pair, members + others) for pair in pairwise(branches))
    both = np.column_stack([fit, cosines])
    return both[: len(members)], both[len(members) :]


def order_loss(images: Images[Network], visits: Visits) -> Tensor:
    """One patient's loss on the order of visits, which both exact and private training lower."""
    risk = images.network(images.triplets(visits.key, np.repeat(images.middle, len(visits))))
    j, k = visit_pairs(visits, np.inf)
    elapsed = torch.from_numpy((visits.days[j] - visits.days[k]) / SPAN_DAYS).float()
    return elapsed @ softplus(risk[j] - risk[k]) / elapsed.sum()


def result_cells(members: Array, others: Array) -> list[str]:
    """The AUROC of a test whose evidence is higher for members, and its sensitivity."""

    def auroc(members: Array, others: Array) -> Array:
        pairs = members.shape[-1] * others.shape[-1]
        return mannwhitneyu(members, others, axis=-1, method="asymptotic").statistic / pairs

    rng = np.random.default_rng(0)
    redrawn = (rng.choice(side, (REPLICATES, len(side))) for side in (members, others))
    found = np.mean(members > np.quantile(others, 1 - FALSE_ALARMS))
    area = with_interval(float(auroc(members, others)), auroc(*redrawn))
    return [area, f"{found:.0%}", str(len(members)), str(len(others))]


def _train(hospital: Hospital, settings: StudySettings, out: Path) -> tuple[Model, list[Array]]:
    """Return the model, and the coordinator's branch before the first round and after each."""
    branches = []
    with TemporaryDirectory(dir=out) as name:
        folder = Path(name)

        def keep_branch(_: Progress) -> None:
            checkpoint = load_checkpoint(folder, settings)
            assert checkpoint, "each round ends with a checkpoint"
            branches.append(checkpoint[1].latest)

        site = {hospital.name: hospital.client(folder / "state" / hospital.name)}
        model, _ = run_apps(site, lambda sites: train(sites, settings, folder, keep_branch), folder)
    first = pretrained_network(settings, model.metadata.architecture.private)
    return model, [flatten(first.branch()), *branches]


def _patients(visits: Visits) -> Iterator[Visits]:
    """Yield a few visits of each patient who has two of one eye."""
    visits = spaced(visits)
    for patient in np.unique(visits.patient[visit_pairs(visits, np.inf)[0]]):
        yield visits[visits.patient == patient]


def _cosines(
    images: Images[Network], before: Array, after: Array, patients: Sequence[Visits]
) -> Array:
    """Return the cosine between a round's update and each patient's direction of descent."""
    branch, update = images.network.branch(), after - before
    unflatten(before, branch)
    cosines = []
    for visits in patients:
        loss = order_loss(images, visits)
        gradients = torch.autograd.grad(loss, [*branch.values()], materialize_grads=True)
        descent = -flatten(dict(zip(branch, gradients, strict=True)))
        cosines.append(descent @ update / (np.linalg.norm(descent) * np.linalg.norm(update) or 1))
    return np.array(cosines)
