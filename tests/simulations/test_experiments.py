import math
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from lifelines import CoxPHFitter
from lifelines.utils import concordance_index

from ocufed.errors import UserError
from ocufed.forecast.model import load_model
from ocufed.splits import patient_hash
from ocufed_client.forecast.scores import Scored
from ocufed_server.results.metrics import Metrics
from ocufed_sim import lab, notebook
from ocufed_sim.experiments import baselines
from ocufed_sim.experiments.age_and_sex import run_age_and_sex
from ocufed_sim.experiments.comparison import paired_difference
from ocufed_sim.experiments.cox import cox_coefficients, harrells_cindex
from ocufed_sim.experiments.paper import run_paper
from ocufed_sim.experiments.runs import Hospital, changed, pooled, trained
from ocufed_sim.experiments.survival import run_survival
from tests.cohorts import untrained_settings
from tests.visits import ageing_eyes

# Converts in the second window; censored in the third; converts after the last.
DAYS, EVENT = torch.tensor([200, 400, 2000]), torch.tensor([True, False, True])


def test_censored_cross_entropy():
    loss = baselines.censored_cross_entropy(torch.zeros(3, 7), DAYS, EVENT)
    assert loss.item() == pytest.approx(-math.log(1 / 7 * 5 / 7 * 1 / 7) / 3)


def test_logistic_hazard():
    loss = baselines.logistic_hazard(torch.full((3, 6), math.log(1 / 3)), DAYS, EVENT)
    assert loss.item() == pytest.approx(-math.log(0.75 * 0.25 * 0.75**2 * 0.75**6) / 3)


def test_deepsurvs_loss_is_lifelines_partial_likelihood():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"x": rng.normal(size=30), "T": rng.permutation(30), "E": rng.random(30) < 0.5}
    )
    cox = CoxPHFitter().fit(rows, "T", "E")
    logits, days, event = (
        torch.tensor(c.values) for c in (rows.x * cox.params_.x, rows["T"], rows.E)
    )
    loss = baselines.cox_partial_likelihood(logits[:, None], days, event)
    assert loss.item() == pytest.approx(-cox.log_likelihood_ / rows.E.sum())


@pytest.mark.parametrize("ridge", [0, 0.01, 1])
def test_the_cox_model_and_its_cindex_are_lifelines(ridge):
    rng = np.random.default_rng(0)
    covariates = rng.integers(0, 5, (200, 2)) * [1, 30]  # so that scores are tied, as days are
    days = np.ceil(rng.exponential(20 * np.exp(covariates @ [-0.5, 0.01])))
    event = rng.random(200) < 0.7
    rows = pd.DataFrame(covariates, columns=["a", "b"]).assign(T=days, E=event)
    expected = CoxPHFitter(penalizer=ridge).fit(rows, "T", "E").params_

    ours = cox_coefficients(np.column_stack([covariates, np.ones(200)]), days, event, ridge)
    assert ours == pytest.approx([*expected, 0], rel=1e-3)
    scores = covariates @ ours[:2]
    assert harrells_cindex(scores, days, event) == pytest.approx(
        concordance_index(days, -scores, event)
    )


def test_a_paired_difference_is_nothing_for_one_model_and_clear_for_a_worse_one():
    rng = np.random.default_rng(0)
    visits, scores = ageing_eyes(rng, 100, farthest=10)
    good, worse = Scored(visits, scores), Scored(visits, scores + rng.normal(0, 5, len(scores)))
    assert paired_difference([good], [good]) == "+0.000 (+0.000 to +0.000)"
    assert "-" not in paired_difference([good], [worse])


def tables(folder, name="tables.md"):
    rows = [line.split(" | ") for line in (folder / name).read_text().splitlines()]
    return {row[0].removeprefix("| "): row[1:] for row in rows if len(row) > 1}


def cindex_of_test_patients(model, folders, split):
    """From the forecasts and the sheets alone, by lifelines. Pooled scans belong to no site."""
    patients = (patient for folder in folders for patient in folder.glob("scans/*"))
    tested = [each for each in patients if split.holds("test", patient_hash(each.name))]
    outcomes = pd.concat(pd.read_csv(folder / "outcomes.csv") for folder in folders)
    rows = pd.DataFrame(model.forecast(tested)).merge(outcomes)
    end = pd.to_datetime(rows.conversion_date.fillna(rows.last_visit_date))
    rows["days"] = (end - pd.to_datetime(rows.date)).dt.days
    rows = rows[(rows.status != "ungradable") & (rows.days > 0)]
    return concordance_index(rows.days, -rows.score, rows.conversion_date.notna())


