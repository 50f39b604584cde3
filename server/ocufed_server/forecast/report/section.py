"""Puts the forecast's findings, figures and tables in order, and explains their terms."""

from collections.abc import Iterator
from itertools import chain

from ocufed.forecast.metadata import DEFAULT_ENDPOINT
from ocufed.pages.tables import TextTable
from ocufed.pages.wording import listed
from ocufed_server.forecast.enrichment import ALPHA, POWER, REDUCTION
from ocufed_server.forecast.evaluation import Evaluation
from ocufed_server.forecast.report import figures
from ocufed_server.forecast.report.findings import (
    by_site,
    findings,
    model_worries,
    training_worries,
    worries,
)
from ocufed_server.forecast.report.tables import Named, metric_blocks
from ocufed_server.forecast.report.training import training_blocks
from ocufed_server.results.metrics import Metrics, Training
from ocufed_server.results.report import Block, Paragraph, ReportSection

RATES = (
    "Test patients were kept out of training, and pooled means all hospitals' together. The "
    "observed rate is the share of scans whose eye converts within the horizon, which is a number "
    "of months after the scan. It allows for patients who leave early, and for competing events "
    "that rule conversion out, such as death. The probabilities hold where the mean forecast (the "
    "diamond) lies within the observed rate's interval (the line)."
)
CURVES = (
    "The ROC curve shows, for every cut-off, the share of converting eyes above it (sensitivity) "
    "against the share of the other eyes above it (1 − specificity). The calibration curve sets "
    "observed rates against forecasts, and should follow the diagonal. The cumulative incidence is "
    "the share converted by each month, and the risk groups are the thirds of the model's ranking. "
    "Each step of a curve holds enough patients of one hospital to keep them private, so a small "
    "study's curves are coarse or missing."
)
DECISIONS = (
    "A decision curve shows the net benefit of acting on the eyes whose forecast passes a "
    "threshold: the converting eyes that are found, less the false alarms times the threshold's "
    "odds. The model helps where it lies above both acting on all eyes and acting on none."
)
EFFECTS = (
    "A hazard ratio above 1 means sooner conversion, between eyes whose images score the same. One "
    "whose interval includes 1 may be no effect. The ratios are from Fine and Gray's regression on "
    "the training and validation patients, and are drawn a little towards 1. They show no cause. A "
    "missing value counts as the mean."
)
ENRICHMENT = (
    "A trial that enrols only the eyes at higher risk sees more events, so it needs fewer eyes, "
    "but it must screen more for each. These trials have two equal arms and one eye for each "
    f"patient. They can show that a treatment prevents {REDUCTION:.0%} of the events, with "
    f"{POWER:.0%} power at a two-sided level of {ALPHA:.0%}, if nobody drops out. The cut-off is "
    "on the risk, an eye's rank from 0 to 1, which stands beside each forecast."
)
ENRICHMENT_BASES = {
    "observed": "the test patients' outcomes",
    "forecast": "the model's own forecasts, untested",
}
EXTERNAL = (
    "No patient of an external hospital trained or calibrated the model that it is scored with. A "
    "scanner that the model doesn't know has no adjustment, so its probabilities may be off even "
    "where the eyes are ranked well."
)
SUBGROUPS = (
    "A subgroup pools the hospitals that have enough of its patients and no differential privacy. "
    "A hospital holds some patients back where too few would be left over, so the subgroups may "
    "not add up to the whole."
)
DEFINITIONS = (
    "The AUROC is the area under the ROC curve, where guessing gives 0.5. The balanced accuracy is "
    "the mean of sensitivity and specificity at the model's own cut-off. The Brier score is the "
    "mean squared error of the forecasts, so lower is better. The weighted AUROC and Uno's C are "
    "the AUROC and the CcI with weights for patients who leave early. A well calibrated forecast "
    "has an intercept of 0 and a slope of 1. An intercept above 0 means that the forecasts are too "
    "low, and a slope under 1 that they are too extreme."
)
INPUTS = {
    "oct": "the five central B-scans of a macular OCT volume",
    "fundus": "one fundus photograph",
}


def report_section(metrics: Metrics) -> ReportSection:
    """Build the section. `forecast` is None during training, and `training` in an evaluation."""
    forecast, training = metrics.forecast, metrics.training
    blocks: dict[str, list[Block]] = {}
    warnings = [*training_worries(training)] if training else []
    terminal: list[Block] = []
    found = findings(forecast, training) if forecast else []
    if forecast:
        parts = {
            f"Forecasts of {forecast.event}": _performance(forecast),
            "The figures in full": [Paragraph(DEFINITIONS), *_results(forecast, in_full=True)],
            "Covariates": _covariates(forecast),
            "Trial enrichment": _enrichment(forecast),
            "External validation": _external(forecast, in_full=True),
            "Subgroups": _subgroups(forecast, in_full=True),
        }
        blocks = {heading: some for heading in parts if (some := [*parts[heading]])}
        warnings += [*model_worries(forecast), *worries(forecast)]
        terminal = [*_results(forecast, in_full=False), *_subgroups(forecast, in_full=False)]
        if forecast.part == "test":  # or else they are the tables above
            terminal += _external(forecast, in_full=False)
    if training:
        blocks["Training"] = [*training_blocks(training)]
    terminal += map(Paragraph, [*found, *warnings])
    card = _model_card(training, forecast) if training else {}
    return ReportSection(blocks, card, warnings, terminal, found)


