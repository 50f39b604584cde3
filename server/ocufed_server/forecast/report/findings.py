"""The report's opening sentences, and its list of what should worry the reader."""

from collections.abc import Iterator, Mapping

from ocufed.forecast.evaluation import ForecastMetrics, beyond_follow_up
from ocufed.forecast.metadata import has_synthetic
from ocufed.pages.tables import number
from ocufed.pages.wording import listed
from ocufed_server.census import ENOUGH_EVENTS
from ocufed_server.forecast.agreement import warning
from ocufed_server.forecast.evaluation import Evaluation
from ocufed_server.results.metrics import Training

CHANCE = 0.5
FAR_OFF = 1.5  # a ratio of the mean forecast and the observed rate
NO_CHANGE = 0.01  # of a CcI, or of the share of visits in order
MOST_SITES = 4  # that get a sentence each
SYNTHETIC = "This study used synthetic scans. Its figures say nothing about real patients."
CCI = (
    "The concordance index (CcI) is the share of pairs of scans in which the eye that converts "
    "sooner gets the higher risk. Guessing gives 0.5, and a perfect ranking 1."
)


def findings(forecast: Evaluation, training: Training | None) -> list[str]:
    """One paragraph each on the ranking, the probabilities, adaptation and the covariates."""
    paragraphs = (
        _ranking(forecast),
        _probabilities(forecast),
        _adaptation(training) if training else (),
        _covariates(forecast),
    )
    return [*filter(None, map(" ".join, paragraphs))]


def by_site(forecast: Evaluation) -> dict[str, ForecastMetrics]:
    """Each hospital's metrics. Those of an external one are on all its patients."""
    external = {f"{name} (external)": of for name, of in forecast.external.items()}
    return external if forecast.part == "all" and external else forecast.sites | external


def _ranking(forecast: Evaluation) -> Iterator[str]:
    pooled = forecast.pooled
    event = "the event" if forecast.event == "conversion" else forecast.event
    yield f"The model forecasts {event}, and an eye that reaches it is said to convert."
    own = {name: of for name, of in by_site(forecast).items() if of.cindex is not None}
    if pooled.cindex is None and not own:
        yield "No hospital could test it, so nothing is known of how well it ranks eyes."
        return
    yield CCI
    if pooled.cindex is not None:
        eyes = f", with {pooled.converters:,} eyes that convert" if pooled.converters else ""
        patients = f"{number(pooled.patients, '{:,}')} patients that it never saw{eyes}"
        yield f"On {patients}, the CcI is {_cindex(pooled)}."
        if pooled.intervals and pooled.intervals.cindex:
            yield "An interval holds the true value in about 95 of 100 such studies."
    if len(own) > MOST_SITES:
        values = [of.cindex or 0 for of in own.values()]
        yield f"At single hospitals it runs from {min(values):.2f} to {max(values):.2f}."
    elif len(own) > 1 or (own and pooled.cindex is None):
        yield f"The CcI is {listed([f'{of.cindex:.2f} at {name}' for name, of in own.items()])}."


def _cindex(metrics: ForecastMetrics) -> str:
    interval = metrics.intervals and metrics.intervals.cindex
    ends = " (95% interval {:.2f} to {:.2f})".format(*interval) if interval else ""
    return f"{metrics.cindex:.2f}{ends}"


def verdict(metrics: ForecastMetrics, months: int) -> str | None:
    """Set the mean forecast beside the observed rate. None if either is unknown."""
    forecast, observed = metrics.predicted_rate[months], metrics.observed_rate[months]
    if forecast is None or observed is None:
        return None
    direction = "high" if forecast > observed else "low"
    interval = metrics.intervals and metrics.intervals.observed_rate[months]
    if interval and not interval[0] <= forecast <= interval[1]:
        return f"are too {direction}"
    if max(forecast, observed) > FAR_OFF * min(forecast, observed):
        return f"look too {direction}, though that may be chance"
    return "agree with what happened" + ", within chance" * bool(interval)


def _probabilities(forecast: Evaluation) -> Iterator[str]:
    months, sites = forecast.main_horizon, by_site(forecast)
    verdicts = {name: verdict(of, months) for name, of in sites.items()}
    known = {name: said for name, said in verdicts.items() if said}
    if len(known) > MOST_SITES:
        for said in sorted({*known.values()}):
            among = [name for name in known if known[name] == said]
            yield f"At {listed(among)}, the {months}-month probabilities {said}."
    else:
        for name, said in known.items():
            mean, observed = sites[name].predicted_rate[months], sites[name].observed_rate[months]
            yield (
                f"At {name}, the {months}-month probabilities {said}: {mean:.1%} was forecast on "
                f"average, and {observed:.1%} observed."
            )
    if unknown := [name for name in verdicts if name not in known]:
        yield (
            f"At {listed(unknown)}, too few patients or outcomes could be shown to check the "
            "probabilities."
        )


