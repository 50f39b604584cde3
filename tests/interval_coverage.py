"""How often the 95% intervals hold the true value, over many made-up studies.

For a table: python -m tests.interval_coverage STUDIES PATIENTS
"""

import sys
from collections import defaultdict

import numpy as np

from ocufed.forecast.calibration import calibrate
from ocufed.forecast.calibration_fit import FITTED
from ocufed.forecast.evaluation import BY_HORIZON
from ocufed.forecast.evaluation_requests import Tabulate
from ocufed.forecast.tables import TRAINING_BINS
from ocufed.forecast.time import HORIZONS
from ocufed.splits import Split
from ocufed_client.forecast.scores import Scored
from ocufed_client.forecast.visits import Visits
from ocufed_client.privacy.gate import Gate
from ocufed_server.forecast.comparison import COMPARED, paired_differences
from ocufed_server.forecast.pooling import Scoring
from tests.scored_sites import PlainSum, ScoredSite, model_with, replicates


def clinic(rng, patients, mean_stay=6.0):
    """Patients with two alike eyes that are seen twice a year, and two models' scores.

    About a third of the eyes convert. Patients leave after `mean_stay` years on average.
    """
    patient = np.arange(patients).repeat(2)
    risk = 0.8 * rng.normal(size=patients)[patient] + 0.6 * rng.normal(size=len(patient))
    frailty = 0.5 * rng.normal(size=patients)[patient]
    converts = 8 * np.exp(-0.9 * risk - frailty) * rng.weibull(1.5, len(patient))
    leaves = rng.exponential(mean_stay, patients).clip(max=8)[patient]
    end = np.minimum(converts, leaves)
    eye, visit = np.nonzero(np.arange(6) / 2 < end[:, None])
    days = np.ceil(365.25 * (end[eye] - visit / 2)).astype(int)
    first = risk[eye] + visit / 12 + rng.normal(0, 0.4, len(eye))
    second = first + rng.normal(0, 0.6, len(patient))[eye]
    everyone, hashes = np.ones(len(eye), bool), rng.random(patients)[patient[eye]]
    rows = patient[eye], eye, np.full(len(eye), "A"), hashes, everyone, (converts < leaves)[eye]
    return Scored(Visits(np.arange(len(eye)), *rows, days), first), second


class OpenGate(Gate):
    def admit(self, statistic, hashes, *_):
        self._admitted[statistic] = len(hashes)
        return np.ones(len(hashes), bool)


class QuickSites(PlainSum):
    """Sites that skip their own metrics and their gate's records, and work each answer out once."""

    def __init__(self, clinics):
        sites = (ScoredSite(first, OpenGate(), other_scores=second) for first, second in clinics)
        super().__init__({str(at): site for at, site in enumerate(sites)})
        self._totals = {}

    def ask(self, request, weights):
        if isinstance(request, Tabulate):
            request = request.changed(comparison="both models")
        if (key := (repr(request), *weights)) not in self._totals:
            self._totals[key] = super().ask(request, weights)
        return self._totals[key]


def figures(rng, patients, calibration):
    """Each figure's value and interval, in a study of two sites whose patients stay unequally."""
    sites = QuickSites([clinic(rng, patients // 2, mean_stay) for mean_stay in (4, 8)])
    models = model_with(calibration), model_with(calibration, other=np.zeros(1))
    scoring = Scoring(sites, {}, {"round": 0, "metadata": models[0].metadata, "part": "all"})
    pooled, _ = scoring.metrics(scoring.layout()[0])
    paired = paired_differences(sites, models, Split(), "all")
    found = {"cindex": (pooled.cindex, pooled.intervals.cindex)}
    differences = {"cindex": paired.cindex}
    for m in HORIZONS:
        for name in (*BY_HORIZON, *FITTED):
            found[f"{name}.{m}"] = getattr(pooled, name)[m], getattr(pooled.intervals, name)[m]
        differences |= {f"{name}.{m}": getattr(paired, name)[m] for name in COMPARED}
    return found | {f"Δ {name}": (d.difference, d.interval) for name, d in differences.items() if d}


def coverage(studies, patients, population=100_000, draws=50):
    """For each figure, whether each study's interval held the figure of a very large study.

    Fewer replicates than the product's save time, and can only lower the coverage.
    """
    rng = np.random.default_rng(0)
    calibration = calibrate(clinic(rng, 300)[0].table(TRAINING_BINS))
    with replicates(2):
        truth, held = figures(rng, population, calibration), defaultdict(list)
    with replicates(draws):
        for _ in range(studies):
            for name, (_, interval) in figures(rng, patients, calibration).items():
                if interval:
                    held[name].append(interval[0] <= truth[name][0] <= interval[1])
    return held


if __name__ == "__main__":
    for name, held in coverage(*map(int, sys.argv[1:])).items():
        print(f"{name:28} {np.mean(held):.1%} of {len(held)}")
