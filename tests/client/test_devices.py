import threading
from functools import partial

import pytest
import torch

from ocufed.errors import UserError
from ocufed_client.devices import compiled, fetched_ahead, within_memory


def fitting(most):
    def work(batch):
        if batch > most:
            raise torch.OutOfMemoryError
        return batch

    return work


def test_a_batch_is_halved_until_it_fits():
    assert [within_memory(16, fitting(most), most) for most in (16, 5, 1)] == [16, 4, 1]
    with pytest.raises(UserError, match="no memory"):
        within_memory(16, fitting(0))


def test_a_size_that_ran_out_of_memory_is_not_tried_again_on_that_network():
    tried = []

    def work(batch):
        tried.append(batch)
        return fitting(5)(batch)

    for network in "large", "large", "another":
        within_memory(16, work, network)
    assert tried == [16, 8, 4, 4, 16, 8, 4]


def test_batches_are_fetched_in_order_by_another_thread():
    def fetch(item):
        return item, threading.get_ident()

    items, threads = zip(*fetched_ahead(fetch, range(5), torch.device("cpu")), strict=True)
    assert items == (0, 1, 2, 3, 4) and threading.get_ident() not in threads


def test_a_network_that_cannot_be_compiled_runs_as_it_is(monkeypatch, capsys):
    def without_a_compiler(graph, inputs):
        raise FileNotFoundError("g++")

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=without_a_compiler))
    network, images = torch.nn.Linear(2, 1), torch.ones(3, 2)
    forward = compiled(network)
    assert all(torch.equal(forward(images), network(images)) for _ in range(2))
    assert capsys.readouterr().err.count("without 'compile'") == 1
