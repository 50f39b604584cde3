"""Screening at the coordinator: a study's increments, and one model file for each version."""

from collections.abc import Sequence

from ocufed.errors import UserError
from ocufed.files import keep_earlier, write_atomically, write_result
from ocufed.messages import Federation
from ocufed.model.file import Section, model_bytes, read_sections
from ocufed.screening.classes import MAX_CLASSES
from ocufed.screening.model import IncrementReport, Screener, load_screener
from ocufed.terminal import note
from ocufed_server.results.earlier import VERSIONS_FOLDER
from ocufed_server.results.metrics import Metrics
from ocufed_server.results.report import ReportSection
from ocufed_server.screening.encoder import first_encoder
from ocufed_server.screening.evaluation import ScreeningEvaluation, evaluate_screening
from ocufed_server.screening.increment import (
    Increment,
    classes_on_offer,
    count_images,
)
from ocufed_server.screening.report import report_section
from ocufed_server.strategy import Strategy, Study


class ScreeningStrategy(Strategy):
    """Adds the increments in `wanted`, or else those in the settings, that the model lacks."""

    def __init__(self, study: Study, wanted: Sequence[Sequence[str]] = ()) -> None:
        super().__init__(study)
        self._versions = study.folder / VERSIONS_FOLDER
        self._aside_file = self._versions / "kept-aside.safetensors"
        self.screener, self._encoder = self._latest(), None
        if self.screener:
            study.sections["screening"] = self.screener.section()
        metadata = self.screener.metadata if self.screener else None
        known, wanted = (
            metadata.classes if metadata else (),
            wanted or self.settings.screening.increments,
        )
        unknown = ([name for name in increment if name not in known] for increment in wanted)
        self.pending = [increment for increment in unknown if increment]
        if not self.pending:
            return
        classes = [*known, *(name for increment in self.pending for name in increment)]
        if len(classes) > MAX_CLASSES:
            raise UserError(f"That would take the model over the limit of {MAX_CLASSES} classes.")
        count_images(
            self.federation, classes, metadata.split if metadata else self.settings.split, round=0
        )
        if len(known) + len(self.pending[0]) < 2:
            raise UserError(f"The first increment needs two classes. Name one beside {classes[0]}.")
        if not self.screener:
            self._encoder = first_encoder(self.settings)  # if it won't do, nothing is trained

    def has_work(self) -> bool:
        return bool(self.screener or self.pending)

    def why_idle(self) -> str:
        offered = ", ".join(classes_on_offer(self.federation, self.settings.split))
        return offered and (
            f"For screening, the sites offer {offered}. List the classes to learn in study.yaml: "
            "screening: {increments: [[A, B], [C]]}"
        )

    def train(self) -> Section:
        """Train each pending increment. If one damages the old classes, set it aside and stop."""
        study, earlier_rounds = self.study, self.study.rounds
        study.metrics = study.metrics.changed(kept_aside=None)
        for added in self.pending:
            is_accepted = bool(set(added) & set(self.settings.screening.accept))
            grown = self._kept_aside(added) if is_accepted else None
            if not grown:
                start = self.screener, added, self._encoder
                grown = Increment(self.federation, self.settings, *start).run()
            report = grown.metadata.increments[-1]
            sections = study.sections | {"screening": grown.section()}
            note(f"Version {report.version} adds {', '.join(added)}. {_recalls(report)}")
            if report.damage and not is_accepted:
                write_result(self._aside_file, model_bytes(sections))
                study.metrics = study.metrics.changed(kept_aside=report)
                break
            write_atomically(
                self._versions / f"model-{report.version:03d}.safetensors", model_bytes(sections)
            )
            if self._aside_file.exists() and not self._kept_aside(added):
                keep_earlier(self._aside_file)
            self._aside_file.unlink(missing_ok=True)
            self.screener, study.sections = grown, sections
            study.save_model()
            recalls = {f"screening/recall/{name}": one.after for name, one in report.recall.items()}
            study.round_finished(earlier_rounds + report.last_round, recalls)
            study.show_progress(
                f"Screening: version {report.version} is done. Its results follow the last."
            )
        assert self.screener, "a first increment has no old class to damage"
        study.rounds = earlier_rounds + self.screener.metadata.increments[-1].last_round
        return self.screener.section()

    @staticmethod
    def evaluate(federation: Federation, section: Section, round: int) -> ScreeningEvaluation:
        return evaluate_screening(federation, Screener.from_section(section), round)

    @staticmethod
    def report(metrics: Metrics) -> ReportSection | None:
        return report_section(metrics.screening, metrics.kept_aside) if metrics.screening else None

    def finish(self) -> None:
        if report := self.study.metrics.kept_aside:
            raise UserError(
                f"Adding {', '.join(report.added)} did damage on the validation patients: "
                f"{report.damage}. The study stays at version {report.version - 1}, and the new "
                f"model is kept aside in {self._aside_file}. To accept it, run again "
                f"with 'accept: [{report.added[0]}]' under 'screening' in study.yaml, or use "
                "`server add-class --accept`."
            )

    def _latest(self) -> Screener | None:
        """The study's highest version, or else the screening model that it starts from."""
        file = self.settings.start_from
        files = sorted(self._versions.glob("model-[0-9][0-9][0-9].safetensors"))
        is_needed = file and (file.is_file() or not files)
        section = read_sections(file).get("screening") if file and is_needed else None
        first = Screener.from_section(section) if section else None
        if not files:
            return first
        latest = load_screener(files[-1])
        inherited = first.metadata.increments if first else ()
        if latest.metadata.increments[: len(inherited)] != inherited:
            raise UserError(
                f"This study's screening model did not begin as {file}, and 'start_from' can't "
                f"change once a study has begun. Put it back, or move {self._versions} away."
            )
        return latest

    def _kept_aside(self, added: Sequence[str]) -> Screener | None:
        """The model that was kept aside, if it adds these classes to the current one."""
        if not (self.screener and self._aside_file.exists()):
            return None
        aside = load_screener(self._aside_file)
        *history, last = aside.metadata.increments
        fits = tuple(history) == self.screener.metadata.increments and set(last.added) == set(added)
        return aside if fits else None


def _recalls(report: IncrementReport) -> str:
    changes = [
        f"{name} {'' if recall.before is None else f'{recall.before:.2f} -> '}{recall.after:.2f}"
        for name, recall in report.recall.items()
        if recall.after is not None
    ]
    return f"Recall on validation patients: {', '.join(changes) or 'not measured'}."
