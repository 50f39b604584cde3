"""The bytes of a whole study of the `standard` preset, counted on its messages."""

from collections.abc import Iterator
from pathlib import Path

from flwr.app import Message

from benchmarks.idle_round import first_weights
from benchmarks.measuring import Row, compared
from ocufed.forecast.model import load_model
from ocufed.settings import load_settings
from ocufed_server.study import run_study
from ocufed_sim.experiments.runs import changed
from ocufed_sim.grid import InProcessGrid, run_on
from ocufed_sim.simulation import open_sites
from ocufed_sim.synthetic.cohort import ensure_site
from ocufed_sim.synthetic.course import Population
from ocufed_sim.synthetic.site import SitePlan

# One long step stands for a round's many, since smaller changes would compress better.
SHORT_ROUNDS = {"steps": 1, "learning_rate": 0.02, "pairs": 2, "rows": 32, "columns": 32}


class CountingGrid(InProcessGrid):
    carried = 0

    def _deliver(self, message: Message) -> Message:
        reply = super()._deliver(message)
        for content in (message.content, reply.content):
            self.carried += sum(record.count_bytes() for record in content.values())
        return reply


def traffic(folder: Path) -> Iterator[Row]:
    """Sizes depend on neither the patients nor the input's size, so both are small."""
    plans = [
        SitePlan(name, patients=20, labelled=name != "c", population=Population(first_stage=0.8))
        for name in "abc"
    ]
    sites = open_sites([ensure_site(folder, plan) for plan in plans], folder)
    grid = CountingGrid(sites, None, folder / "state")
    settings = changed(load_settings("standard"), forecast=SHORT_ROUNDS)
    run_on(grid, lambda federation: run_study(federation, settings, folder), folder)
    used = load_model(folder / "model.safetensors").network.attachments().values()
    for baseline, size in {
        "the whole encoder in fp32, each round": first_weights().nbytes,
        "only the stages that we use, likewise": sum(each.nbytes for each in used),
    }.items():
        ours, theirs = grid.carried / len(sites), 2 * size * settings.forecast.rounds
        work = "bytes a site, both ways, over a whole `standard` study"
        yield compared(work, ours / 1e6, baseline, theirs / 1e6, "MB")
