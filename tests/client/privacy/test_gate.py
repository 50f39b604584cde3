"""What the gate makes of contributions that a task declares."""

from dataclasses import dataclass

import numpy as np
import pytest

from ocufed.messages import Array, Release, Reply, Request, Sums
from ocufed.splits import Split, patient_hash
from ocufed_client.privacy import gaussian
from ocufed_client.privacy.budget import Budget
from ocufed_client.privacy.gate import Contributions, Gate
from ocufed_client.privacy.ledger import Ledger, precision_of
from ocufed_client.privacy.settings import Policy, Privacy

SPLIT, EIGHT = Split(), Privacy(epsilon=8)
IDS = [f"patient {number}" for number in range(40)]
HASHES = np.array([patient_hash(each) for each in IDS])
TRAINING = [each for each in IDS if SPLIT.holds("training", patient_hash(each))]


@dataclass(frozen=True)
class Heights(Sums):
    total: Array


class SumHeights(Request[Heights, Release]):
    def zeros(self, attachments):
        return Heights(np.zeros(2))


def total_at(gate, ids=IDS, weights=0.0, round=1):
    """Each patient has two records, whose mean has the length 5."""
    values = np.repeat([[2.0, 3], [4, 5]], len(ids), axis=0)
    given = Contributions(2 * ids, {"total": values}, {"total": 1}, SPLIT, "training", share=0.5)
    handlers = {SumHeights: lambda *_: given}
    reply = gate.answer(SumHeights(round=round), {"w": np.array([weights])}, {}, handlers)
    return reply.sums.total


def test_a_site_without_a_budget_adds_up_its_patients_means_exactly():
    assert total_at(Gate()) == pytest.approx(len(TRAINING) * np.array([3, 4]))


@pytest.mark.parametrize(
    "policy", [{"min_patients": 41}, {"min_reply_patients": len(TRAINING) + 1}]
)
def test_the_policys_least_numbers_hold_for_any_task(policy):
    assert not total_at(Gate(Policy(**policy))).any()


@pytest.mark.parametrize("ids", [IDS, []])
def test_a_private_site_clips_each_patient_and_adds_the_noise_that_it_was_charged_for(
    tmp_path, monkeypatch, ids
):
    monkeypatch.setattr(gaussian, "standard_noise", np.ones)
    total = total_at(Gate(budget=Budget(EIGHT, tmp_path, "heights", 1)), ids)
    (charge,) = Ledger.read(tmp_path).charges
    assert (charge.task, charge.part) == ("heights", "training")
    assert charge.precision == pytest.approx(precision_of(EIGHT) / 2)
    clipped = len(set(ids) & set(TRAINING)) * np.array([0.6, 0.8])
    assert total == pytest.approx(clipped + charge.precision**-0.5, abs=1e-4)


def test_the_same_question_is_paid_for_once_and_a_spent_budget_gives_zeros(tmp_path):
    gate = Gate(budget=Budget(EIGHT, tmp_path, "heights", 1))
    assert np.array_equal(total_at(gate), total_at(gate, round=2))
    assert len(Ledger.read(tmp_path).charges) == 1
    answered = [total_at(gate, weights=float(each)).any() for each in range(1, 9)]
    assert answered == 5 * [True] + 3 * [False]


def test_a_private_site_never_runs_an_exact_handler(tmp_path):
    def total(gate):
        def exact(*_):
            gate.admit("heights", HASHES, IDS, SPLIT, "training")
            return Heights(np.ones(2))

        return gate.answer(SumHeights(round=1), {}, {SumHeights: exact}, {}).sums.total.sum()

    assert [total(Gate()), total(Gate(budget=Budget(EIGHT, tmp_path, "heights", 1)))] == [2, 0]


@pytest.mark.parametrize("patients", [None, 9])
def test_an_exact_answer_without_admitted_patients_is_withheld(patients):
    def exact(*_):
        if patients:
            gate.admit("heights", HASHES[:patients], IDS, SPLIT, "all")
        return Reply(Heights(np.ones(2)), Release())

    gate = Gate()
    reply = gate.answer(SumHeights(round=1), {}, {SumHeights: exact}, {})
    assert not reply.sums.total.any() and reply.release is reply.protection is None


def test_a_private_site_withholds_sums_that_went_round_its_budget(tmp_path):
    gate = Gate(budget=Budget(EIGHT, tmp_path, "heights", 1))
    reply = gate.answer(SumHeights(round=1), {}, {}, {SumHeights: lambda *_: Heights(np.ones(2))})
    assert not reply.sums.total.any() and reply.protection is None


def reply_to(gate, ids, values, request=None):
    given = Contributions(ids, {"total": values}, {"total": 1}, SPLIT, "all", share=1)
    request = request or SumHeights(round=1)
    return gate.answer(request, {}, {}, {type(request): lambda *_: given})


def test_a_new_tasks_rare_cell_is_left_out_of_every_value():
    values = np.column_stack([np.ones(40), np.arange(40) == 7])
    reply = reply_to(Gate(), IDS, values)
    assert reply.sums.total.tolist() == [39, 0] and reply.patients == {"contributions: all": 39}


def test_a_new_tasks_totals_never_differ_by_one_patient():
    gate = Gate()
    counts = [reply_to(gate, IDS[:n], np.ones((n, 2))).sums.total[0] for n in (30, 31, 29, 40)]
    assert counts == [30, 30, 20, 40]


def test_a_new_tasks_outer_products_of_few_records_are_withheld():
    class SumProducts(Request[Heights, Release]):
        def zeros(self, attachments):
            return Heights(np.zeros((15, 15)))

    x = np.random.default_rng(0).normal(size=(40, 15))
    products, request = x[:, :, None] * x[:, None, :], SumProducts(round=1)
    assert not reply_to(Gate(), IDS[:12], products[:12], request).sums.total.any()
    assert reply_to(Gate(), IDS, products, request).sums.total == pytest.approx(x.T @ x)


def test_a_mechanism_without_noise_keeps_the_minimums_too():
    def released(rows):
        def compute(mechanism):
            return {"total": mechanism.for_others().sum(rows, 1, 1)}

        def handler(*_):
            sums = gate.release((), "heights", SPLIT, "all", 1, compute)
            return sums and Heights(**sums)

        return gate.answer(SumHeights(round=1), {}, {}, {SumHeights: handler}).sums.total.tolist()

    gate, rows = Gate(), np.column_stack([np.ones(40), np.arange(40) < 2])
    gate.everyone = HASHES
    assert released(rows) == [40, 0] and released(rows[:9]) == [0, 0]
    gate.everyone = HASHES[1:]
    assert released(rows[1:]) == [0, 0]


def test_a_third_task_counts_towards_epsilon_even_after_it_is_removed(tmp_path):
    for task in ("forecast", "screening", "heights"):
        assert Budget(EIGHT, tmp_path, task, tasks=3).spend("x", SPLIT, "all", 1)
    assert Ledger.read(tmp_path).epsilon(1e-5) == pytest.approx(8, abs=1e-3)
    assert Budget(EIGHT, tmp_path, "forecast", tasks=2).spend("x", SPLIT, "all", 1) is None
