"""The sites and settings of the parts that train whole studies."""

from dataclasses import dataclass
from pathlib import Path

from ocufed.settings import StudySettings, load_settings
from ocufed_sim.experiments.adaptation import Bench
from ocufed_sim.experiments.anatomy import SOURCE, TARGET, anatomy_plans
from ocufed_sim.synthetic.cohort import demo_plans
from ocufed_sim.synthetic.real_patients import real_patients
from ocufed_sim.synthetic.site import SitePlan


@dataclass(frozen=True)
class Cohorts:
    folder: Path  # where they are kept between runs
    data: Path | None  # real B-scans to draw the disease on
    patients: int
    unseen: int
    config: Path | None

    @property
    def anatomy(self) -> str:
        return "real anatomy" if self.data else "drawn anatomy"

    def plans(self, seed: int) -> list[SitePlan]:
        if self.data:
            return anatomy_plans(self.data, seed, self.patients)
        return demo_plans(seed, self.patients)

    def bench(self) -> Bench:
        if not self.data:
            return Bench(self.unseen, self.folder)
        retinas = {at: real_patients(self.data, at, "normal", "test") for at in (SOURCE, TARGET)}
        return Bench(self.unseen, self.folder, retinas)

    def settings(self, seed: int) -> StudySettings:
        return load_settings(config=self.config, seed=seed, default_preset="quick")
