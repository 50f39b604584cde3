import pytest

from tests.client.exports import outcomes, save


@pytest.fixture
def read(tmp_path):
    """Save a dataset, and give what is prepared from it or else the reason."""

    def read(dataset):
        (outcome,) = outcomes(save(dataset, tmp_path / "scan"))
        return outcome

    return read
