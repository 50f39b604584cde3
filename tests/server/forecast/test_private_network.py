import pytest

from ocufed.forecast.drusen import DRUSEN_MEASURES
from ocufed_server.forecast.strategy import pretrained_network
from ocufed_sim.experiments.runs import changed
from tests.cohorts import untrained_settings


@pytest.mark.parametrize(
    ("forecast", "private", "measures"),
    [
        ({}, True, True),
        ({}, False, False),
        ({"drusen_measures": False}, True, False),
        ({"modality": "fundus"}, True, False),
    ],
)
def test_only_a_private_study_of_oct_measures_drusen(tmp_path, forecast, private, measures):
    network = pretrained_network(changed(untrained_settings(tmp_path), forecast=forecast), private)
    assert (network.architecture == DRUSEN_MEASURES) == measures
    assert network.architecture.private == private
    assert all(name.startswith("head.") for name in network.branch()) == private
