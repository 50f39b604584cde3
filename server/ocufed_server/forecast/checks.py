"""What the coordinator asks about the quality of the sites' data."""

from ocufed.forecast.norms import Norms
from ocufed.forecast.requests import DescribeRefusals, SumNorms
from ocufed.messages import Federation
from ocufed_server.forecast.progress import Progress, Weights


def with_refusals(federation: Federation, progress: Progress) -> Progress:
    request = DescribeRefusals(
        round=len(progress.rounds),
        split=progress.settings.split,
        modality=progress.architecture.modality,
    )
    found = federation.ask(request, {}).releases
    shown = {site: each for site, each in found.items() if each.by_outcome}
    return progress.changed(refusals=progress.refusals | shown)


def find_norms(federation: Federation, progress: Progress, weights: Weights) -> Norms | None:
    """Return the norms of the best round, or None if no site can give exact sums."""
    assert progress.metadata
    fields = progress.request_fields() | {"left_out": ()}  # norms need no outcomes
    request = SumNorms(curves=progress.metadata.calibration.curves, **fields)
    return Norms.of(federation.ask(request, weights.attach(weights.best)).sums)
