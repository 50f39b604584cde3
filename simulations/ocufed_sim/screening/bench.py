"""The benchmark's images and features, and studies on them without the cost of messages."""

import hashlib
import io
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any, cast

import numpy as np

from ocufed.errors import UserError
from ocufed.files import write_atomically
from ocufed.messages import Array, Attachments, Release, Request, Sums, Total
from ocufed.screening.architecture import ScreeningArchitecture
from ocufed.screening.encoder import Encoder
from ocufed.screening.model import Screener
from ocufed.settings import StudySettings, merged
from ocufed.splits import Part
from ocufed_client.devices import choose_device
from ocufed_client.features import fingerprint
from ocufed_client.privacy.gate import Gate
from ocufed_client.screening.client import ScreeningClient
from ocufed_client.screening.collection import Collection, Examples, LabelledImage, load_collection
from ocufed_client.screening.features import Extractor
from ocufed_client.screening.store import PictureStore
from ocufed_client.site import open_site
from ocufed_client.task import SiteData
from ocufed_server.screening.encoder import first_encoder
from ocufed_server.screening.increment import Increment
from ocufed_sim.experiments.runs import PooledStore

type Images = Mapping[str, Sequence[LabelledImage]]  # by site


class SharedExtractor(Extractor):
    """Serves all sites and studies. A frozen encoder's features are worked out once."""

    frozen_rows: Mapping[int, Array] = {}
    seconds = 0.0  # of the processor, that those took

    def features(
        self,
        architecture: ScreeningArchitecture,
        weights: Attachments,
        keys: Array,
        role: str = "branch",
        mirrored: bool = True,
    ) -> Array:
        if not self.frozen_rows:
            return super().features(architecture, weights, keys, role, mirrored)
        rows = np.array([self.frozen_rows[key] for key in keys.tolist()], float)
        return rows.reshape(len(keys), architecture.features)


@dataclass(frozen=True)
class DirectFederation:
    """Adds up the sites' replies, as the secure sum would."""

    sites: Sequence[ScreeningClient]

    def ask[S: Sums, R: Release](
        self, request: Request[S, R], attachments: Attachments
    ) -> Total[S, R]:
        replies = {each.site.name: each.answer(request, attachments) for each in self.sites}
        return Total(
            reduce(Sums.plus, (reply.sums for reply in replies.values())),
            tuple(replies),
            {name: reply.release for name, reply in replies.items() if reply.release},
            {name: reply.protection for name, reply in replies.items() if reply.protection},
        )

    def round_started(self, round: int, rounds: int) -> None:
        """Nobody is waiting for it."""

    def round_finished(self, round: int) -> None:
        """Nobody is waiting for it."""


@dataclass(frozen=True)
class Recipe:
    """How one study differs from the bench's own."""

    changes: Mapping[str, Any] = field(default_factory=dict)  # to the settings of screening
    images: Images | None = None
    site: type[ScreeningClient] = ScreeningClient
    increment: type[Increment] = Increment


@dataclass(frozen=True)
class Scores:
    """A model's answers for some images."""

    classes: tuple[str, ...]
    labels: Array  # the true classes' names
    probabilities: Array
    unfamiliarity: Array

    @property
    def is_right(self) -> Array:
        return np.array(self.classes)[self.probabilities.argmax(axis=1)] == self.labels

    @property
    def recalls(self) -> dict[str, float]:
        """Of each class that the model knows and that has images."""
        present = (name for name in self.classes if name in self.labels)
        return {name: float(self.is_right[self.labels == name].mean()) for name in present}


