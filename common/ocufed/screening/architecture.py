"""The description from which screening's encoder is built."""

from ocufed.model.architecture import Architecture
from ocufed.records import added_later


class ScreeningArchitecture(Architecture):
    # Whether the encoder keeps its pretrained weights, and is read at several depths.
    frozen: bool = added_later(False)
