"""How long the coordinator waits for sites, and for how many."""

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from ocufed.records import Record


class FederationSettings(Record):
    """The `federation` section of study.yaml."""

    # The fewest sites in a total. None: more than half of those enrolled.
    quorum: PositiveInt | None = None
    # Once this has passed, a request ends as soon as a quorum has answered it.
    deadline_seconds: PositiveFloat = 3600
    # How long a new study waits for every enrolled site. None: until they have all joined.
    start_seconds: NonNegativeFloat | None = None
    # The same wait, for a study that has begun before.
    resume_seconds: NonNegativeFloat = 60
    # A site that has been silent for this long is no longer waited for.
    silence_seconds: float = Field(30, ge=5)
    # How often a site that fails or drops out is asked the same thing.
    attempts: PositiveInt = 3

    def quorum_of(self, enrolled: int) -> int:
        return self.quorum or enrolled // 2 + 1
