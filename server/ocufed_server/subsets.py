"""Asking only some of a study's sites."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

from ocufed.errors import UserError
from ocufed.messages import Attachments, Federation, Release, ReportPrivacy, Request, Sums, Total


class Without:
    """A `Federation` of all sites but these. They get no request, and count in no quorum."""

    def __init__(self, federation: Federation, sites: Iterable[str]) -> None:
        self._federation, self._sites = federation, frozenset(sites)

    def ask[S: Sums, R: Release](
        self, request: Request[S, R], attachments: Attachments
    ) -> Total[S, R]:
        narrowed = request.changed(without=request.without | self._sites)
        return self._federation.ask(narrowed, attachments)

    def round_started(self, round: int, rounds: int) -> None:
        self._federation.round_started(round, rounds)

    def round_finished(self, round: int) -> None:
        self._federation.round_finished(round)


def answering_sites(federation: Federation) -> tuple[str, ...]:
    """Return the sites that answer now, from a request that uses no patient's data."""
    return federation.ask(ReportPrivacy(round=0), {}).sites


def check_external_sites(external: Collection[str], sites: Collection[str]) -> None:
    """Refuse a misspelt name, since the site that was meant would train."""
    for name in external:
        if name not in sites:
            nearest = get_close_matches(name.lower(), sites, n=1)
            hint = f"Did you mean '{nearest[0]}'?" if nearest else "Add that site first."
            raise UserError(
                f"'external_sites' names '{name}', but the study's sites are "
                f"{', '.join(sorted(sites))}. {hint}"
            )
    if external and set(external) >= set(sites):
        raise UserError(
            "'external_sites' names every site, so none is left to train. To score a finished "
            "model there, use `server evaluate` or `simulate --evaluate`."
        )
