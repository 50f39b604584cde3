"""A site's folder, and the settings in its site.yaml."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BeforeValidator, ConfigDict, Field, StringConstraints, field_validator

from ocufed.errors import UserError
from ocufed.files import make_private
from ocufed.records import Record
from ocufed.scans import Modality
from ocufed.yaml_files import checked, read_yaml
from ocufed_client.privacy.settings import Policy, Privacy
from ocufed_client.reading import reasons
from ocufed_client.reading.folders import stamp_of

if TYPE_CHECKING:
    from ocufed.tasks import Task

SHEET_SUFFIXES = (".csv", ".xlsx")
SHEET_LOOKALIKES = (".xls", ".xlsm", ".xlsb", ".ods", ".numbers", ".tsv", ".txt")
ELSEWHERE = re.compile(
    r"(?<![a-z])(dis[ck]|onh|rnfl|optic nerve|papill\w*|anterior|cornea)(?![a-z])", re.IGNORECASE
)
MACULA = re.compile(r"ma[ck]ul|fove|wide", re.IGNORECASE)
MISNAMED_OPT_OUT = re.compile(
    r"(?!opt_out\.(csv|xlsx)$)(\w[\w -]*)?opt(ed)?[ _-]*out.*\.(csv|tsv|txt|xls\w?|ods)",
    re.IGNORECASE,
)

STORE_FILE = "scans.sqlite"

DateOrder = Literal["day-first", "month-first", "year-first"]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
OneOrMore = Annotated[
    tuple[Text, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
]


class ColumnNames(Record):
    """The headings of the site's own sheets, where they differ from ours."""

    patient_id: Text | None = None
    eye: Text | None = None
    conversion_date: Text | None = None
    last_visit_date: Text | None = None
    competing_date: Text | None = None
    from_: Text | None = Field(default=None, alias="from")
    until: Text | None = None
    path: Text | None = None
    date: Text | None = None
    scanner: Text | None = None
    class_: Text | None = Field(default=None, alias="class")


class ProtocolFilter(Record):
    """Which scans to use, by words in the protocol names that `client check` lists."""

    include: OneOrMore = ()
    exclude: OneOrMore = ()

    def objection(self, protocol: str, modality: Modality = "oct") -> str | None:
        """Return why scans of this protocol are left out, or None if they are used.

        A disc cube has a macular cube's geometry, and could take its place as the day's last scan.
        """
        included = mentions(protocol, self.include)
        if mentions(protocol, self.exclude) or (self.include and not included):
            return reasons.LEFT_OUT
        is_elsewhere = ELSEWHERE.search(protocol) and not MACULA.search(protocol)
        if is_elsewhere and modality == "oct" and not included:
            return reasons.OTHER_PART
        return None


def mentions(protocol: str, phrases: Iterable[str]) -> bool:
    return any(phrase.casefold() in protocol.casefold() for phrase in phrases)


class SiteSettings(Record):
    """site.yaml. Paths are absolute, or relative to the site's folder."""

    model_config = ConfigDict(coerce_numbers_to_str=True)  # a worksheet may be called 2024

    outcomes_use: Literal["train", "evaluate"] = "train"
    device: Text | None = None
    compile: bool = False
    proxy: Text | None = None
    scans: OneOrMore = ("scans",)
    images: Text | None = None
    outcomes: Text | None = None
    cohort: Text | None = None
    opt_out: Text | None = None
    worksheet: Text | None = None
    columns: ColumnNames = ColumnNames()
    date_order: DateOrder | None = None
    protocols: ProtocolFilter = ProtocolFilter()
    policy: Policy = Policy()
    privacy: Privacy | None = None

    @field_validator("privacy", mode="before")
    @classmethod
    def _require_budget(cls, given: object) -> object:
        """Refuse an empty `privacy` key, which would otherwise turn privacy off unnoticed."""
        if not isinstance(given, dict | Privacy):
            raise ValueError("write it as {epsilon: 8, delta: 1.0e-5}, or remove the key")
        return given


