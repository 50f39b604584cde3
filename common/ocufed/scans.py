"""The prepared scan: what every scanner's volume is brought to before the model sees it."""

from typing import Literal

from ocufed.errors import UserError

# OCT volumes are flattened. Fundus photographs are not.
Modality = Literal["oct", "fundus"]

SLICES = 5
SLICE_GAP_MM = 0.12

ROWS = 128
COLUMNS = 256
WIDTH_MM = 5.12
ABOVE_MM = 0.48  # kept above the flattened Bruch's membrane
BELOW_MM = 0.16  # kept below it

PHOTOGRAPH_SIZE = 256  # a side of the square, in RGB

# Raised whenever preparing the same file gives other pixels. Models of this version exist, so the
# next one must be offered beside it. No release trained a model on version 1.
PREPARATION_VERSION = 2


def require_preparation(version: int, source: str) -> None:
    """Raise `UserError` unless scans can be prepared as they were for this model or checkpoint."""
    if version > PREPARATION_VERSION:
        raise UserError(f"{source} needs scans prepared by a newer ocufed. Upgrade it.")
    if version < PREPARATION_VERSION:
        raise UserError(
            f"{source} was trained on scans of preparation {version}, which is older than any "
            "release of ocufed. Train it again."
        )