@dataclass(frozen=True)
class Bench:
    settings: StudySettings
    images: Images
    encoder: Encoder
    extractor: SharedExtractor
    part: Part  # whose patients are scored

    @property
    def classes(self) -> list[str]:
        return [name for added in self.settings.screening.increments for name in added]

    def only(self, is_kept: Callable[[str, LabelledImage], bool]) -> Images:
        """The images that pass a test of their site's name and themselves."""
        kept = {name: [i for i in held if is_kept(name, i)] for name, held in self.images.items()}
        return {name: held for name, held in kept.items() if held}

    def versions(self, recipe: Recipe, seed: int) -> Iterator[Screener]:
        """Yield the model after each increment. None is kept aside, whatever its damage."""
        changes = {"seed": seed, "screening": dict(recipe.changes)}
        settings = StudySettings.model_validate(merged(self.settings.model_dump(), changes))
        store, sites = cast(PictureStore, self.extractor.store), []
        for name, held in (recipe.images or self.images).items():
            data = SiteData(name, self.extractor.device, Collection(store, tuple(held)))
            sites.append(recipe.site(data, Gate()))
            sites[-1].extractor = self.extractor
        federation, model = DirectFederation(sites), None
        for added in settings.screening.increments:
            model = recipe.increment(federation, settings, model, added, self.encoder).run()
            yield model

    def at_once(self, classes: Sequence[str], images: Images, seed: int) -> Screener:
        """Return a model that has learnt these classes in one increment."""
        return next(self.versions(Recipe({"increments": [classes]}, images), seed))

    def scores(
        self, model: Screener, classes: Sequence[str], images: Images | None = None
    ) -> Scores:
        """Score the unseen patients' images of these classes."""
        every = [image for held in (images or self.images).values() for image in held]
        examples = Examples.of(every, classes, self.settings.split, self.part)
        if not len(examples):
            raise UserError(f"No {self.part} patient has {', '.join(classes)}. Change the split.")
        weights = model.encoder.attachments()
        features = self.extractor.features(model.metadata.architecture, weights, examples.key)
        return Scores(
            model.metadata.classes,
            np.array(classes)[examples.label],
            np.exp(model.log_probabilities(features)),
            model.unfamiliarity(features),
        )


def open_bench(data: Path, settings: StudySettings, part: Part, out: Path) -> Bench:
    """Prepare the images of the sites in `data`, and keep them and their features under `out`."""
    sources = (*data.glob("*/images"), *data.glob("*/images.*"))
    if not (folders := sorted({source.parent for source in sources})):
        raise UserError(f"{data} holds no site's folder with images/ in it. Check the path.")
    sites = {f.name: load_collection(open_site(f, out / "state" / f.name)) for f in folders}
    images = {
        name: [replace(image, key=image.key * len(sites) + at) for image in collection.images]
        for at, (name, collection) in enumerate(sites.items())
    }
    store = PooledStore([collection.store for collection in sites.values()])
    extractor = SharedExtractor(store, choose_device(None))
    bench = Bench(settings, images, first_encoder(settings), extractor, part)
    if bench.encoder.architecture.head_only:
        _read_features(bench, out / "state")
    return bench


def features_file(bench: Bench, out: Path) -> Path:
    """Where a frozen encoder's features of the bench's images are kept."""
    pictures = [image.fingerprint for held in bench.images.values() for image in held]
    weights = fingerprint(bench.encoder.architecture, bench.encoder.attachments())
    return (
        out / f"features-{hashlib.sha256(repr((weights, pictures)).encode()).hexdigest()[:8]}.npz"
    )


def _read_features(bench: Bench, out: Path) -> None:
    keys = np.array([image.key for held in bench.images.values() for image in held])
    if not (file := features_file(bench, out)).exists():
        started, encoder, content = time.process_time(), bench.encoder, io.BytesIO()
        rows = bench.extractor.features(encoder.architecture, encoder.attachments(), keys)
        np.savez(content, rows=rows.astype(np.float32), seconds=time.process_time() - started)
        write_atomically(file, content.getvalue(), mode=0o600)
    with np.load(file) as stored:
        bench.extractor.frozen_rows = dict(zip(keys.tolist(), stored["rows"], strict=True))
        bench.extractor.seconds = float(stored["seconds"])
