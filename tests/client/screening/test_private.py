"""What a private site's stored screening releases answer, and what they must not."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from ocufed.screening.architecture import ScreeningArchitecture
from ocufed.screening.requests import CountImages, SumClassMoments, TallyImages
from ocufed.splits import Split
from ocufed_client.features import fingerprint
from ocufed_client.privacy import gaussian
from ocufed_client.privacy.budget import Budget
from ocufed_client.privacy.gate import Gate
from ocufed_client.privacy.ledger import Ledger
from ocufed_client.privacy.settings import Privacy
from ocufed_client.screening.bounded import BoundedAnswers
from ocufed_client.screening.collection import LabelledImage, load_collection
from ocufed_client.site import open_site
from ocufed_sim.screening.images import write_images
from tests import scored_sites

ARCHITECTURE = ScreeningArchitecture(**scored_sites.ARCHITECTURE.model_dump())
CLASSES = "oct/a", "oct/b"
IMAGES = [LabelledImage(None, key, CLASSES[key % 2], str(key), "") for key in range(400)]
WEIGHTS = {"trunk": np.zeros(1), "branch": np.zeros(1)}
RIGHT, WRONG = np.array([-1.0, 0, 1, 0]), np.array([1.0, 0, -1, 0])
TALLY = TallyImages(
    round=0, classes=CLASSES, split=Split(), architecture=ARCHITECTURE, temperature=1
)


@pytest.fixture
def budget(tmp_path, monkeypatch):
    monkeypatch.setattr(gaussian, "standard_noise", np.zeros)
    return Budget(Privacy(epsilon=50), tmp_path, "screening", 1)


def site(budget, images=IMAGES):
    extractor = SimpleNamespace(features=lambda _, __, keys: keys[:, None] % 2 - 0.5)
    return BoundedAnswers(images, extractor, Gate(budget=budget))


def accuracies(budget, *heads):
    return [site(budget).metrics(TALLY, WEIGHTS | {"head": head}).accuracy for head in heads]


def test_another_head_is_scored_afresh_and_the_same_one_for_free(budget, tmp_path):
    assert accuracies(budget, RIGHT, WRONG, RIGHT) == [1, 0, 1]
    assert len(Ledger.read(tmp_path).charges) == 2


def test_a_release_stored_without_its_head_is_free_for_the_first_head_alone(budget, tmp_path):
    key = CLASSES, Split(), fingerprint(ARCHITECTURE, WEIGHTS)
    budget.remember(key, {"tallies": np.array([[3.0, 1]])})
    assert accuracies(budget, RIGHT, WRONG, RIGHT) == [0.75, 0, 0.75]
    assert len(Ledger.read(tmp_path).charges) == 1


def test_a_class_that_comes_later_is_counted_again_and_no_other_is(budget, tmp_path):
    def offered(images, missing=()):
        request = CountImages(round=0, classes=CLASSES, split=Split(), missing=missing)
        return site(budget, images).count(request, {}).release.classes

    assert offered(IMAGES[::2]) == offered(IMAGES) == CLASSES[:1]
    assert offered(IMAGES, missing=CLASSES[1:]) == offered(IMAGES, missing=CLASSES) == CLASSES
    assert len(Ledger.read(tmp_path).charges) == 2


def test_centring_a_small_class_adds_no_noise_to_its_mean(tmp_path, monkeypatch):
    """The oracle is the Gaussian mechanism on the features as they are, at the same cost."""
    rng, size = np.random.default_rng(0), 1536
    monkeypatch.setattr(gaussian, "standard_noise", rng.standard_normal)
    features = rng.normal(size=size) + 0.4 * rng.normal(size=(80, size))
    extractor = SimpleNamespace(features=lambda _, __, keys: features[keys])
    gate = Gate(budget=Budget(Privacy(epsilon=16), tmp_path, "screening", 1))
    answers = BoundedAnswers(IMAGES[:80:2], extractor, gate)
    asked = {"round": 0, "classes": CLASSES, "split": Split()}
    answers.count(CountImages(**asked), {})
    architecture = ARCHITECTURE.changed(features=size)
    sums = answers.moments(SumClassMoments(architecture=architecture, **asked), WEIGHTS)

    precision, count = Ledger.read(tmp_path).charges[-1].precision, sums.counts[0]
    plain = np.linalg.norm(features[0]) * np.sqrt(size / precision) / count
    assert np.linalg.norm(sums.totals[0] / count - features.mean(axis=0)) < 1.15 * plain


def test_one_patients_copy_never_removes_another_patients_image(tmp_path):
    write_images(tmp_path, {"oct/normal": 2})
    (tmp_path / "site.yaml").write_text("privacy: {epsilon: 8}")
    before = load_collection(open_site(tmp_path)).images
    for label in ("normal", "dme"):
        shutil.copytree(before[0].path.parent, tmp_path / "images/oct" / label / f"a {label} copy")
    after = load_collection(open_site(tmp_path)).images
    assert {each.path for each in before} < {each.path for each in after}
