"""The benchmark's methods, each as a study of its own with the same number of steps."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import cast

import numpy as np

from ocufed.screening.config import MAX_STEPS_A_CLASS, ScreeningConfig
from ocufed.settings import StudySettings, merged
from ocufed.splits import patient_hash
from ocufed_client.devices import choose_device
from ocufed_client.privacy.gate import Gate
from ocufed_client.screening.client import ScreeningClient
from ocufed_client.screening.collection import Collection
from ocufed_client.screening.store import PictureStore
from ocufed_client.task import SiteData
from ocufed_server.screening.increment import Increment
from ocufed_sim.experiments.runs import PooledStore
from ocufed_sim.screening.baselines import (
    FineTuning,
    FineTuningSite,
    ICaRLSite,
    Limited,
    icarl_increments,
)

FEW_IMAGES = 10

Collections = dict[str, Collection]


@dataclass(frozen=True)
class Setup:
    settings: StudySettings
    sites: Sequence[ScreeningClient]
    increment: type[Increment] = Increment


def _sites(kind: type[Limited], data: Collections) -> list[Limited]:
    return [kind(SiteData(name, choose_device(None), each), Gate()) for name, each in data.items()]


def _setup(settings: StudySettings, data: Collections, **changes: object) -> Setup:
    changed = StudySettings.model_validate(merged(settings.model_dump(), {"screening": changes}))
    return Setup(changed, _sites(Limited, data))


def _class_rounds(config: ScreeningConfig, increments: Sequence[Sequence[str]]) -> int:
    """A study's steps, in units of `config.steps`."""
    return config.rounds * sum(accumulate(map(len, increments)))


def _joint(settings: StudySettings, data: Collections) -> Setup:
    """Set up joint training: all classes at once, on pooled images."""
    config = settings.screening
    images = tuple(
        replace(image, key=image.key * len(data) + at)
        for at, each in enumerate(data.values())
        for image in each.images
    )
    pooled = Collection(
        cast(PictureStore, PooledStore([each.store for each in data.values()])), images
    )
    classes = [name for increment in config.increments for name in increment]
    steps = config.steps * _class_rounds(config, config.increments) / len(classes)
    rounds = max(math.ceil(steps / MAX_STEPS_A_CLASS), config.rounds, 1)
    changes = {"increments": [classes], "rounds": rounds, "steps": steps / rounds}
    return _setup(settings, {"pooled": pooled}, **changes)


def _fundus_first(settings: StudySettings, data: Collections) -> Setup:
    config = settings.screening
    order = sorted(config.increments, key=lambda added: not added[0].startswith("fundus/"))
    scale = _class_rounds(config, config.increments) / _class_rounds(config, order)
    return _setup(settings, data, increments=order, steps=config.steps * scale)


def _ten_images(settings: StudySettings, data: Collections) -> Setup:
    """Set up a study in which each class after the first increment has ten training images."""
    sites = _sites(Limited, data)
    rng = np.random.default_rng(settings.seed)
    for name in (name for added in settings.screening.increments[1:] for name in added):
        training = [
            (site, image.key)
            for site in sites
            for image in site.site.data.images
            if image.label == name
            and settings.split.holds("training", np.array(patient_hash(image.patient_id)))
        ]
        for at in rng.permutation(len(training))[FEW_IMAGES:]:
            site, key = training[at]
            site.forgotten = {*site.forgotten, key}
    return Setup(settings, sites)


def _fine_tuning(settings: StudySettings, data: Collections) -> Setup:
    sites = _sites(FineTuningSite, data)
    return Setup(settings, sites, FineTuning)


def _icarl(settings: StudySettings, data: Collections) -> Setup:
    sites = _sites(ICaRLSite, data)
    return Setup(settings, sites, icarl_increments())


METHODS: dict[str, Callable[[StudySettings, Collections], Setup]] = {
    "ocufed": _setup,
    "joint": _joint,
    "no-l-md": lambda settings, data: _setup(settings, data, losses={"mutual": 0}),
    "closed-form": lambda settings, data: _setup(settings, data, rounds=0),
    "fine-tuning": _fine_tuning,
    "icarl": _icarl,
    "fundus-first": _fundus_first,
    "ten-images": _ten_images,
}
