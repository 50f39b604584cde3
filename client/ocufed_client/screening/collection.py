"""A site's labelled images: images/<modality>/<class>/<patient>/<file>, or images.csv."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from ocufed.errors import UserError
from ocufed.messages import Array
from ocufed.screening.classes import MAX_CLASSES
from ocufed.splits import Part, Split, patient_hash
from ocufed_client.reading.folders import stamped_files, walk
from ocufed_client.reading.scan import Skipped
from ocufed_client.reading.sheets.ids import loose_id
from ocufed_client.reading.sheets.opt_out import opt_out_key, read_opt_outs
from ocufed_client.screening.labels import NO_CLASS, Label, read_labels
from ocufed_client.screening.store import PictureStore
from ocufed_client.site import Site

MISPLACED = "not in <modality>/<class>/<patient>/, where the modality is oct or fundus"
UNLISTED = "not listed in the sheet of classes, nor in <modality>/<class>/<patient>/"
OTHER_MODALITY = "its header names another modality than its folder or its row does"
COPY = "a copy of another image of its class"
CONFLICT = "the same image is also under another class; keep the right one"
RARE_CLASS = "its class has fewer patients here than policy.min_class_patients, by default 3"
SMALL_SITE = "the site has images of fewer patients than policy.min_patients, by default 10"


@dataclass(frozen=True)
class LabelledImage:
    path: Path
    key: int  # in the store
    label: str
    patient_id: str  # it means one patient under every class
    fingerprint: str


@dataclass(frozen=True)
class ClassSize:
    patients: int
    images: int


@dataclass(frozen=True)
class Collection:
    store: PictureStore
    images: tuple[LabelledImage, ...] = ()  # those that the study may use
    skipped: tuple[Skipped, ...] = ()

    @cached_property
    def classes(self) -> dict[str, ClassSize]:
        images = Counter(image.label for image in self.images)
        patients = _patients_by_class(self.images)
        return {name: ClassSize(patients[name], images[name]) for name in sorted(images)}


def load_collection(site: Site) -> Collection:
    """Bring the site's store of pictures up to date. Without any images it is empty."""
    store = PictureStore(site.pictures_file)
    if not (sources := site.image_sources()):
        if site.pictures_file.exists():
            site.pictures_file.unlink()
            site.page.unlink(missing_ok=True)
        return Collection(store)
    stamps, filed, skipped = _labelled_files(site)
    if opted_out := read_opt_outs(site):
        filed = {
            path: of for path, of in filed.items() if opt_out_key(of.patient_id) not in opted_out
        }

    entries = store.update({path: stamps[path] for path in filed})
    site.drop_page_older_than(site.pictures_file)
    copies: dict[tuple[str, str], list[LabelledImage]] = defaultdict(list)
    for entry in entries:
        given, patient = filed[entry.path], filed[entry.path].patient_id
        label = f"{given.modality or entry.likely_modality}/{given.disease}"
        if entry.reason or not label.startswith(entry.modality or ""):
            skipped.append(Skipped(entry.path, entry.reason or OTHER_MODALITY))
        else:
            image = LabelledImage(entry.path, entry.key, label, patient, entry.fingerprint)
            # Under differential privacy, one patient's files must not decide about another's.
            copies[entry.fingerprint, patient if site.settings.privacy else ""].append(image)

    images = []
    for same in copies.values():
        kept = 1 if len({image.label for image in same}) == 1 else 0
        images += same[:kept]
        skipped += [Skipped(image.path, COPY if kept else CONFLICT) for image in same[kept:]]

    patients = _patients_by_class(images)
    if len(patients) > MAX_CLASSES:
        raise UserError(f"{sources[-1]} is over the limit of {MAX_CLASSES} classes. Check it.")
    if site.settings.privacy:  # whether a patient counts must not depend on the others
        return Collection(store, tuple(images), tuple(skipped))
    policy = site.settings.policy
    rare = {name for name, count in patients.items() if count < policy.min_class_patients}
    skipped += [Skipped(image.path, RARE_CLASS) for image in images if image.label in rare]
    images = [image for image in images if image.label not in rare]
    if len({image.patient_id for image in images}) < policy.min_patients:
        skipped += [Skipped(image.path, SMALL_SITE) for image in images]
        images = []
    return Collection(store, tuple(images), tuple(skipped))


def require_images(site: Site, collection: Collection) -> None:
    """Raise `UserError` if the site has neither scans nor a usable image."""
    if not (collection.images or site.scan_sources()):
        reasons = Counter(skipped.reason for skipped in collection.skipped).most_common(3)
        why = "; ".join(f"{count:,} skipped: {reason}" for reason, count in reasons)
        raise UserError(f"No usable image in {site.image_sources()[-1]} ({why}).")


def _labelled_files(site: Site) -> tuple[dict[Path, str], dict[Path, Label], list[Skipped]]:
    """Return the files' stamps, their labels, and the files that have none.

    A file's own row in the sheet comes first, then its nearest folder's, then the folders' names.
    """
    folder, sheet = site.images_folder(), read_labels(site.images_sheet(), site.settings.columns)
    stamps = {Path(path): stamp for path, stamp in stamped_files(folder)} if folder else {}
    labels = {path: _from_folders(path.relative_to(folder)) for path in stamps if folder}
    reasons = dict.fromkeys(labels, UNLISTED if sheet.labels else MISPLACED)
    spellings = {loose_id(of.patient_id): of.patient_id for of in labels.values() if of}
    for listed in sorted(sheet.labels, key=lambda path: len(path.parts)):
        if label := sheet.labels[listed]:  # a spreadsheet may have changed how the id is written
            patient = spellings.get(loose_id(label.patient_id), label.patient_id)
            label = replace(label, patient_id=patient)
        for name, stamp in walk(str(listed)):
            stamps[path := Path(name)], labels[path], reasons[path] = stamp, label, NO_CLASS
    skipped = [Skipped(path, reasons[path]) for path, label in labels.items() if not label]
    return stamps, {path: of for path, of in labels.items() if of}, [*sheet.missing, *skipped]


def _from_folders(relative: Path) -> Label | None:
    """The class and the patient that a file's folders name."""
    try:
        modality, name, patient, _, *_ = relative.parts
        return Label.of(f"{modality}/{name}", patient)
    except ValueError:
        return None


def _patients_by_class(images: Sequence[LabelledImage]) -> Counter[str]:
    return Counter(label for label, _ in {(image.label, image.patient_id) for image in images})


@dataclass(frozen=True)
class Examples:
    """Images as columns of numbers, labelled in the order of one request's classes."""

    key: Array  # in the store
    label: Array  # the class's place in the request
    patient_hash: Array  # in [0, 1); it decides the split, and tells patients apart

    @classmethod
    def of(
        cls, images: Sequence[LabelledImage], classes: Sequence[str], split: Split, part: Part
    ) -> Examples:
        places = {name: place for place, name in enumerate(classes)}
        images = [image for image in images if image.label in places]
        every = cls(
            np.array([image.key for image in images], int),
            np.array([places[image.label] for image in images], int),
            np.array([patient_hash(image.patient_id) for image in images]),
        )
        return every[split.holds(part, every.patient_hash)]

    def __len__(self) -> int:
        return len(self.key)

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(self.key[rows], self.label[rows], self.patient_hash[rows])

    @property
    def patients(self) -> int:
        return len(np.unique(self.patient_hash))
