"""How long the coordinator waits for sites, and for how many."""

from ocufed.records import Record


class FederationSettings(Record):
    """The `federation` section of study.yaml."""
