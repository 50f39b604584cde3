import pytest
import torch

from ocufed_client.threads import side_by_side


@pytest.fixture(autouse=True)
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    assert torch.get_num_threads() == 3
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("count", "device", "threads"), [(20, "cpu", 1), (2, "cpu", 3), (0, "cpu", 3), (20, "cuda", 3)]
)
def test_batches_keep_their_order_and_take_a_thread_each_if_they_go_round(count, device, threads):
    found = side_by_side(
        lambda at: (at, torch.get_num_threads()), range(count), torch.device(device)
    )
    assert [*found] == [(at, threads) for at in range(count)]


def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(side_by_side(lambda at: 1 / (at - 7), range(20), torch.device("cpu")))
