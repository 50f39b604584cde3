"""Joining covariates to a trained network's score, by Newton's method on the sites' sums."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
from scipy.special import stdtrit

from ocufed.errors import UserError
from ocufed.forecast.covariates import (
    MAX_COLUMNS,
    MAX_LEVELS,
    Covariate,
    CovariateModel,
    Description,
    Effect,
)
from ocufed.forecast.requests import DescribeCovariate, FitCovariates, Regression
from ocufed.messages import Array, Attachments, Federation, Sums, Total
from ocufed.terminal import note

# Sites with differential privacy describe nothing, so these scales serve where no other site does.
USUAL = {
    "age": Covariate(name="age", mean=75, sd=10),
    "sex": Covariate(name="sex", shares={"F": 0.5, "M": 0.5}),
}
# The normal priors of the log hazard ratios, for one standard deviation.
COVARIATE_SD, IMAGE_SD = 0.5, 5
LONGEST_STEP = 1.5  # standard deviations of the log hazard
MOST_STEPS = 25
TOLERANCE = 0.005  # of the last step, which leaves an error of about its square
NO_INFORMATION = 1e-4


def fit_covariates(
    federation: Federation, names: Sequence[str], weights: Attachments, fields: Mapping[str, Any]
) -> CovariateModel:
    """Fit the image's score and the covariates together. `fields` are a `NetworkRequest`'s."""
    scaled = [*filter(None, (_scaled(federation, name, fields) for name in names))]
    owner = np.array([at for at, each in enumerate(scaled) for _ in each.scales], int)
    if len(owner) > MAX_COLUMNS:
        raise UserError(f"The covariates have {len(owner)} columns, and the most is {MAX_COLUMNS}.")

    def sums_at(values: Array) -> Regression:
        model = CovariateModel(covariates=scaled, image_weight=values[0], weights=values[1:])
        return federation.ask(FitCovariates(**{**fields, "covariates": model}), weights).sums

    first = sums_at(np.zeros(1 + len(owner))) if scaled else None
    is_known = first.information.diagonal() > NO_INFORMATION if first else np.zeros(1, bool)
    if not (first and is_known[1:].any()):
        return CovariateModel(covariates=(), image_weight=1, weights=(), unused=names)

    without_image = np.append(False, is_known[1:])
    alone, (values, errors) = (
        _newton(sums_at, first, without_image),
        _newton(sums_at, first, is_known),
    )
    if values[0] < 0:  # a higher score must never lower the forecast
        values, errors = alone
    # The joined score keeps the spread of the image's, which the bins and the limits suit.
    spread = values @ first.information @ values
    scale = np.sqrt(first.information[0, 0] / spread) if is_known[0] and spread else 1
    used = np.isin(owner, owner[is_known[1:]])
    covariates = [each for at, each in enumerate(scaled) if at in owner[used]]
    margins = stdtrit(max(float(first.converters), 3) - 1, 0.975) * errors
    effects = _effects(scaled, values[1:], margins[1:])
    return CovariateModel(
        covariates=covariates,
        image_weight=scale * values[0],
        weights=scale * values[1:][used],
        weights_alone=alone[0][1:][used],
        effects=[*compress(effects, is_known[1:])],
        unused=[name for name in names if name not in {each.name for each in covariates}],
    )


def check_covariates(
    federation: Federation, names: Sequence[str], fields: Mapping[str, Any]
) -> None:
    """Ask for the covariates before training, so that a faulty sheet or a slip shows at once."""
    if lacking := [name for name in names if not _scaled(federation, name, fields)]:
        note(
            f"No site describes the covariate {', '.join(lacking)}. If it is still missing when "
            "training ends, the model goes without it."
        )


def covariate_labels(
    federation: Federation, names: Sequence[str], fields: Mapping[str, Any]
) -> dict[str, str]:
    """Return a text for each site that answers, which changes when its covariates do."""
    totals = [_described(federation, name, fields) for name in sorted(names)]
    return {
        site: " ".join(of.releases[site].label if site in of.releases else "-" for of in totals)
        for site in (totals[0].sites if totals else ())
        if all(site in of.sites for of in totals)
    }


def _scaled(federation: Federation, name: str, fields: Mapping[str, Any]) -> Covariate | None:
    return pooled(name, _described(federation, name, fields).releases) or USUAL.get(name)


def _described(
    federation: Federation, name: str, fields: Mapping[str, Any]
) -> Total[Sums, Description]:
    modality = fields["architecture"].modality
    request = DescribeCovariate(
        round=fields["round"], split=fields["split"], modality=modality, name=name
    )
    return federation.ask(request, {})


def pooled(name: str, by_site: Mapping[str, Description]) -> Covariate | None:
    """Return a covariate's scale over all sites, or None if it does not vary."""
    with_levels = [site for site, each in by_site.items() if each.levels]
    if not by_site:
        return None
    if not with_levels:
        patients, means, sds = np.array([(e.patients, e.mean, e.sd) for e in by_site.values()]).T
        mean = np.average(means, weights=patients)
        sd = np.sqrt(np.average(sds**2 + (means - mean) ** 2, weights=patients))
        return Covariate(name=name, mean=mean, sd=sd) if sd > 1e-9 * abs(mean) else None
    if with_numbers := sorted(by_site.keys() - with_levels):
        raise UserError(
            f"The covariate '{name}' holds numbers at {with_numbers[0]}, and words at "
            f"{with_levels[0]}. Have the sites agree on one, and run again. Training is kept."
        )
    counts, spelling = Counter[str](), dict[str, str]()
    for _, each in sorted(by_site.items()):
        for level, count in each.levels.items():
            counts[spelling.setdefault(level.casefold(), level)] += count
    common = dict(counts.most_common(MAX_LEVELS))
    shares = {level: count / sum(common.values()) for level, count in common.items()}
    return Covariate(name=name, shares=shares) if len(shares) > 1 else None


