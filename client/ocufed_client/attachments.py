"""The large arrays that a site has been sent, kept so that each travels once."""

from collections.abc import Mapping

from ocufed import wire
from ocufed.messages import Array, Attachments

# Kept besides those of the latest request. A census, which has none, must not push the trunk out.
SPARE_ATTACHMENTS = 3


class AttachmentCache:
    """The attachments used last, by digest."""

    def __init__(self) -> None:
        self._arrays: dict[str, Array] = {}

    def digests(self) -> frozenset[str]:
        return frozenset(list(self._arrays)[-wire.MAX_ATTACHMENTS :])

    def resolve(self, wanted: Mapping[str, str], sent: Mapping[str, Array]) -> Attachments | None:
        """The arrays by role, or None if one is neither sent nor cached."""
        known = {**sent, **self._arrays}
        used = {digest: known[digest] for digest in wanted.values() if digest in known}
        spare = [item for item in self._arrays.items() if item[0] not in used]
        self._arrays = dict(spare[-SPARE_ATTACHMENTS:]) | used
        for array in used.values():
            array.flags.writeable = False
        if not used.keys() >= set(wanted.values()):
            return None
        return {role: used[digest] for role, digest in wanted.items()}
