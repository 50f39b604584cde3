"""The benchmark's methods, each as a study of its own with the same number of steps."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate

from ocufed.screening.config import MAX_STEPS_A_CLASS, ScreeningConfig
from ocufed_sim.screening.baselines import (
    CrossEntropySite,
    FineTuning,
    ICaRLSite,
    PlainReplay,
    icarl_increments,
)
from ocufed_sim.screening.bench import Bench, Recipe


def _class_rounds(config: ScreeningConfig, increments: Sequence[Sequence[str]]) -> int:
    """A study's steps, in units of `config.steps`."""
    return config.rounds * sum(accumulate(map(len, increments)))


def _joint(bench: Bench) -> Recipe:
    """All classes at once, on pooled images."""
    config = bench.settings.screening
    steps = config.steps * _class_rounds(config, config.increments) / len(bench.classes)
    rounds = max(math.ceil(steps / MAX_STEPS_A_CLASS), config.rounds, 1)
    changes = {"increments": [bench.classes], "rounds": rounds, "steps": steps / rounds}
    return Recipe(changes, {"pooled": [image for held in bench.images.values() for image in held]})


def _fundus_first(bench: Bench) -> Recipe:
    config = bench.settings.screening
    order = sorted(config.increments, key=lambda added: not added[0].startswith("fundus/"))
    scale = _class_rounds(config, config.increments) / _class_rounds(config, order)
    return Recipe({"increments": order, "steps": config.steps * scale})


METHODS: dict[str, Callable[[Bench], Recipe]] = {
    "ocufed": lambda _: Recipe(),
    "no-l-md": lambda _: Recipe({"losses": {"mutual": 0}}),
    "replay": lambda _: Recipe(site=CrossEntropySite, increment=PlainReplay),
    "closed-form": lambda _: Recipe({"rounds": 0}),
    "fine-tuning": lambda _: Recipe(site=CrossEntropySite, increment=FineTuning),
    "icarl": lambda _: Recipe(site=ICaRLSite, increment=icarl_increments()),
    "joint": _joint,
    "fundus-first": _fundus_first,
}
