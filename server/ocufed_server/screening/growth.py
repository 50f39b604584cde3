"""The screening model through a study's increments."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ocufed.errors import UserError
from ocufed.messages import Federation
from ocufed.model.file import Model
from ocufed.screening.card import IncrementReport
from ocufed.screening.classes import MAX_CLASSES
from ocufed.screening.screener import Screener
from ocufed.settings import StudySettings
from ocufed.terminal import note
from ocufed_server.screening.increment import Increment
from ocufed_server.screening.offers import count_images
from ocufed_server.screening.versions import Versions


class Growth:
    """Checks the classes at once, so that a slip in a name costs no training."""

    def __init__(
        self,
        federation: Federation,
        settings: StudySettings,
        folder: Path,
        wanted: Sequence[Sequence[str]],
    ) -> None:
        self._federation, self._settings, self._versions = federation, settings, Versions(folder)
        self.screener = self._versions.current(settings)
        self.kept_aside: IncrementReport | None = None
        card = self.screener.card if self.screener else None
        known = card.classes if card else ()
        unknown = ([name for name in increment if name not in known] for increment in wanted)
        self.pending = [increment for increment in unknown if increment]
        if not self.pending:
            return
        classes = [*known, *(name for increment in self.pending for name in increment)]
        if len(classes) > MAX_CLASSES:
            raise UserError(f"That would take the model over the limit of {MAX_CLASSES} classes.")
        count_images(federation, classes, card.split if card else settings.split, round=0)
        if len(known) + len(self.pending[0]) < 2:
            raise UserError(f"The first increment needs two classes. Name one beside {classes[0]}.")

    def increments(self, forecast: Model | None) -> Iterator[Screener]:
        """Each new version, once it is safely stored. They stop at one that is kept aside."""
        for added in self.pending:
            is_accepted = bool(set(added) & set(self._settings.screening.accept))
            grown = self._versions.kept_aside(self.screener, added) if is_accepted else None
            grown = grown or Increment(self._federation, self._settings, self.screener, added).run()
            report = grown.card.increments[-1]
            note(f"Version {report.version} adds {', '.join(added)}. {_recalls(report)}")
            if report.damage and not is_accepted:
                self._versions.keep_aside(forecast, grown)
                self.kept_aside = report
                return
            self._versions.add(forecast, grown)
            self.screener = grown
            yield grown

    def raise_if_stopped(self) -> None:
        if report := self.kept_aside:
            raise UserError(
                f"Adding {', '.join(report.added)} did damage on the validation patients: "
                f"{report.damage}. The study stays at version {report.version - 1}, and the new "
                f"model is kept aside in {self._versions.aside_file}. To accept it, run again "
                f"with 'accept: [{report.added[0]}]' under 'screening' in study.yaml, or use "
                "`server add-class --accept`."
            )


def _recalls(report: IncrementReport) -> str:
    changes = [
        f"{name} {'' if recall.before is None else f'{recall.before:.2f} -> '}{recall.after:.2f}"
        for name, recall in report.recall.items()
        if recall.after is not None
    ]
    return f"Recall on validation patients: {', '.join(changes) or 'not measured'}."
