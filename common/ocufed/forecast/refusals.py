"""What a site says of the scans that grading refused."""

from typing import Literal

from ocufed.messages import Release
from ocufed.records import Share

OutcomeGroup = Literal["converts", "does not convert", "no outcome"]
GROUP_NAMES: dict[OutcomeGroup, str] = {
    "converts": "Eyes that convert",
    "does not convert": "Eyes that don't convert",
    "no outcome": "Eyes without an outcome",
}


class Refusals(Release):
    """The share of its visits that each group of eyes lost. A group of few patients is left out."""

    by_outcome: dict[OutcomeGroup, Share]
