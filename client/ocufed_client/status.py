"""`client status`: what is running at a site, what has left it, and what it has spent."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

import yaml
from rich.filesize import decimal

from ocufed.experiments import Experiment
from ocufed.records import Record
from ocufed.terminal import printable
from ocufed.versions import VERSION
from ocufed_client.activity import Activity, current_activity, is_running
from ocufed_client.experiments import SiteExperiment, site_experiments
from ocufed_client.opt_outs import OptOutStatus, opt_out_statuses
from ocufed_client.privacy import audit
from ocufed_client.privacy.summary import Traffic, spent_budget
from ocufed_client.site import Site

HELD_BACK = (
    "So that no subtraction shows a patient who has left, about 9 others are left out of the same "
    "figures, or more at a small site. List patients in batches to lose fewer."
)


class ExperimentStatus(Record):
    name: str
    described: Experiment | None  # None for a model that came before the site kept descriptions
    waits_for_approval: bool
    approved_at: datetime | None
    approved_by: str | None
    replies: int
    own_figures: int  # replies that held unmasked figures of the site's own
    bytes_sent: int
    last_reply: datetime | None
    model: str | None


class SiteStatus(Record):
    format: int = 1
    site: str
    version: str = VERSION
    running: bool
    activity: Activity | None
    experiments: list[ExperimentStatus]
    privacy: dict[str, float] | None
    opt_outs: list[OptOutStatus]


def site_status(site: Site) -> SiteStatus:
    traffic, last_reply = defaultdict[str, Traffic](Traffic), dict[str, datetime]()
    for entry in filter(None, audit.entries(site.state)):
        if entry.outcome == "answered":
            traffic[entry.experiment].add(entry)
            last_reply[entry.experiment] = entry.time

    def status(each: SiteExperiment) -> ExperimentStatus:
        received, sent = each.received(), traffic[each.name]
        approval = each.approval_of(received.experiment) if received else None
        return ExperimentStatus(
            name=each.name,
            described=received.experiment if received else None,
            waits_for_approval=bool(
                site.settings.policy.needs_approval and received and not approval
            ),
            approved_at=approval.time if approval else None,
            approved_by=approval.user if approval else None,
            replies=sent.requests,
            own_figures=sent.own_figures,
            bytes_sent=sent.masked_bytes + sent.plain_bytes,
            last_reply=last_reply.get(each.name),
            model=str(each.model_file) if each.model_file.exists() else None,
        )

    audited = (SiteExperiment(site.state, name) for name in last_reply)
    experiments = dict.fromkeys([*site_experiments(site.state), *audited])
    privacy = site.settings.privacy
    return SiteStatus(
        site=site.name,
        running=is_running(site.state),
        activity=current_activity(site.state),
        experiments=[*map(status, experiments)],
        privacy=privacy and spent_budget(site.state, privacy),
        opt_outs=opt_out_statuses(site),
    )


def as_text(status: SiteStatus, options: str) -> str:
    """Return the status in plain words. `options` name the site in a command."""
    paragraphs = [[f"{status.site}, with ocufed {status.version}", *_running(status)]]
    paragraphs += [[*_experiment(each, options)] for each in status.experiments]
    if not status.experiments:
        paragraphs.append(["No experiment has asked anything yet, so nothing has left the site."])
    paragraphs.append([_spent(status.privacy)])
    paragraphs.append([*map(str, status.opt_outs)] or ["No patient has opted out."])
    if status.opt_outs and status.privacy is None:
        paragraphs[-1].append(HELD_BACK)
    return printable("\n\n".join(map("\n".join, paragraphs)))


def description(experiment: Experiment, with_settings: bool = True) -> str:
    """Return the coordinator's words, marked so that they can't pass for the client's own."""
    lines = [experiment.description.strip() or "(It gave no description.)"]
    if experiment.added_classes:
        lines.append(f"It adds the classes {', '.join(experiment.added_classes)}.")
    if with_settings:
        lines.append(yaml.safe_dump(experiment.settings, default_flow_style=None, sort_keys=False))
    quoted = textwrap.indent(printable("\n".join(lines).strip()), "  | ", lambda _: True)
    return f"  The coordinator says:\n{quoted}"


def _running(status: SiteStatus) -> Iterator[str]:
    yield "The client is running." if status.running else "The client is not running."
    if activity := status.activity:
        experiment = f"Experiment {activity.experiment}: " if activity.experiment else ""
        yield f"{experiment}{activity.doing}. Since {_local(activity.since)}."
        if activity.detail:
            yield activity.detail


def _experiment(each: ExperimentStatus, options: str) -> Iterator[str]:
    yield f"Experiment {each.name}" + " waits for your approval." * each.waits_for_approval
    if each.described:
        yield description(each.described, with_settings=each.waits_for_approval)
    if each.waits_for_approval:
        yield f"  To approve it: client approve {options} {each.name}"
    if each.approved_at:
        yield f"  Approved by {each.approved_by} at {_local(each.approved_at)}."
    if each.last_reply:
        yield (
            f"  What has left: {each.replies:,} replies, {decimal(each.bytes_sent)} in all, the "
            f"last at {_local(each.last_reply)}. They are masked sums over patients, and "
            f"{each.own_figures:,} also held figures of the site's own."
        )
    else:
        yield "  Nothing about patients has left the site for it."
    yield f"  Its model is {each.model}." if each.model else "  Its model has not come."


def _spent(privacy: dict[str, float] | None) -> str:
    if privacy is None:
        return "No privacy budget is set: replies are exact, over the site's minimum of patients."
    return (
        "Privacy budget: epsilon {epsilon:.2f} of {budget:g} is spent over all experiments, at "
        "delta {delta:g}.".format(**privacy)
    )


def _local(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M}"
