import tracemalloc

import numpy as np
import pytest

from ocufed.errors import UserError
from ocufed_sim.grid import run_apps
from tests.toy_study import Shift, ToyRelease, ToyResponder


def one_round(federation):
    return federation.ask(Shift(round=1, steps=2), {"branch": np.ones(2, np.float32)})


class Raising:
    def __init__(self, error):
        self.error = error

    def answer(self, request, attachments):
        raise self.error


def test_sites_answer_by_name_and_the_job_gets_their_total(tmp_path):
    order = []

    class Noting(ToyResponder):
        def answer(self, request, attachments):
            order.append(self.number)
            return super().answer(request, attachments)

    total = run_apps({"b": Noting(2), "c": Noting(3), "a": Noting(1)}, one_round, tmp_path, [Shift])
    assert order == [1, 2, 3]
    assert total.sums.weights == pytest.approx([15, 15], abs=1e-3) and total.sums.patients == 3
    assert total.releases["c"] == ToyRelease(number=3)


@pytest.mark.parametrize(
    ("bad", "raised", "told"),
    [
        (Raising(UserError("No GPU.")), UserError, "c: No GPU."),
        (Raising(ZeroDivisionError()), ZeroDivisionError, "at the site c"),
        (ToyResponder(1e30), UserError, "c: the reply's weights has an impossible value"),
    ],
)
def test_one_failing_site_stops_the_run_by_name(tmp_path, bad, raised, told):
    with pytest.raises(raised, match=told):
        run_apps(
            {"a": ToyResponder(1), "b": ToyResponder(2), "c": bad}, one_round, tmp_path, [Shift]
        )


def test_a_second_run_in_one_folder_is_refused(tmp_path):
    def run(job):
        return run_apps({"a": ToyResponder(1)}, job, tmp_path, [Shift])

    with pytest.raises(UserError, match="Another run is using"):
        run(lambda _: run(one_round))
    assert run(one_round).sites == ("a",)


def test_memory_does_not_grow_with_the_number_of_sites(tmp_path):
    def three_rounds(federation):
        for number in range(3):
            federation.ask(Shift(round=number), {"branch": np.full(10**6, number, np.float32)})

    def peak(sites):
        responders = {f"site {number}": ToyResponder(number) for number in range(sites)}
        tracemalloc.start()
        run_apps(responders, three_rounds, tmp_path, [Shift])
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(30) < 1.2 * peak(3)