def _performance(forecast: Evaluation) -> Iterator[Block]:
    named = _after_pooled(forecast, by_site(forecast))
    rates = (figures.rates("Rates", named, months) for months in forecast.pooled.horizons)
    decisions = [figures.decision_chart(*each) for each in forecast.decision_curves.items()]
    for text, charts in (
        (RATES, [*figures.ranking("Ranking, by hospital", named), *chain(*rates)]),
        (CURVES, figures.pooled_curves(forecast)),
        (DECISIONS, decisions),
    ):
        if charts:
            yield from (Paragraph(text), charts)


def _covariates(forecast: Evaluation) -> Iterator[Block]:
    if forecast.covariates and forecast.covariates.effects:
        yield Paragraph(EFFECTS)
        yield figures.hazard_ratios(forecast.covariates.effects)


def _enrichment(forecast: Evaluation) -> Iterator[Block]:
    if any(forecast.enrichment.values()):
        yield Paragraph(ENRICHMENT)
    header = ["risk cut-off", "eyes eligible", "event rate", "trial size", "eyes to screen"]
    for months, trials in forecast.enrichment.items():
        rows = [
            [
                f"{of.cut_off:.2f}" if of.cut_off else "none",
                *(f"{of.eligible:.0%}", f"{of.event_rate:.1%}"),
                *(f"{of.trial_size:,}", f"{of.eyes_to_screen:,}"),
            ]
            for of in trials
        ]
        if trials:
            title = f"A trial of {months} months, from {ENRICHMENT_BASES[trials[0].basis]}"
            yield TextTable(title, header, rows)


def _external(forecast: Evaluation, in_full: bool) -> Iterator[Block]:
    if forecast.external and in_full:
        yield Paragraph(EXTERNAL)
        yield [
            *figures.ranking("Ranking at external hospitals", forecast.external),
            *figures.rates("Rates at external hospitals", forecast.external, forecast.main_horizon),
        ]
    yield from metric_blocks("External sites, on all their patients", forecast.external, in_full)
    for site, file in forecast.external_models.items():
        yield Paragraph(f"{site}: scored with {file}, which the other sites trained.", "note")


def _subgroups(forecast: Evaluation, in_full: bool) -> Iterator[Block]:
    if forecast.subgroups and in_full:
        yield Paragraph(SUBGROUPS)
    for column, groups in forecast.subgroups.items():
        if in_full:
            yield [
                *figures.ranking(f"Ranking, by {column}", groups),
                *figures.rates(f"Rates by {column}", groups, forecast.main_horizon),
            ]
        yield from metric_blocks(f"By {column}, on {forecast.part} patients", groups, in_full)
        if not groups:
            yield Paragraph(
                f"There are no figures by {column}. No site has enough of these patients (10 by "
                "default) with one value of it. Any column but scanner must be in patients.csv.",
                "warning",
            )


def _results(forecast: Evaluation, in_full: bool) -> Iterator[Block]:
    named = _after_pooled(forecast, forecast.sites)
    yield from metric_blocks(f"Forecasts on {forecast.part} patients", named, in_full)


def _after_pooled(forecast: Evaluation, sites: Named) -> Named:
    own = {"site pooled" if name == "pooled" else name: of for name, of in sites.items()}
    return {"pooled": forecast.pooled} | own


def _model_card(training: Training, forecast: Evaluation | None) -> dict[str, str]:
    network, scanners = training.architecture, dict.fromkeys(chain(*training.adjustments.values()))
    private = (
        " All outcomes were under differential privacy, so only the hyperplane was trained, and "
        "the model doesn't say whether a scan has converted already."
    )
    card = {}
    if forecast:
        eyes = " on eyes with intermediate AMD" * (forecast.event == DEFAULT_ENDPOINT)
        horizons = listed([str(m) for m in filter(forecast.reaches, forecast.pooled.horizons)])
        card["Forecast"] = (
            f"For research{eyes}: from {INPUTS[network.modality]}, the probability of "
            f"{forecast.event}{f' within {horizons} months' * bool(horizons)}."
        )
    return card | {
        "Network": f"{network.encoder} at {network.rows} × {network.columns} pixels, with parallel "
        f"hyperplanes; preset {training.preset}, seed {training.seed}.{private * network.private}",
        "Calibrated for": f"{', '.join(scanners) or 'No scanner yet'}. On another scanner, "
        "probabilities may be far off.",
    }
