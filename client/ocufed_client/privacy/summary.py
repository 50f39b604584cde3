"""`client audit`: what the audit log and the ledger say, for a data protection officer."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rich.filesize import decimal
from rich.table import Table

from ocufed.errors import UserError
from ocufed.secure_sum import STEPS
from ocufed.terminal import stdout
from ocufed_client.privacy import audit
from ocufed_client.privacy.settings import Privacy

NO_PRIVACY = "site.yaml sets no differential privacy."


@dataclass
class Traffic:
    """What left the site for one kind of request, including the steps of its secure sums."""

    requests: int = 0
    declined: int = 0
    masked_bytes: int = 0
    plain_bytes: int = 0  # headers, keys, seeds, and the site's own metrics
    own_figures: int = 0
    arrays: list[str] = field(default_factory=list)

    def add(self, entry: audit.Entry) -> None:
        self.requests += entry.kind not in STEPS
        self.declined += entry.outcome not in ("answered", "lacks_attachment")
        self.own_figures += entry.release is not None
        for item in entry.sent:
            if item.name in ("header", "seed", "pads"):
                self.plain_bytes += item.bytes
            else:
                self.masked_bytes += item.bytes
                self.arrays = sorted({*self.arrays, item.name})


def summarise(state: Path, privacy: Privacy | None) -> dict[str, Any]:
    if not (state / audit.AUDIT_FILE).exists():
        raise UserError(
            f"There is no audit log in {state}, so the site has answered nothing. After "
            "`simulate`, name its log's folder with --state OUT/state/SITE."
        )
    kinds: dict[str, str] = {}
    traffic: dict[str, Traffic] = {}
    outcomes: Counter[str] = Counter()
    times: list[str] = []
    for entry in audit.entries(state):
        outcomes[entry.outcome if entry else "unreadable line"] += 1
        if entry:
            kind = kinds.setdefault(entry.inquiry, entry.kind)
            traffic.setdefault(kind, Traffic()).add(entry)
            times[1:] = [entry.time.isoformat(timespec="seconds")]
    return {
        "first": min(times, default=None),
        "last": max(times, default=None),
        "outcomes": outcomes,
        "kinds": {kind: asdict(each) for kind, each in traffic.items()},
        "privacy": privacy and spent_budget(state, privacy),
    }


def spent_budget(state: Path, privacy: Privacy) -> dict[str, float]:
    from ocufed_client.privacy.ledger import Ledger  # which loads torch

    epsilon = Ledger.read(state).epsilon(privacy.delta)
    return {"epsilon": epsilon, "delta": privacy.delta, "budget": privacy.epsilon}


def show(summary: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    table = Table("request", "asked", "declined", "own figures", "plain", "masked", box=None)
    for kind, each in summary["kinds"].items():
        counts = (str(each[name]) for name in ("requests", "declined", "own_figures"))
        shown = kind.encode("unicode_escape").decode()  # the coordinator chose this text
        table.add_row(shown, *counts, decimal(each["plain_bytes"]), decimal(each["masked_bytes"]))
    stdout.print(f"What left the site from {summary['first']} to {summary['last']}", table)
    if unreadable := summary["outcomes"]["unreadable line"]:
        stdout.print(f"Lines of the log that can't be read: {unreadable}.")
    spent = "Differential privacy: epsilon {epsilon:.2f} of {budget:g} spent, at delta {delta:g}."
    stdout.print(spent.format(**summary["privacy"]) if summary["privacy"] else NO_PRIVACY)
