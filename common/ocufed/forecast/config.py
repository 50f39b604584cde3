"""How the forecast is built and trained. Sites are sent these values, so each is bounded."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StringConstraints

from ocufed.forecast.covariates import MAX_COVARIATES
from ocufed.forecast.time import Horizons
from ocufed.optimisation import MAX_STEPS, Optimiser, Weight
from ocufed.plugins import NAME
from ocufed.records import Names, Record, added_later
from ocufed.scans import Modality

MAX_PAIRS = 256

Columns = Annotated[Names, AfterValidator(lambda names: (*dict.fromkeys(map(str.lower, names)),))]
Endpoint = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=80)]

# The weights of installed losses, by name.
OwnLosses = Annotated[dict[Annotated[str, Field(pattern=NAME)], Weight], Field(max_length=20)]


class LossWeights(Record):
    """The weight of each term of `losses.total_loss`."""

    classification: Weight = 1
    consistency: Weight = 1
    ranking: Weight = 1
    horizons: Weight = 2
    within_eye: Weight = 1
    label_free_consistency: Weight = 0  # without labels, L_cns is least where nobody converts
    label_free_ranking: Weight = 1
    progression: Weight = added_later(0)
    spread: Weight = added_later(0)


class ForecastConfig(Record):
    """The `forecast` section of study.yaml."""

    modality: Modality = added_later("oct")
    rows: int = Field(ge=32, le=512)
    columns: int = Field(ge=32, le=512)
    frozen_groups: int = Field(ge=0, le=100)
    frozen_depthwise: bool = False
    outer_retina: bool = added_later(False)
    early_stage: bool = added_later(False)
    depth_profile: bool = False
    drusen_measures: bool = added_later(True)  # replace the encoder, if all outcomes are private
    drusen_weight: Weight = added_later(0)  # of those measures, beside a trained encoder
    rounds: int = Field(ge=1, le=10_000)
    steps: int = Field(ge=1, le=MAX_STEPS)
    pairs: int = Field(ge=2, le=MAX_PAIRS)
    long_gaps: bool = added_later(False)  # whether pairs of visits that lie far apart are favoured
    optimiser: Optimiser = added_later("adamw")
    learning_rate: float = Field(gt=0, le=1)
    schedule: Literal["cosine", "cyclic"] = "cosine"
    closed_form: bool = True
    adapt: bool = True  # whether eyes without outcomes train the model
    check_outcomes: bool = added_later(True)  # whether a sheet that disagrees is set aside
    losses: LossWeights = LossWeights()
    own_losses: OwnLosses = added_later({})
    proximal_mu: Weight = added_later(0)  # above 0, FedProx
    server_learning_rate: float = added_later(1, gt=0, le=10)
    server_momentum: float = added_later(0, ge=0, lt=1)  # above 0, FedAvgM
    compress: bool = added_later(False)  # whether updates and weights are rounded to fewer bits
    subgroups: Names = added_later((), max_length=20)  # `scanner`, or columns of patients.csv
    covariates: Columns = added_later((), max_length=MAX_COVARIATES)  # columns of patients.csv
    endpoint: Endpoint | None = added_later(None)  # the event's name
    horizons: Horizons | None = added_later(None)  # months


# For `quick` and `standard`, which differ in the size of their encoders.
DEFAULT = ForecastConfig(
    rows=64,
    columns=128,
    frozen_groups=2,
    frozen_depthwise=True,
    outer_retina=True,
    early_stage=True,
    drusen_weight=2,
    rounds=12,
    steps=60,
    pairs=8,
    long_gaps=True,
    optimiser="muon",
    learning_rate=3.5e-4,
    losses=LossWeights(progression=2, spread=0.6),
)
PAPER = ForecastConfig(
    rows=224,
    columns=224,
    frozen_groups=0,
    rounds=200,
    steps=300,
    pairs=16,
    learning_rate=1e-4,
    schedule="cyclic",
    closed_form=False,
    losses=LossWeights(horizons=0, within_eye=0, label_free_consistency=1),
)
