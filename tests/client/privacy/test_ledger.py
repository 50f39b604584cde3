import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prv_accountant import GaussianMechanism, PRVAccountant
from scipy.stats import kstest

from ocufed.errors import UserError
from ocufed.splits import Split
from ocufed_client.privacy import audit
from ocufed_client.privacy.budget import Budget
from ocufed_client.privacy.gaussian import Mechanism
from ocufed_client.privacy.ledger import COPY_FILE, LEDGER_FILE, Ledger, precision_of
from ocufed_client.privacy.settings import Privacy

EIGHT, SPLIT = Privacy(epsilon=8), Split()
PARTS = ("training", "validation", "development", "test", "all")


@pytest.mark.parametrize("epsilon", [1, 8])
def test_epsilon_is_that_of_an_independent_accountant(tmp_path, epsilon):
    budget, releases = Budget(Privacy(epsilon=epsilon), tmp_path, "forecast", 1), []
    for share in (0.3, 0.5, 1):
        releases.append(GaussianMechanism(budget.spend("x", SPLIT, "all", share).deviation(1, 1)))
        once = [1] * len(releases)
        oracle = PRVAccountant(releases, 1e-3, 1e-9, max_self_compositions=once)
        *_, at_most = oracle.compute_epsilon(1e-5, once)
        _, estimate, _ = oracle.compute_epsilon(0.9e-5, once)
        ours = Ledger.read(tmp_path).epsilon(1e-5)
        assert at_most <= ours == pytest.approx(estimate, abs=0.005)
    assert epsilon - 0.001 < ours <= epsilon
    assert budget.spend("x", SPLIT, "test", 1) is None


splits = st.builds(
    Split,
    test=st.sampled_from([0, 0.1, 0.2, 0.5]),
    validation=st.sampled_from([0.1, 0.4]),
    fold=st.integers(0, 4),
    training_used=st.sampled_from([0.25, 1]),
)


@given(st.lists(st.tuples(splits, st.sampled_from(PARTS), st.floats(0.1, 1)), max_size=6))
def test_no_choice_of_splits_hides_what_a_patient_has_spent(charges):
    ledger, hashes = Ledger(), (np.arange(4000) + 0.5) / 4000
    by_patient = np.zeros(len(hashes))
    for split, part, precision in charges:
        ledger = ledger.charged(
            task="forecast", purpose="x", split=split, part=part, precision=precision
        )
        by_patient += precision * split.holds(part, hashes)
    assert (
        by_patient.max() - 1e-9
        <= ledger.spent("forecast")
        <= sum(each[2] for each in charges) + 1e-9
    )


def test_parts_spend_side_by_side_and_tasks_add_up(tmp_path):
    forecast, screening = (Budget(EIGHT, tmp_path, task, 2) for task in ("forecast", "screening"))
    for part in ("training", "validation", "test"):
        assert forecast.spend("x", SPLIT, part, 1)
    assert Ledger.read(tmp_path).spent("forecast") == pytest.approx(precision_of(EIGHT) / 2)
    assert forecast.spend("x", Split(fold=1), "test", 1) is None
    assert screening.spend("x", SPLIT, "test", 1)
    assert Budget(EIGHT, tmp_path, "screening", tasks=1).spend("x", SPLIT, "test", 1) is None
    assert Ledger.read(tmp_path).epsilon(1e-5) == pytest.approx(8, abs=1e-3)


SPENDER = """
import pathlib, sys
from ocufed.splits import Split
from ocufed_client.privacy.budget import Budget
from ocufed_client.privacy.settings import Privacy
budget = Budget(Privacy(epsilon=8), pathlib.Path(sys.argv[1]), "forecast", 1)
while mechanism := budget.spend("x", Split(), "all", 0.02):
    print(mechanism.deviation(1, 1) ** -2, flush=True)
"""


def test_a_killed_client_has_been_charged_for_all_that_it_released(tmp_path):
    command = [sys.executable, "-c", SPENDER, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as spender:
        released = [spender.stdout.readline() for _ in range(3)]
        os.kill(spender.pid, signal.SIGKILL)
        released += spender.stdout.readlines()
    spent = Ledger.read(tmp_path).spent("forecast")
    assert spent >= sum(map(float, released)) - 1e-12 > 0
    left = Budget(EIGHT, tmp_path, "forecast", 1).spend("x", SPLIT, "all", 1).deviation(1, 1) ** -2
    assert spent + left == pytest.approx(precision_of(EIGHT))


def test_a_damaged_ledger_is_never_started_afresh(tmp_path):
    (tmp_path / LEDGER_FILE).write_text("{")
    with pytest.raises(UserError, match="Restore it"):
        Budget(EIGHT, tmp_path, "forecast", 1)


def test_the_noise_is_gaussian_of_the_charged_size_and_follows_no_seed():
    def noise():
        np.random.seed(0)
        return Mechanism(precision=4).sum(np.zeros((0, 5000)), bound=3, share=0.25)

    assert kstest(noise() / 3, "norm").pvalue > 1e-7
    assert not np.array_equal(noise(), noise())


def test_a_mechanism_gives_no_more_than_was_charged_and_clips_whatever_it_is_given():
    mechanism = Mechanism(precision=1e20)
    rows = np.array([[30, 40], [0.3, 0], [np.nan, np.inf]])
    assert mechanism.sum(rows, bound=1, share=0.7) == pytest.approx([0.9, 0.8])
    with pytest.raises(RuntimeError):
        mechanism.sum(rows, bound=1, share=0.7)


def spend_at(state):
    budget = Budget(EIGHT, state, "forecast", 1)
    budget.spend("x", SPLIT, "all", 0.5)
    budget.remember(("x",), {"total": np.ones(1)})


def test_a_site_that_lost_its_state_folder_refuses_until_the_copy_is_put_back(tmp_path):
    spend_at(state := tmp_path / "state")
    spent = Ledger.read(state)
    shutil.rmtree(state)
    with pytest.raises(UserError, match=f"To recover, copy .*{COPY_FILE}"):
        Budget(EIGHT, state, "forecast", 1)
    state.mkdir()
    shutil.copy(tmp_path / COPY_FILE, state / LEDGER_FILE)
    assert Ledger.read(state) == spent


def test_a_ledger_from_an_old_backup_is_refused(tmp_path):
    spend_at(state := tmp_path / "state")
    backup = (state / LEDGER_FILE).read_bytes()
    spend_at(state)
    (state / LEDGER_FILE).write_bytes(backup)
    with pytest.raises(UserError, match="lacks charges"):
        Budget(EIGHT, state, "forecast", 1)


@pytest.mark.parametrize("trace", ["releases", "audit log"])
def test_without_a_copy_any_trace_of_spending_stops_a_new_ledger(tmp_path, trace):
    running = Budget(EIGHT, tmp_path, "forecast", 1)
    spend_at(tmp_path)
    (tmp_path / LEDGER_FILE).unlink()
    if trace == "audit log":
        shutil.rmtree(tmp_path / "released")
        fields = dict.fromkeys(("inquiry", "kind", "request", "outcome", "release"), "")
        audit.record(tmp_path, "{}", {}, protection="differential privacy", **fields)
    with pytest.raises(UserError, match="Restore it from a backup"):
        running.spend("x", SPLIT, "all", 1)
    assert not (tmp_path / LEDGER_FILE).exists()
