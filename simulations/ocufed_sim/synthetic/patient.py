"""What a patient brings beside their eyes: covariates, and the risk of a competing event."""

from dataclasses import dataclass

import numpy as np

MEAN_AGE = 75
SMOKING = {"never": 0.45, "former": 0.35, "current": 0.2}  # shares of the patients
COVARIATES = ("age", "sex", "smoking")


@dataclass(frozen=True)
class Patient:
    """A patient's true covariates. The age is that at the first scan."""

    age: int = MEAN_AGE
    sex: str = "F"
    smoking: str = "never"
    missing: tuple[str, ...] = ()  # the covariates that patients.csv leaves empty

    @property
    def decades(self) -> float:
        """The age, in decades above the mean."""
        return (self.age - MEAN_AGE) / 10

    @property
    def cells(self) -> tuple[str, ...]:
        """The covariates as patients.csv gives them."""
        return tuple(
            "" if name in self.missing else str(getattr(self, name)) for name in COVARIATES
        )


@dataclass(frozen=True)
class Covariates:
    """The factors by which covariates multiply an eye's pace. Sex has no effect."""

    decade_of_age: float = 1.5
    former_smoker: float = 1.3
    current_smoker: float = 2.0
    missing: float = 0.08  # the share of each covariate's values, lost completely at random

    def pace_factor(self, patient: Patient) -> float:
        smoking = {"never": 1.0, "former": self.former_smoker, "current": self.current_smoker}
        return float(self.decade_of_age**patient.decades * smoking[patient.smoking])


@dataclass(frozen=True)
class CompetingEvents:
    """Yearly hazards at the mean age. By default about a third of the eyes meet one first."""

    wet_amd: float = 0.055  # of each eye
    death: float = 0.06
    decade_of_age: float = 1.8  # multiplies both

    def years_until(self, hazard: float, patient: Patient, rng: np.random.Generator) -> float:
        """Draw from Gompertz's distribution, in which the hazard rises as the patient ages."""
        at_constant_hazard = rng.exponential(1 / hazard if hazard else np.inf)
        years = at_constant_hazard / self.decade_of_age**patient.decades
        rise = np.log(self.decade_of_age) / 10
        return float(np.log1p(rise * years) / rise if rise else years)


def draw_patient(covariates: Covariates | None, rng: np.random.Generator) -> Patient:
    missing = covariates.missing if covariates else 1
    return Patient(
        age=round(np.clip(rng.normal(MEAN_AGE, 8), 55, 95)),
        sex="F" if rng.random() < 0.6 else "M",
        smoking=list(SMOKING)[rng.multinomial(1, list(SMOKING.values())).argmax()],
        missing=tuple(name for name in COVARIATES if rng.random() < missing),
    )
