"""What the coordinator asks about the quality of the sites' data."""

from dataclasses import replace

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


def with_norms(federation: Federation, progress: Progress, weights: Weights) -> Weights:
    """Add the best round's norms, unless it has them already or no site can give exact sums."""
    if weights.norms is not None:
        return weights
    assert progress.metadata
    fields = progress.request_fields() | {"left_out": ()}  # norms need no outcomes
    fields["covariates"] = progress.metadata.covariates
    request = SumNorms(curves=progress.metadata.calibration.curves, **fields)
    norms = Norms.of(federation.ask(request, weights.attach(weights.best)).sums)
    return replace(weights, norms=norms.flat()) if norms else weights
