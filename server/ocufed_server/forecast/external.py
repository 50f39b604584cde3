"""External validation: scoring a model on all patients of the sites that it has never seen."""

from collections.abc import Callable, Collection, Sequence
from hashlib import sha256
from pathlib import Path

from ocufed.errors import UserError
from ocufed.files import write_atomically
from ocufed.forecast.evaluation import ForecastMetrics
from ocufed.forecast.evaluation_requests import ScoreExternally
from ocufed.forecast.model import Model
from ocufed.messages import Federation
from ocufed.terminal import note
from ocufed_server.forecast.evaluation import TOO_FEW, Evaluation, evaluate
from ocufed_server.forecast.progress import NotTrainable
from ocufed_server.results.earlier import MODEL_FILE
from ocufed_server.subsets import Without, answering_sites

FOLDS_FOLDER = "leave-one-site-out"
UNRECORDED = (
    "This model is from before ocufed recorded the sites that train one. Only the sites in "
    "'external_sites' are scored on all their patients, and the others on their test patients."
)


def score_externally(
    federation: Federation, model: Model, sites: Collection[str], round: int = 0
) -> dict[str, ForecastMetrics]:
    """Return each site's own metrics on all its patients, or the reason why it gave none."""
    if not sites:
        return {}
    request = ScoreExternally(round=round, metadata=model.metadata, sites=sorted(sites))
    total = federation.ask(request, model.network.attachments())
    too_few = ForecastMetrics.absent(f"The site has {TOO_FEW}.", request.horizons)
    away = ForecastMetrics.absent(
        "The site did not answer. Run again when it is connected.", request.horizons
    )
    return {
        site: total.releases.get(site, too_few if site in total.sites else away)
        for site in request.sites
    }


def evaluate_with_external(
    federation: Federation,
    model: Model,
    external: Collection[str],
    subgroups: Sequence[str],
    round: int = 0,
) -> Evaluation:
    """Score the `external` sites apart, and the others on their test patients."""
    evaluation = evaluate(Without(federation, external), model, round, subgroups=subgroups)
    return evaluation.changed(external=score_externally(federation, model, external, round))


def evaluate_anywhere(
    federation: Federation, model: Model, named: Collection[str], subgroups: Sequence[str]
) -> Evaluation:
    """Score a model of any study. Each site that it has never seen is external.

    If all sites are, the pooled figures and the curves are of all their patients too.
    """
    metadata, present = model.metadata, set(answering_sites(federation))
    if metadata.sites is None:
        note(UNRECORDED)
        trained, external = metadata.adjusted_sites, set(named)
    else:
        trained, external = set(metadata.sites), present.union(named)
    external -= trained
    if seen := sorted(trained.intersection(named)):
        note(f"The model has learnt from {', '.join(seen)}, so only test patients count there.")
    if present - external:
        return evaluate_with_external(federation, model, external, subgroups)
    evaluation = evaluate(Without(federation, trained), model, part="all", subgroups=subgroups)
    return evaluation.changed(external=evaluation.sites)


def require_unseen(external: Collection[str], trained: Collection[str]) -> None:
    if seen := sorted(set(external) & set(trained)):
        raise UserError(
            f"'external_sites' names {', '.join(seen)}, from which the model has learnt already. "
            "Take that name out, or begin a new study whose model has never seen the site."
        )


def leave_each_site_out(
    federation: Federation,
    evaluation: Evaluation,
    model: Model,
    folder: Path,
    train_without: Callable[[str, Path], Model],
) -> Evaluation:
    """Add each site's metrics under a model that the other sites train.

    Those models resume from their own checkpoints, in a folder that is named after `model`. So
    they are trained again whenever the study's own model changes.
    """
    external, files = dict(evaluation.external), {}
    folds = Path(FOLDS_FOLDER, sha256(model.to_bytes()).hexdigest()[:12])
    sites = [
        site for site in evaluation.sites if site in (model.metadata.sites or evaluation.sites)
    ]
    for number, site in enumerate(sites, 1):
        note(f"Leaving out {site} ({number} of {len(sites)}).")
        try:
            other = train_without(site, folder / folds / site)
        except NotTrainable as error:
            note(f"No model can be trained without {site}. {error}")
            reason = f"No model is without it. {error}"[:300]
            external[site] = ForecastMetrics.absent(reason, evaluation.pooled.horizons)
            continue
        files[site] = (folds / site / MODEL_FILE).as_posix()
        write_atomically(folder / files[site], other.to_bytes())
        external |= score_externally(federation, other, [site])
    return evaluation.changed(external=dict(sorted(external.items())), external_models=files)
