"""Synthetic hospitals whose image score is the true stage plus noise, so no scan is drawn.

The sheets, the gate, the handlers and the coordinator's steps after training are the real ones.
"""

import datetime
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

from ocufed.forecast.model import Model
from ocufed.settings import load_settings
from ocufed_client.cohort import Cohort, Eye
from ocufed_client.forecast.client import ForecastClient
from ocufed_client.forecast.scores import Scorer
from ocufed_client.privacy.budget import Budget
from ocufed_client.privacy.gate import Gate
from ocufed_client.privacy.settings import Privacy
from ocufed_client.reading.scan import Scan
from ocufed_client.reading.sheets.outcomes import read_outcomes
from ocufed_client.site import SiteSettings
from ocufed_client.task import SiteData
from ocufed_server.forecast.evaluation import evaluate
from ocufed_server.forecast.finishing import finished
from ocufed_server.forecast.progress import Progress, Weights
from ocufed_sim.experiments.runs import changed
from ocufed_sim.synthetic.course import day
from tests.scored_sites import ARCHITECTURE, PlainSum

NOISE = 0.06  # of the stage, as the image shows it
WEIGHTS = Weights(*np.zeros((4, 1), np.float16))


def score_without_images(monkeypatch):
    """A site's store is then its scores, by key."""
    monkeypatch.setattr(
        Scorer, "scores", lambda self, _, __, keys, *more, **named: self.store[keys]
    )


def image_scores(stage, rng, converted=False):
    return 12 * (stage - 1 + rng.normal(0, NOISE, np.shape(stage))) - 3 + 8 * converted


def true_site(folder, plan, epsilon=None):
    (folder := folder / plan.name).mkdir(exist_ok=True)
    rng, scores, scans = plan.rng(0, stream=9), [], {}
    outcomes = ["patient_id,eye,conversion_date,last_visit_date,competing_date"]
    patients = ["patient_id,age,sex,smoking"]

    def date(time):
        return "" if time is None else datetime.date(2014, 1, 1) + datetime.timedelta(day(time))

    for index, courses in enumerate(plan.courses()):
        name = plan.patient_id(index)
        patients.append(",".join([name, *plan.patient(index).cells]))
        for side, course in courses.items():
            ends = course.conversion_visit, course.dry_visits[-1], course.competing_event
            outcomes.append(",".join([name, side, *(str(date(end)) for end in ends)]))
            for time in course.visits:
                scan = Scan(len(scores), Path(), name, side, date(time), plan.scanner)
                scans.setdefault((name, side), []).append(scan)
                scores.append(image_scores(course.stage(time), rng, time >= course.atrophy_begins))
    (folder / "outcomes.csv").write_text("\n".join(outcomes))
    (folder / "patients.csv").write_text("\n".join(patients))
    days = {eye: {scan.date for scan in own} for eye, own in scans.items()}
    by_patient = {name: own for (name, _), own in days.items()}
    sheet = read_outcomes(folder / "outcomes.csv", SiteSettings(), days, by_patient)
    eyes = tuple(Eye(*eye, tuple(own), sheet.outcomes[eye]) for eye, own in sorted(scans.items()))
    readable = tuple(scan for eye in eyes for scan in eye.scans)
    cohort = Cohort(eyes, np.array(scores), (), readable, sheet=sheet)
    gate = Gate(budget=epsilon and Budget(Privacy(epsilon=epsilon), folder, "forecast", 1))
    site = SiteData(plan.name, torch.device("cpu"), cohort, plan.labelled, folder=folder)
    return ForecastClient(site, gate)


class TrueStudy:
    def __init__(self, folder, plans, epsilon=None, **forecast):
        self.sites = {plan.name: true_site(folder, plan, epsilon) for plan in plans}
        self.federation = PlainSum(self.sites)
        self.progress = Progress(
            settings=load_settings("quick"),
            architecture=ARCHITECTURE.changed(private=bool(epsilon)),
            labelled=True,
            adapting=False,
        )
        self.finish(**forecast)

    def finish(self, **forecast):
        settings = changed(self.progress.settings, forecast=forecast)
        self.progress = finished(self.federation, self.progress.changed(settings=settings), WEIGHTS)
        self.metadata = self.progress.metadata
        return self.metadata

    def evaluate(self, sites=None, part="test"):
        network = SimpleNamespace(attachments=lambda: WEIGHTS.attach(WEIGHTS.best))
        federation = PlainSum(sites) if sites else self.federation
        return evaluate(federation, Model(network, self.metadata), part=part)


def plans_like(plan, names=("north", "south")):
    return [replace(plan, name=name) for name in names]
