"""The description from which screening's encoder is built."""

from ocufed.model.architecture import Architecture
from ocufed.records import added_later


class ScreeningArchitecture(Architecture):
    # Whether this is the study's `frozen_encoder`, which is read at several depths.
    frozen: bool = added_later(False)
    tuned: bool = added_later(False)  # whether its last groups are fine-tuned all the same

    @property
    def head_only(self) -> bool:
        """Whether training leaves all of the encoder alone."""
        return self.frozen and not self.tuned
