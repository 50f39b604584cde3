"""A site that requires approval is in charge of a simulation too."""

import pytest
from typer.testing import CliRunner

from ocufed_client.cli import cli
from ocufed_sim import notebook
from tests.client.small_site import add_scans


def test_a_simulation_needs_approval_and_again_when_its_settings_change(tmp_path):
    site, out = tmp_path / "leeds", tmp_path / "out"
    add_scans(site, "a", "R", 2020)
    (site / "site.yaml").write_text("policy: {approval: required}")

    def ends_with(told, seed):
        with pytest.raises(notebook.UserError, match=told):
            notebook.simulate(site, out=out, seed=seed, experiment="pilot")

    ends_with("leeds: The experiment pilot waits for this site's approval", seed=1)
    options = ["--site", str(site), "--state", str(out / "state/leeds")]
    assert "seed: 1" in CliRunner().invoke(cli, ["approve", *options, "pilot"]).stdout
    ends_with("too few patients", seed=1)
    ends_with("waits for this site's approval", seed=2)
    assert [(each.name, each.state) for each in notebook.experiments(out)] == [("pilot", "stopped")]
