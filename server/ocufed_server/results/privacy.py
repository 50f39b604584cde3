"""What the results say of privacy: each site's protection in each step, and what an ε covers."""

from collections.abc import Collection, Iterator, Mapping
from typing import Literal, get_args

from ocufed.messages import PrivacySpent, Protection
from ocufed.pages.tables import TextTable
from ocufed.records import Record
from ocufed_server.protection import Phase, ProtectionLog

SIMULATED = (
    "This is a simulation. Its ledgers cover this run alone, with earlier runs into the same "
    "folder. They count nothing that the sites released elsewhere."
)
NOT_COVERED = "No ε covers the model and all its figures. `steps` says which steps have one."


class StepPrivacy(Record):
    task: str
    step: Phase  # training includes validation and calibration
    protection: Protection | Literal["no data used", "not recorded"]
    fewest_sites: int | None = None  # that added to one of its sums; with 1, masks hid nothing
    epsilon: float | None = None  # all that the site has spent, which bounds this step too

    @property
    def is_bounded(self) -> bool:
        return self.protection in ("differential privacy", "no data used")

    def __str__(self) -> str:
        epsilon = f", ε ≤ {self.epsilon:.2f}" if self.epsilon else ""
        sums = {None: "", 1: "; alone in some sums"}
        others = sums.get(self.fewest_sites, f"; sums of {self.fewest_sites} sites or more")
        return self.protection + epsilon + others


class SitePrivacy(PrivacySpent):
    """A site's part of metrics.json. It has an `epsilon` only if that covers every step."""

    steps: tuple[StepPrivacy, ...] = ()


def site_privacy(
    site: str, spent: PrivacySpent, log: ProtectionLog, tasks: Collection[str]
) -> SitePrivacy:
    """Set a site's own statement beside the log's steps, for the `tasks` that the model has."""
    steps = []
    for task in dict.fromkeys([*tasks, *log.uses]):
        for phase in get_args(Phase):
            step = StepPrivacy(task=task, step=phase, protection="no data used")
            if phase == "training" and task in log.unrecorded:
                step = step.changed(protection="not recorded")
            elif use := log.uses.get(task, {}).get(phase, {}).get(site):
                is_private = use.protection == "differential privacy"
                step = step.changed(**dict(use), epsilon=spent.epsilon if is_private else None)
            elif task not in tasks:
                continue
            steps.append(step)
    privacy = SitePrivacy(**dict(spent), steps=steps)
    if spent.epsilon is None or all(step.is_bounded for step in steps):
        return privacy
    return privacy.changed(epsilon=None, reason=NOT_COVERED)


def privacy_table(sites: Mapping[str, SitePrivacy]) -> TextTable:
    rows = [
        [name, f"{step.task} {step.step}", str(step)]
        for name, site in sorted(sites.items())
        for step in site.steps
    ]
    return TextTable("What protected each site", ["site", "step", "protection"], rows)


def privacy_statements(sites: Mapping[str, SitePrivacy]) -> Iterator[str]:
    """Say what each ε covers. Without differential privacy at any site, there is nothing to say."""
    for name, site in sorted(sites.items()):
        covered = [f"{step.task} {step.step}" for step in site.steps if step.epsilon]
        if site.epsilon is not None and site.steps:
            yield (
                f"{name} has spent epsilon {site.epsilon:.2f} of {site.budget:g}, at delta "
                f"{site.delta:g}. That covers its part in the model and in every figure, for one "
                "patient who is added or removed with all their data."
            )
        elif covered:
            yield f"At {name}, differential privacy covers only: {', '.join(covered)}."
    if any(site.simulated for site in sites.values()):
        yield SIMULATED


def model_privacy(sites: Mapping[str, SitePrivacy]) -> str:
    """The model card's sentence on what the model may reveal."""
    exposed = [
        name
        for name, site in sorted(sites.items())
        if not site.steps or any(e.step == "training" and not e.is_bounded for e in site.steps)
    ]
    if exposed or not sites:
        names = ", ".join(exposed) or "its sites"
        return f"No ε bounds what the model reveals about the patients of {names}."
    return "The sites above trained it only under differential privacy."
