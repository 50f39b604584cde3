"""ocufed's rounds without training, with the secure sum and the audit log, as always.

python -m benchmarks.ours simulation|coordinator|site FOLDER
"""

import sys
from pathlib import Path

import numpy as np

from benchmarks.idle_round import ROUNDS, SITES, TINY, first_weights, network, stamp
from ocufed.forecast.config import LossWeights
from ocufed.forecast.requests import Train, Update
from ocufed.messages import Attachments, Federation, Release, Reply
from ocufed.model.network import change_since, unflatten
from ocufed.settings import FederationSettings
from ocufed.splits import Split
from ocufed_client.app import MessageHandler
from ocufed_client.connection.serving import serve
from ocufed_client.site import open_site
from ocufed_server.forecast.progress import to_float16
from ocufed_server.hosting.jobs import host
from ocufed_server.hosting.study_folder import open_study
from ocufed_sim.grid import run_apps


class IdleSite:
    def answer(self, request: Train, weights: Attachments) -> Reply[Update, Release]:
        unflatten(weights["branch"], network().branch())
        change = change_since(weights["branch"], network().branch())
        return Reply(Update(change, np.array(0.0), np.array(1.0), np.array(1)))


def rounds(federation: Federation) -> None:
    weights = first_weights()
    drift = np.random.default_rng(0).standard_normal(len(weights), np.float32) / 100
    for round in range(1, ROUNDS + 1):
        weights += drift  # or the sites would have them already, or get a small difference
        request = Train(
            round=round,
            architecture=TINY,
            split=Split(),
            seed=0,
            learning_rates=(0,),
            pairs=2,
            losses=LossWeights(),
            unlabelled_weight=0,
        )
        update = federation.ask(request, {"branch": to_float16(weights)}).sums
        weights += update.change / np.float32(update.weight)
        stamp()


def main(role: str, folder: Path) -> None:
    if role == "simulation":
        run_apps({str(site): IdleSite() for site in range(SITES)}, rounds, folder)
    elif role == "coordinator":
        host(open_study(folder), FederationSettings(quorum=SITES), rounds)
    else:
        serve(open_site(folder), lambda site: MessageHandler(IdleSite(), [Train], site.state))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
