"""Finding the sites whose outcomes disagree with their scans, before those outcomes train.

The model that ranks the eyes is solved from the order of visits alone, so no sheet can harm it.
"""

import math
from collections.abc import Mapping

from ocufed.forecast.model import Network
from ocufed.forecast.requests import Agreement, RankOutcomes, SumMoments, TakeCensus
from ocufed.messages import Federation
from ocufed.model.network import flatten, unflatten
from ocufed.terminal import note
from ocufed_server.forecast.progress import Progress, Weights
from ocufed_server.forecast.rounds import RIDGE, set_head

CHANCE = 0.5
# A clean site may reach no more than this, for example if it has no scans after conversions.
MOST_EXPECTED = 0.8
SURE, CLEAR = 3, 2  # standard errors


def with_checked_outcomes(federation: Federation, progress: Progress, weights: Weights) -> Progress:
    """Ask the sites how well their outcomes are ranked, and set aside those that are not."""
    architecture, fields = progress.architecture, progress.request_fields() | {"left_out": ()}
    if architecture.private or not (
        progress.labelled and progress.settings.forecast.check_outcomes
    ):
        return progress
    census = TakeCensus(
        round=fields["round"], split=fields["split"], modality=architecture.modality
    )
    if len(federation.ask(census, {}).sites) < 2:
        return progress

    request = SumMoments(label_free=True, ranking=False, ridge=RIDGE, **fields)
    moments = federation.ask(request, weights.attach(weights.latest)).sums
    network = Network.blank(architecture)
    unflatten(weights.latest, network.branch())
    set_head(network.head, moments)
    ranking = RankOutcomes(**fields)
    found = federation.ask(ranking, weights.attach(flatten(network.branch()))).releases
    agreement = progress.agreement | dict(found)
    for site in (doubted := disagreeing(agreement)):
        note(warning(site, agreement[site]))
    return progress.changed(agreement=agreement, left_out=doubted)


def has_new_site(progress: Progress) -> bool:
    """Whether the latest round had a site that no earlier one had."""
    earlier = {site for each in progress.rounds[:-1] for site in each.sites + each.idle}
    return bool(earlier) and not earlier >= {*progress.rounds[-1].sites, *progress.rounds[-1].idle}


def disagreeing(agreement: Mapping[str, Agreement]) -> tuple[str, ...]:
    """Return the sites that do no better than chance, and clearly worse than the sites that do.

    A small site has a wide error, and so is not clearly worse. Where the model ranks no site's
    outcomes, it tells nothing about any.
    """
    sound = [each for each in agreement.values() if each.auroc - SURE * each.error > CHANCE]
    if not sound:
        return ()
    precision = sum(each.error**-2 for each in sound)
    expected = min(sum(each.auroc / each.error**2 for each in sound) / precision, MOST_EXPECTED)
    return tuple(
        site
        for site, own in sorted(agreement.items())
        if own.auroc - CLEAR * own.error <= CHANCE
        and expected - own.auroc > CLEAR * math.sqrt(own.error**2 + 1 / precision)
    )


def warning(site: str, own: Agreement) -> str:
    return (
        f"The outcomes at {site} disagree with its scans. A model that ranks the other sites' eyes "
        f"ranks its eyes no better than chance (AUROC {own.auroc:.2f}), so it is left out of "
        "training. Its outcomes still count in the test figures. The site should check its "
        "sheet for swapped eyes and for rows that have slipped."
    )
