"""The description from which a network is built."""

from typing import Annotated

from pydantic import Field

from ocufed.records import Record, added_later
from ocufed.scans import Modality

EncoderName = Annotated[str, Field(pattern=r"^\w[\w.-]*$", max_length=100)]
Mean = Annotated[float, Field(ge=0, le=1)]
Deviation = Annotated[float, Field(ge=0.001, le=10)]


class Normalisation(Record):
    """What an encoder expects of pixels in [0, 1]: for red, green and blue, (x - mean) / std."""

    mean: tuple[Mean, Mean, Mean]
    std: tuple[Deviation, Deviation, Deviation]


class Architecture(Record):
    """All that is needed to build the network, without a model hub."""

    encoder: EncoderName
    frozen_groups: int = Field(ge=0, le=100)
    frozen_depthwise: bool
    rows: int = Field(ge=32, le=512)
    columns: int = Field(ge=32, le=512)
    features: int = Field(ge=1, le=4096)
    depth_profile: bool = False  # whether the features end with the mean of each row of the scan
    private: bool = False  # whether only the hyperplane is trained, under differential privacy
    modality: Modality = added_later("oct")
    outer_retina: bool = added_later(False)  # whether the input is cropped to it
    early_stage: bool = added_later(False)  # whether the encoder ends at a stride of 16
    drusen_weight: float = added_later(0, ge=0, le=100)  # of the measures of drusen, in the score
    normalisation: Normalisation | None = added_later(None)  # None is ImageNet's, for grey