def _newton(
    sums_at: Callable[[Array], Regression], first: Regression, free: Array
) -> tuple[Array, Array]:
    """Return the coefficients and their standard errors. Those that are not `free` stay at 0.

    The errors allow for the repeated scans of a patient, by each column's design effect.
    """
    covariance = first.information / first.converters
    prior = np.append(covariance[0, 0] / IMAGE_SD**2, np.full(len(free) - 1, COVARIATE_SD**-2))
    values, sums, both = np.zeros(len(free)), first, np.outer(free, free)
    for _ in range(MOST_STEPS):
        inverse = np.linalg.pinv((sums.information + np.diag(prior)) * both, hermitian=True) * both
        step = inverse @ (sums.gradient - prior * values)
        length = np.sqrt(max(step @ covariance @ step, 0))
        values += step / max(length / LONGEST_STEP, 1)
        if length < TOLERANCE:
            break
        sums = sums_at(values)
    wider = np.sqrt(sums.squares.clip(0) / sums.information.diagonal().clip(NO_INFORMATION))
    scatter = sums.information * np.outer(wider, wider) + np.diag(prior)
    return values, np.sqrt((inverse @ scatter @ inverse).diagonal().clip(0))


def _effects(covariates: Sequence[Covariate], values: Array, margins: Array) -> Iterator[Effect]:
    """Give each column's hazard ratio: for a round step of a number, or against the reference."""
    columns = iter(zip(values, margins, strict=True))
    for each in covariates:
        step = 1 if each.shares else 10.0 ** round(np.log10(each.sd))
        reference, *levels = [*each.shares] or [""]
        contrasts = [f"{level} against {reference}" for level in levels] or [f"per {step:g}"]
        for contrast, scale in zip(contrasts, each.scales, strict=True):
            value, margin = next(columns)
            logs = (value + np.array([0, -margin, margin])) * step / scale
            ratio, *ends = np.exp(logs.clip(-50, 50))
            yield Effect(covariate=each.name, contrast=contrast, hazard_ratio=ratio, interval=ends)