@dataclass(frozen=True)
class Site:
    name: str
    folder: Path
    state: Path
    settings: SiteSettings

    @property
    def store_file(self) -> Path:
        return self.state / STORE_FILE

    @property
    def pictures_file(self) -> Path:
        return self.state / "images.sqlite"

    @property
    def page(self) -> Path:
        """The thumbnails that `client check` writes."""
        return self.state / "check.html"

    def drop_page_older_than(self, store: Path) -> None:
        """Delete the page if the store is newer, since it may show a patient who has withdrawn."""
        with suppress(FileNotFoundError):
            if self.page.stat().st_mtime_ns <= store.stat().st_mtime_ns:
                self.page.unlink()

    def tasks(self) -> dict[str, Task]:
        """The tasks that the policy lists and the site has data for, by name."""
        from ocufed.tasks import load_task  # a slow import

        held = {"scans": self.scan_sources(), "images": self.image_sources()}
        listed = {name: load_task(name) for name in self.settings.policy.tasks}
        return {name: task for name, task in listed.items() if held[task.data]}

    def scan_sources(self) -> list[Path]:
        """The folders that hold scans, and the sheets that list some.

        All must be there, or a drive that is not mounted would empty the store.
        """
        listed = manifest_in(self.folder)
        is_expected = "scans" in self.settings.model_fields_set or self._has("scans")
        if not is_expected:
            if listed or (self.image_sources() and not self.outcomes_file()):
                return listed
            self._sheet("scans", None)  # refuses a sheet that just misses its name
        named = [self._existing("scans", name) for name in self.settings.scans]
        return list(dict.fromkeys(named + listed))

    def scan_folders(self) -> list[Path]:
        return [source for source in self.scan_sources() if not is_sheet(source)]

    def scan_sheets(self) -> list[Path]:
        return [source for source in self.scan_sources() if is_sheet(source)]

    def images_folder(self) -> Path | None:
        if self.settings.images is None and not self._has("images"):
            return None
        named = self._existing("images", self.settings.images or "images")
        return None if is_sheet(named) else named_folder(named)

    def images_sheet(self) -> Path | None:
        """The sheet of class labels: the one that site.yaml names, or else images.csv."""
        named = self.settings.images and self._existing("images", self.settings.images)
        if named and is_sheet(named):
            return named
        return _exact_file(self.folder, "images", SHEET_SUFFIXES)

    def image_sources(self) -> list[Path]:
        return [source for source in (self.images_folder(), self.images_sheet()) if source]

    def _has(self, name: str) -> bool:
        """Whether the folder has this entry, even as a link to a drive that is not mounted."""
        return os.path.lexists(self.folder / name)

    def outcomes_file(self) -> Path | None:
        return self._sheet("outcomes", self.settings.outcomes)

    def cohort_file(self) -> Path | None:
        return self._sheet("cohort", self.settings.cohort)

    def opt_out_file(self) -> Path | None:
        if self.settings.opt_out is None:
            for path in sorted(self.folder.iterdir()):
                if MISNAMED_OPT_OUT.fullmatch(path.name):
                    raise UserError(
                        f"{path} would not be read. Save it as opt_out.csv or opt_out.xlsx, or "
                        "move it out of the folder."
                    )
        return self._sheet("opt_out", self.settings.opt_out)

    def sheet_stamps(self) -> str:
        """A text that changes whenever one of the site's sheets does."""
        sheets = self.outcomes_file(), self.cohort_file(), self.images_sheet(), *self.scan_sheets()
        return stamps(*sheets) + self.opt_out_stamp()

    def opt_out_stamp(self) -> str:
        return stamps(self.opt_out_file())

    def _sheet(self, key: str, name: str | None) -> Path | None:
        if name is not None:
            return self._existing(key, name)
        return _optional_file(self.folder, key, SHEET_SUFFIXES, SHEET_LOOKALIKES)

    def _existing(self, key: str, name: str) -> Path:
        path = self.folder / os.path.expanduser(name)  # noqa: PTH111 (Path's raises on ~draft.csv)
        if not path.exists():
            raise UserError(f"{path} does not exist. Put it there, or set '{key}' in site.yaml.")
        return path


def open_site(folder: Path, state: Path | None = None) -> Site:
    """Read the site's settings and make its state folder, which only the owner may enter."""
    if not folder.is_dir():
        raise UserError(
            f"{folder} is not a folder. Name the site's folder, with its scans or images."
        )
    folder = named_folder(folder)
    settings = read_site_settings(folder)
    state = folder / "state" if state is None else state.absolute()
    try:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        make_private(state, 0o700)
    except OSError as error:
        raise UserError(
            f"{state} can't be made private for the client's own files ({error.strerror}). "
            "Make it a folder, or a link to one, that this user owns and may write to."
        ) from error
    return Site(folder.name, folder, state, settings)


def stamps(*files: Path | None) -> str:
    return "".join(f"{file.name} {stamp_of(file.stat())}\n" for file in files if file)


def named_folder(folder: Path) -> Path:
    """The absolute path, whose last part is the site's name. A link keeps its own name."""
    return Path(os.path.abspath(folder))  # noqa: PTH100


def is_sheet(path: Path) -> bool:
    """Whether the file is a sheet. Of .txt files only scans.txt is, since exports hold notes."""
    is_note = path.suffix.lower() == ".txt" and path.stem.lower() != "scans"
    is_table = path.suffix.lower() in SHEET_SUFFIXES + SHEET_LOOKALIKES
    return is_table and not is_note and path.is_file()


def manifest_in(folder: Path) -> list[Path]:
    """The folder's scans.csv or scans.xlsx, if it has one."""
    file = _exact_file(folder, "scans", SHEET_SUFFIXES)
    return [file] if file else []


def patients_file(folder: Path) -> Path | None:
    return _optional_file(folder, "patients", SHEET_SUFFIXES, SHEET_LOOKALIKES)


def read_site_settings(folder: Path) -> SiteSettings:
    file = _optional_file(folder, "site", (".yaml", ".yml"), (".yaml.txt", ".yml.txt"))
    return checked(SiteSettings, read_yaml(file), file) if file else SiteSettings()


def _optional_file(
    folder: Path, stem: str, suffixes: tuple[str, ...], lookalikes: tuple[str, ...]
) -> Path | None:
    """Find the file in any letter case. A name that nearly matches raises an error."""
    if file := _exact_file(folder, stem, suffixes):
        return file
    for path in sorted(folder.iterdir()):
        name = path.name.lower()
        if name.startswith(stem.removesuffix("s")) and name.endswith(suffixes + lookalikes):
            proper = " or ".join(stem + end for end in suffixes)
            raise UserError(
                f"{path} would not be read. Save it as {proper}, or move it out of the folder."
            )
    return None


def _exact_file(folder: Path, stem: str, suffixes: tuple[str, ...]) -> Path | None:
    names = [stem + end for end in suffixes]
    found = sorted(path for path in folder.iterdir() if path.name.lower() in names)
    if len(found) > 1:
        raise UserError(f"{folder} has both {found[0].name} and {found[1].name}. Keep one.")
    return found[0] if found else None