def _adaptation(training: Training) -> Iterator[str]:
    unlabelled = [name for name, had in training.with_outcomes.items() if not had]
    for name, of in [*training.adaptation.items()][:MOST_SITES]:
        start = f"At {name}, adaptation (training on its scans without outcomes)"
        if of.cindex:
            yield f"{start} {_change('the CcI', *of.cindex)}."
        elif of.visit_order:
            what = "the share of an eye's visits that are ranked in their order of time"
            yield f"{start} {_change(what, *of.visit_order)}. No CcI could be measured there."
        else:
            yield f"{start} could not be measured."
    if len(training.adaptation) > MOST_SITES:
        yield "The section on training has the other hospitals' changes."
    if others := [name for name in unlabelled if name not in training.adaptation]:
        yield f"At {listed(others)}, no gain from training without outcomes was measured."


def _change(what: str, before: float, after: float) -> str:
    if abs(after - before) < NO_CHANGE:
        return f"left {what} at about {after:.2f}"
    return f"{'raised' if after > before else 'lowered'} {what} from {before:.2f} to {after:.2f}"


def _covariates(forecast: Evaluation) -> Iterator[str]:
    if not (forecast.covariates and forecast.covariates.effects):
        return
    names = [*dict.fromkeys(each.covariate for each in forecast.covariates.effects)]
    yield f"Beside the image, the model uses these covariates: {listed(names)}."
    if gain := forecast.covariates.image_gain:
        low, high = gain.interval
        yield (
            f"They alone give a CcI of {gain.first:.2f}, and the images change that by "
            f"{gain.difference:+.2f} (95% interval {low:+.2f} to {high:+.2f})."
        )


def worries(forecast: Evaluation) -> Iterator[str]:
    """What the test patients' figures give cause to doubt."""
    pooled, sites = forecast.pooled, by_site(forecast)
    if pooled.cindex is None and all(of.cindex is None for of in sites.values()):
        yield "The model is untested. Don't rely on its forecasts."
    elif _may_be_guessing(pooled):
        yield (
            "The model has not been shown to rank eyes better than chance: its CcI is "
            f"{_cindex(pooled)}, and guessing gives 0.5. Don't rely on its forecasts."
        )
    elif doubtful := [name for name, of in sites.items() if _may_be_guessing(of)]:
        yield f"At {listed(doubtful)}, the model's ranking can't be told from guessing."
    yield from _miscalibrated(sites)
    for column, groups in forecast.subgroups.items():
        if worse := [name for name, of in groups.items() if _is_worse(of, pooled)]:
            yield f"The model ranks clearly worse where {column} is {listed(worse)}."
    if worse := [name for name, of in sites.items() if _is_worse(of, pooled)]:
        yield f"The model ranks clearly worse at {listed(worse)} than overall."
    if pooled.converters and pooled.converters < ENOUGH_EVENTS:
        yield (
            f"Only {pooled.converters} of the tested eyes convert, so every figure is rough. A "
            f"validation usually needs {ENOUGH_EVENTS}."
        )
    if all(of.cindex is None for of in forecast.external.values()):
        yield "The model was not tested at any hospital that took no part in its training."


def model_worries(forecast: Evaluation) -> Iterator[str]:
    """What the study asked for, and the model lacks."""
    for months in forecast.pooled.horizons:
        if not forecast.reaches(months):
            yield beyond_follow_up(months)
    if forecast.covariates and (unused := forecast.covariates.unused):
        yield (
            f"The model doesn't use {listed(unused)}. No hospital has enough patients with both "
            "outcomes and differing values of it in patients.csv. Check the heading, and run again."
        )
    gain = forecast.covariates and forecast.covariates.image_gain
    if gain and gain.interval[0] <= 0:
        yield "The images have not been shown to add anything to the covariates."


def training_worries(training: Training) -> Iterator[str]:
    if has_synthetic(training.adjustments):
        yield SYNTHETIC
    yield from (warning(site, training.agreement[site]) for site in training.left_out)
    for each in training.rounds:
        if alarms := " and ".join(each.alarms):
            yield f"In round {each.round}, label-free training {alarms}, and was undone."
    changes = {name: of.cindex for name, of in training.adaptation.items() if of.cindex}
    if harmed := [name for name, (before, after) in changes.items() if after <= before - NO_CHANGE]:
        yield f"Adaptation may have made the ranking worse at {listed(harmed)}."
    if unadjusted := [
        name for name in training.with_outcomes if not training.adjustments.get(name)
    ]:
        yield (
            f"No scanner of {listed(unadjusted)} could be calibrated there, so its probabilities "
            "may be far off."
        )


def _miscalibrated(sites: Mapping[str, ForecastMetrics]) -> Iterator[str]:
    for direction in ("high", "low"):
        found = {
            name: [str(m) for m in of.horizons if verdict(of, m) == f"are too {direction}"]
            for name, of in sites.items()
        }
        if off := [f"{name} ({listed(found[name])} months)" for name in found if found[name]]:
            yield f"The probabilities are too {direction} at {listed(off)}."


def _may_be_guessing(metrics: ForecastMetrics) -> bool:
    interval = metrics.intervals and metrics.intervals.cindex
    return metrics.cindex is not None and (interval[0] if interval else metrics.cindex) <= CHANCE


def _is_worse(part: ForecastMetrics, whole: ForecastMetrics) -> bool:
    interval = part.intervals and part.intervals.cindex
    return bool(interval and whole.cindex and interval[1] < whole.cindex)