def test_the_papers_tables_are_written_for_any_sites(sparse_sites, with_sparse_stores, tmp_path):
    folders = list(sparse_sites.values())
    tiny = {"rows": 32, "columns": 32, "rounds": 1, "steps": 1, "pairs": 2}
    settings = changed(untrained_settings(tmp_path), forecast=tiny)
    run_paper(folders, settings, 2, with_sparse_stores(tmp_path / "out"))

    found, alone = tables(tmp_path / "out"), "vienna alone"
    for method in ("L_cls", "DeepSurv", "label-free, 100% of the data", alone, "federated"):
        assert 0 < float(found[method][6].split()[0]) < 1

    a, b = (Hospital.open(f, tmp_path / "out" / "state" / f.name) for f in folders[:2])
    for row, hospitals in (alone, [a]), ("federated", [a, b]):
        by_fold = []
        for fold in range(2):
            study = changed(settings, split={"test": 0.5, "fold": fold})
            # The table's figures include the scans that the norms would call unfamiliar.
            model = load_model(trained(hospitals, study, tmp_path / "out/models"))
            (file := tmp_path / "model.safetensors").write_bytes(
                replace(model, norms=None).to_bytes()
            )
            model = notebook.load_model(file)
            by_fold.append(cindex_of_test_patients(model, folders[:2], study.split))
        assert float(found[row][6].split()[0]) == pytest.approx(np.mean(by_fold), abs=0.003)

    both = pooled([a, b]).cohort
    last, own = both.eyes[-1].scans[-1], b.cohort.eyes[-1].scans[-1]
    assert np.array_equal(both.store.pixels(last.key), b.cohort.store.pixels(own.key))


def test_a_model_is_set_beside_a_cox_model_on_age_and_sex(
    sites, finished_study, with_stores, tmp_path
):
    site, model = tmp_path / "vienna", finished_study / "model.safetensors"
    site.mkdir()
    shutil.copy(sites["vienna"] / "outcomes.csv", site)
    (site / "site.yaml").write_text(f"scans: {sites['vienna'] / 'scans'}")
    with_stores(tmp_path)
    with pytest.raises(UserError, match=r"patients\.csv needs"):
        run_age_and_sex([site], model, tmp_path)

    converts = pd.read_csv(site / "outcomes.csv").groupby("patient_id").conversion_date.count()
    pd.DataFrame({"age": 60 + 10 * converts, "sex": "F"}).to_csv(site / "patients.csv")
    run_age_and_sex([site], model, tmp_path)
    found = tables(tmp_path, "cox.md")
    own = Metrics.read(finished_study / "metrics.json").forecast.sites["vienna"].cindex
    assert float(found["the model"][0].split()[0]) == pytest.approx(own, abs=0.005)
    cindex, in_order, _ = found["Cox, on sex and the age at the first scan"]
    assert float(cindex.split()[0]) > 0.6 and in_order.startswith("0.500")


def test_the_survival_check_finds_a_planted_signal(tmp_path):
    rng = np.random.default_rng(0)
    visits, scores = ageing_eyes(rng, 120, farthest=8, jump=0)
    visits, scores = visits[visits.days > 0], scores[visits.days > 0]
    outcome = {
        "id": visits.eye,
        "futime": 5000,
        "day": 5000 - visits.days,
        "status": 2 * visits.event,
    }
    others = {
        name: rng.uniform(1, 2, len(visits)) for name in ("chol", "alk.phos", "ast", "protime")
    }
    age = 50 - outcome["day"] / 365.25 + rng.normal(size=len(visits))
    pbc = pd.DataFrame(outcome | others | {"sex": "f", "age": age, "bili": np.exp(scores)})
    pbc.to_csv(tmp_path / "pbcseq.csv", index=False)
    brca = {"pid": visits.key, "region": visits.eye % 6, "fold": 0, "x": scores}
    pd.DataFrame(brca | {"E": visits.event * 1, "T": visits.days}).to_csv(
        tmp_path / "tcga_brca.csv"
    )

    run_survival(tmp_path, tmp_path)
    found = tables(tmp_path)
    assert float(found["pbcseq.csv, 3 sites"][1]) > 0.85
    assert abs(float(found["pbcseq.csv"][0])) < 0.002


def test_the_lab_refuses_covariates_since_it_scores_images_alone(tmp_path):
    (config := tmp_path / "study.yaml").write_text("forecast: {covariates: [age]}")
    with pytest.raises(UserError, match="score images alone"):
        lab.adaptation(tmp_path, config=config)
