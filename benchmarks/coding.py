"""What it costs in CcI that weights and updates travel in few bits."""

from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
from torch import Tensor

from benchmarks.cohorts import Cohorts
from benchmarks.measuring import Row
from ocufed_sim.experiments.runs import changed, trained


def coding(folder: Path, cohorts: Cohorts) -> Iterator[Row]:
    bench, plans = cohorts.bench(), cohorts.plans(0)
    hospitals = [bench.hospital(plan) for plan in plans]

    def cindex(compress: bool) -> float:
        settings = changed(cohorts.settings(0), forecast={"compress": compress})
        return bench.mean_cindex(trained(hospitals, settings, folder), plans)

    coded = cindex(compress=True)
    with (
        patch.object(Tensor, "half", Tensor.float),
        patch("ocufed.secure_sum.NARROW_TYPE", np.float16),  # which no reply has
    ):
        exact = cindex(compress=False)
    work = f"CcI on unseen patients with `compress`, {cohorts.anatomy}"
    yield work, f"{coded:.4f}", f"32 bits down and 64 up: {exact:.4f}", f"{coded - exact:+.4f}"
