"""Checks on public survival tables: our method beside Cox's, and our metrics beside the usual."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from ocufed.forecast.calibration import calibrate
from ocufed.forecast.evaluation import names
from ocufed.forecast.tables import TRAINING_BINS
from ocufed.forecast.tallies import Layout, Overview, Tallies
from ocufed.forecast.time import DAYS_A_MONTH, HORIZONS
from ocufed.messages import Array
from ocufed.products import opened
from ocufed.splits import Split, patient_hash
from ocufed_client.forecast.scores import Scored
from ocufed_client.forecast.tallies import overview, tallies
from ocufed_client.forecast.visits import Visits
from ocufed_client.privacy.settings import DEFAULT_POLICY
from ocufed_sim.experiments.comparison import cindex, paired_difference
from ocufed_sim.experiments.cox import cox_coefficients, harrells_cindex
from ocufed_sim.experiments.markdown import markdown_table, publish
from ocufed_sim.experiments.tabular import federated_scores

FOLDS = 5
PBC_SITES = 3
PBC_SKEWED = ["bili", "chol", "alk.phos", "ast", "protime"]


@dataclass(frozen=True)
class Study:
    """One row a visit. A patient stands where an eye would."""

    name: str
    features: pd.DataFrame
    visits: Visits
    site: Array

    def standardised(self, split: Split) -> Array:
        """Standardise the features on the training patients. A missing value becomes the mean."""
        training = self.features[split.holds("training", self.visits.patient_hash)]
        return (
            ((self.features - training.mean()) / training.std().clip(lower=1e-6)).fillna(0).values
        )


def run_survival(folder: Path, out: Path) -> None:
    pbc, brca = _read_pbc(folder / "pbcseq.csv"), _read_brca(folder / "tcga_brca.csv")
    methods = markdown_table(
        f"CcI in {FOLDS} folds by patient, with every visit scored once",
        ("table", "Cox model, pooled", "ours, federated", "ours less Cox's (95% interval)"),
        [_beside_cox(study) for study in (pbc, brca)],
    )
    agreement = markdown_table(
        "Metrics from summed count tables, less the exact ones on the pooled rows",
        ("table", "CcI", "AUROC, worst horizon", "balanced accuracy, worst horizon"),
        [(study.name, *(f"{gap:+.4f}" for gap in _gaps(study))) for study in (pbc, brca)],
    )
    publish([methods, agreement], out / "tables.md")


def _beside_cox(study: Study) -> tuple[str, ...]:
    cox, ours = (Scored(study.visits, _out_of_fold(study, e)) for e in (_cox_scores, _our_scores))
    title = f"{study.name}, {len(np.unique(study.site))} sites"
    return title, f"{cindex(cox):.3f}", f"{cindex(ours):.3f}", paired_difference([ours], [cox])


def _read_pbc(file: Path) -> Study:
    rows = pd.read_csv(file).sort_values(["id", "day"])
    features = rows.drop(columns=["id", "futime", "status", "day"]).assign(
        sex=rows.sex.eq("f") * 1.0, age=rows.age + rows.day / 365.25, **np.log(rows[PBC_SKEWED])
    )
    visits = _visits(rows.id, rows.futime - rows.day, rows.status == 2)
    return Study(file.name, features, visits, rows.id.values % PBC_SITES)


def _read_brca(file: Path) -> Study:
    rows = pd.read_csv(file).query("T > 0")
    features = rows.drop(columns=["pid", "region", "fold", "E", "T"])
    return Study(file.name, features, _visits(rows.pid, rows["T"], rows.E == 1), rows.region.values)


def _visits(ids: pd.Series, days: pd.Series, event: pd.Series) -> Visits:
    patient, count = pd.factorize(ids)[0], len(ids)
    return Visits(
        key=np.arange(count),
        patient=patient,
        eye=patient,
        scanner=np.full(count, ""),
        patient_hash=np.array([patient_hash(str(each)) for each in ids]),
        labelled=np.ones(count, bool),
        event=event.values,
        days=days.values.astype(int),
    )


def _out_of_fold(study: Study, fit: Callable[[Study, Split], Array]) -> Array:
    """Each row's score from the fold that tests it, on the scale of that fold's other rows."""
    result = np.empty(len(study.visits))
    for fold in range(FOLDS):
        split = Split(test=1 / FOLDS, fold=fold)
        scores, test = fit(study, split), split.holds("test", study.visits.patient_hash)
        result[test] = (scores[test] - scores[~test].mean()) / scores[~test].std()
    return result


def _our_scores(study: Study, split: Split) -> Array:
    return federated_scores(study.features, study.visits, study.site, split)


def _cox_scores(study: Study, split: Split) -> Array:
    """Score the rows with a Cox model that is fitted on the training and validation patients."""
    rows, known = study.standardised(split), split.holds("development", study.visits.patient_hash)
    return rows @ cox_coefficients(rows[known], study.visits.days[known], study.visits.event[known])


def _gaps(study: Study) -> Iterator[float]:
    """Yield how far our metrics, from the sites' sums, lie from the usual ones."""
    scores, visits = _cox_scores(study, Split()), study.visits
    sites = [
        Scored(visits[study.site == s], scores[study.site == s]) for s in np.unique(study.site)
    ]
    calibration = calibrate(Scored(visits, scores).table(TRAINING_BINS))
    sites = [site[~site.visits.converted] for site in sites]
    overviews = (overview(site, HORIZONS, DEFAULT_POLICY) for site in sites)
    layout = Layout.of(reduce(Overview.plus, overviews), HORIZONS)
    sums = (tallies(site, layout, "scans", calibration, DEFAULT_POLICY) for site in sites)
    (values,) = opened(reduce(Tallies.plus, sums)).values(calibration)
    ours = dict(zip(names(HORIZONS), values, strict=True))
    yield ours["cindex"] - harrells_cindex(scores, visits.days, visits.event)

    aurocs, accuracies = [], []
    for months, threshold in calibration.thresholds.items():
        within = visits.days <= months * DAYS_A_MONTH
        known = visits.event | ~within
        aurocs.append(ours[f"auroc.{months}"] - roc_auc_score(within[known], scores[known]))
        usual = balanced_accuracy_score(within[known], scores[known] > threshold)
        accuracies.append(ours[f"balanced_accuracy.{months}"] - usual)
    yield max(aurocs, key=abs)
    yield max(accuracies, key=abs)
