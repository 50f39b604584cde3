"""Increments on drawn features, where the best possible answers are known."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from ocufed.errors import UserError
from ocufed.screening.architecture import ScreeningArchitecture
from ocufed.screening.encoder import pooled
from ocufed.screening.requests import CountImages
from ocufed.settings import load_settings
from ocufed.splits import Split, patient_hash
from ocufed_client.privacy.gate import Gate
from ocufed_client.screening.client import ScreeningClient
from ocufed_client.screening.collection import Collection, LabelledImage
from ocufed_client.task import SiteData
from ocufed_server.screening.encoder import first_encoder
from ocufed_sim.screening.bench import Bench, Recipe, SharedExtractor
from tests import scored_sites

SIZE, CPU = 200, torch.device("cpu")
CLASSES = "oct/a", "oct/b", "oct/c"


def images_of(name, **parts):
    """One image each of so many patients in each part of the split."""
    ids = [f"{name}{at}" for at in range(900)]
    hashes = np.array([*map(patient_hash, ids)])
    rows = [np.flatnonzero(Split().holds(part, hashes))[:count] for part, count in parts.items()]
    first = 1000 * CLASSES.index(name)
    return [LabelledImage(None, first + at, name, ids[at], ids[at]) for at in np.hstack(rows)]


@pytest.mark.parametrize("rounds", [0, 3])
def test_a_class_of_five_patients_at_a_site_of_its_own_is_not_outvoted(rounds, monkeypatch):
    images = {
        name: images_of(name, training=count, validation=10, test=100)
        for name, count in zip(CLASSES, (100, 100, 5), strict=True)
    }
    extractor, rng = SharedExtractor(None, CPU), np.random.default_rng(0)
    extractor.frozen_rows = {
        image.key: rng.normal(size=SIZE) + 4 * np.eye(SIZE)[at]
        for at, name in enumerate(CLASSES)
        for image in images[name]
    }
    fields = scored_sites.ARCHITECTURE.model_dump() | {"features": SIZE, "frozen": True}
    weights = {"trunk": np.zeros(1, "f"), "branch": np.zeros(0, "f")}
    encoder = SimpleNamespace(
        architecture=ScreeningArchitecture(**fields), attachments=weights.copy
    )
    bench = Bench(load_settings("quick"), images, encoder, extractor, "test")
    recipe = Recipe({"increments": [CLASSES[:2], CLASSES[2:]], "rounds": rounds})

    def worst_recall():
        *_, model = bench.versions(recipe, seed=0)
        return min(bench.scores(model, CLASSES).recalls.values())

    assert worst_recall() > 0.75
    monkeypatch.setattr("ocufed_server.screening.increment._handicap", lambda *_: 0)
    assert worst_recall() < 0.5


@pytest.mark.parametrize(
    ("training", "validation", "used"), [(3, 2, 3), (2, 1, 3), (2, 0, 0), (2, 3, 0), (1, 2, 0)]
)
def test_a_class_one_patient_short_borrows_those_too_few_to_validate(training, validation, used):
    images = images_of("oct/a", training=training, validation=validation, test=5)
    site = ScreeningClient(SiteData("a", CPU, Collection(None, tuple(images))), Gate())
    request = CountImages(round=0, classes=["oct/a"], split=Split())
    assert site.answer(request, {}).sums.patients.tolist() == [used]
    assert len(site.examples(request, "validation")) == (validation if validation > 2 else 0)


def test_only_the_last_part_of_the_features_sees_the_pictures_sides():
    maps = torch.randn(1, 8, 16, 16, generator=torch.Generator().manual_seed(0))
    changed = maps.clone()
    changed[:, 0, :, :6] += 5
    is_same = pooled([maps] * 2).isclose(pooled([changed] * 2)).view(3, 8).all(dim=1)
    assert is_same.tolist() == [True, True, False]


def test_a_missing_file_names_screenings_own_key(tmp_path):
    (tmp_path / "study.yaml").write_text("screening: {frozen_weights: gone.pth}")
    with pytest.raises(UserError, match=r"Mend 'screening\.frozen_weights'"):
        first_encoder(load_settings(config=tmp_path / "study.yaml"))
