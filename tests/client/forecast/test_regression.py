from dataclasses import replace

import numpy as np
import pytest
import torch
from lifelines import KaplanMeierFitter
from statsmodels.duration.hazard_regression import PHReg

from ocufed_client.forecast.regression import describe, fine_gray, without_rare_columns
from tests.visits import visits_of


def clinic(seed, count=60):
    rng = np.random.default_rng(seed)
    days, kinds = rng.integers(1, 40, count), rng.integers(3, size=count)
    visits = visits_of(*(([0], end, kind == 1) for end, kind in zip(days, kinds, strict=True)))
    return visits, kinds, rng.normal(size=(count, 3)), rng.normal(size=3)


@pytest.mark.parametrize("seed", range(3))
def test_without_competing_events_it_is_statsmodels_stratified_cox_model(seed):
    visits, _, rows, beta = clinic(seed)
    visits = replace(visits, scanner=np.where(visits.eye % 3, "A", "B"))
    theirs = PHReg(visits.days, rows, visits.event, strata=visits.scanner, ties="breslow")
    ours = fine_gray(visits, rows, beta)
    assert ours.gradient == pytest.approx(theirs.score(beta))
    assert ours.information == pytest.approx(-theirs.hessian(beta))


@pytest.mark.parametrize("seed", range(3))
def test_the_derivatives_are_those_of_fine_and_grays_likelihood(seed):
    visits, kinds, rows, beta = clinic(seed)
    days = 1 + np.random.default_rng(seed).permutation(len(kinds))
    visits = replace(visits, days=days, competing=kinds == 2)
    followed = KaplanMeierFitter().fit(days, kinds == 0).predict(days - 1).values
    at_risk = np.where(days >= days[:, None], 1, (kinds == 2) * followed[:, None] / followed)

    def likelihood(beta, counts):
        risk = torch.from_numpy(rows) @ beta
        total = torch.from_numpy(at_risk) @ (counts * risk.exp())
        return (counts * (risk - total.log()))[kinds == 1].sum()

    given = torch.from_numpy(beta), torch.ones(len(days), dtype=torch.float64)
    (hessian, by_patient), _ = torch.autograd.functional.hessian(likelihood, given)
    ours = fine_gray(visits, rows, beta)
    assert ours.gradient == pytest.approx(torch.func.grad(likelihood)(*given).numpy())
    assert ours.information == pytest.approx(-hessian.numpy())
    assert ours.squares == pytest.approx((by_patient**2).sum(dim=1).numpy())


def test_nothing_is_said_of_a_value_that_few_patients_have():
    def described(*values):
        return describe("x", dict(enumerate(values)), least=10)

    assert described(*["never"] * 12, *["Never"] * 3, *["rare"] * 9).levels == {"Never": 15}
    assert described(*["0"] * 30, *["1"] * 9) is None
    assert described(*["0"] * 30, *["1"] * 10).mean == 0.25
    visits, *_ = clinic(0)
    columns = np.column_stack([np.arange(60) < 9, np.arange(60) < 10]) - 0.2
    columns[-20:] = np.nan
    kept = without_rare_columns(columns, visits, least=10)
    assert not kept[:, 0].any() and kept[:, 1].tolist() == np.nan_to_num(columns[:, 1]).tolist()
