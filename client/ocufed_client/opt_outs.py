"""What has become of each patient in opt_out.csv, and which models had learnt from them."""

from dataclasses import dataclass
from typing import Literal

from ocufed_client.experiments import site_experiments
from ocufed_client.preparing.store import ScanStore
from ocufed_client.reading.sheets.opt_out import opt_out_key, read_opt_outs
from ocufed_client.reading.sheets.table import quoted
from ocufed_client.screening.labels import read_labels
from ocufed_client.site import Site

Standing = Literal["removed", "still stored", "unknown"]
STANDINGS: dict[Standing, str] = {
    "removed": "is left out of every reply.",
    "still stored": "is left out of every reply, and leaves the store when the client or "
    "`client check` next reads the data.",
    "unknown": "matches no patient whose scans or images were read here. Check the id.",
}


@dataclass(frozen=True)
class OptOutStatus:
    row: int
    patient_id: str
    standing: Standing
    learnt_by: tuple[str, ...]  # the experiments whose training used the patient
    perhaps_learnt_by: tuple[str, ...]  # those with a model that is older than the site's record
    models: tuple[str, ...]  # the site's copies of all their models

    def __str__(self) -> str:
        sentences = [
            f"Patient {quoted(self.patient_id)} (row {self.row}) {STANDINGS[self.standing]}"
        ]
        if self.learnt_by:
            sentences.append(f"Experiments that had learnt from them: {', '.join(self.learnt_by)}.")
        if self.perhaps_learnt_by:
            sentences.append(f"Experiments that may have: {', '.join(self.perhaps_learnt_by)}.")
        if self.models:
            sentences.append(f"Their models: {', '.join(self.models)}.")
        if not (self.learnt_by or self.perhaps_learnt_by or self.standing == "unknown"):
            sentences.append("No model had learnt from them.")
        return " ".join(sentences)


def opt_out_statuses(site: Site) -> list[OptOutStatus]:
    if not (listed := read_opt_outs(site)):
        return []
    stored, known = set[str](), set[str]()
    if site.store_file.exists():
        with ScanStore(site.store_file) as store:
            stored, known = store.patient_keys()
    if images := site.images_folder():
        known |= {opt_out_key(patient.name) for patient in images.glob("*/*/*/")}
    labels = read_labels(site.images_sheet(), site.settings.columns).labels
    known |= {opt_out_key(label.patient_id) for label in labels.values() if label}
    records = {each: each.patients() for each in site_experiments(site.state)}

    def status(key: str) -> OptOutStatus:
        sure = [each for each, patients in records.items() if key in patients.hashes]
        unsure = [each for each, of in records.items() if not (of.is_complete or each in sure)]
        standing: Standing = "removed" if key in known or sure else "unknown"
        return OptOutStatus(
            row=listed[key].row,
            patient_id=listed[key].patient_id,
            standing="still stored" if key in stored else standing,
            learnt_by=tuple(each.name for each in sure),
            perhaps_learnt_by=tuple(each.name for each in unsure),
            models=tuple(str(file) for each in sure + unsure for file in each.model_files()),
        )

    return [*map(status, listed)]


def opt_out_summary(site: Site) -> str | None:
    """Sum the opt-outs up for the terminal and the log, without naming a patient."""
    if not (statuses := opt_out_statuses(site)):
        return None
    sentences = [f"Patients listed as opted out, and not used: {len(statuses):,}."]
    if names := sorted({name for each in statuses for name in each.learnt_by}):
        sentences.append(f"Experiments that had learnt from some of them: {', '.join(names)}.")
    if rows := [each.row for each in statuses if each.standing == "unknown"]:
        sentences.append(f"Rows that match no patient: {len(rows):,}, such as row {rows[0]}.")
    return " ".join([*sentences, "`client status` has the details."])


def erase_opted_out(site: Site) -> None:
    """Take the listed patients out of the stores now, without waiting for a request."""
    if site.store_file.exists():
        with ScanStore(site.store_file) as store:
            store.erase(read_opt_outs(site).keys())
        site.drop_page_older_than(site.store_file)
    if site.pictures_file.exists():
        from ocufed_client.screening.collection import load_collection  # a slow import

        load_collection(site).store.close()
