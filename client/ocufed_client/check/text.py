"""The summary as text. `client check` prints it, and the page reuses its sentences."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ocufed.forecast.refusals import GROUP_NAMES
from ocufed_client.check.summary import Summary
from ocufed_client.reading.sheets.table import quoted
from ocufed_client.site import Site

EXAMPLES = 3
PROTOCOLS = 20
HEADINGS = 30


@dataclass(frozen=True)
class Finding:
    text: str
    examples: list[str]


def headline(summary: Summary) -> str:
    patients, eyes, scans, labelled, converters = (
        counted(summary.counts[f"{noun.replace(' ', '_')}s"], noun)
        for noun in ("patient", "eye", "scan", "labelled eye", "converter")
    )
    parts = [f"{patients}, {eyes}, {scans}; {labelled}, {converters}"]
    if images := sum(size.images for size in summary.classes.values()):
        screening = f"{counted(images, 'image')} for screening"
        parts = [*parts, screening] if summary.counts["scans"] else [screening]
    return "; ".join(parts)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def sections(summary: Summary, folder: Path, shown: int) -> dict[str, list[Finding]]:
    """Return the findings by section title, each with at most `shown` examples."""

    def finding[Item](text: str, items: Sequence[Item], describe: Callable[[Item], str]) -> Finding:
        more = [f"and {len(items) - shown:,} more"] if len(items) > shown else []
        return Finding(text, [*map(describe, items[:shown]), *more])

    def short(path: Path) -> str:
        return str(path.relative_to(folder) if path.is_relative_to(folder) else path)

    unmatched = [
        finding(
            f"{counted(len(rows), 'row')} of {sheet.name} without a scan in use",
            rows,
            lambda row: f"row {row.row}: {row.patient_id[:64]} {row.eye[:16]}",
        )
        for sheet, rows in summary.rows_without_scans.items()
    ]
    if eyes := summary.eyes_without_rows:
        text = f"{counted(len(eyes), 'eye')} without a row in the outcome sheet, and so unlabelled"
        unmatched.append(finding(text, eyes, " ".join))
    titled = {
        "Skipped": [
            finding(f"{counted(len(paths), 'file')}: {reason}", paths, short)
            for reason, paths in summary.skipped.items()
        ],
        "Grading": [Finding(text, []) for text in _refusals(summary)],
        "Not matched": unmatched,
        "Columns that are not used": [
            Finding(f"{sheet.name}: {_some(headings)}", [])
            for sheet, headings in summary.unused_columns.items()
        ],
        "Warnings": [
            finding(warning.text, warning.scans, lambda scan: short(scan.path))
            for warning in summary.warnings
        ],
    }
    return {title: findings for title, findings in titled.items() if findings}


def _refusals(summary: Summary) -> list[str]:
    if not summary.ungradable:
        return []
    return [
        f"Ungradable: {counted(summary.ungradable, 'scan')}. If they are commoner with one "
        "outcome, the study is biased.",
        *(
            f"{GROUP_NAMES[group]} lose {of.visits_lost:,} of {counted(of.visits, 'visit')} "
            f"({of.visits_lost / of.visits:.0%}), and {of.eyes_lost:,} of {of.eyes:,} lose all."
            for group, of in summary.refusals.items()
        ),
    ]


def _some(headings: Sequence[str]) -> str:
    more = f" and {len(headings) - HEADINGS:,} more" if len(headings) > HEADINGS else ""
    return ", ".join(map(quoted, headings[:HEADINGS])) + more


def printable(text: str) -> str:
    """Escape control characters, and any bytes of a file name that are not valid text."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def as_text(summary: Summary, site: Site) -> str:
    lines = [f"{summary.site}: {headline(summary)}", summary.sources]
    if summary.protocols:
        lines += ["", *_protocol_table(summary)]
    if summary.classes:
        lines += ["", "Patients  Images  Class"]
        lines += [f"{of.patients:8,}  {of.images:6,}  {n}" for n, of in summary.classes.items()]
    for title, findings in sections(summary, site.folder, EXAMPLES).items():
        lines += ["", title]
        for finding in findings:
            lines += [f"  {finding.text}", *(f"      {line}" for line in finding.examples)]
    lines += ["", f"Look at the thumbnails in {site.page}. --json gives the lists in full."]
    return "\n".join(map(printable, lines))


def _protocol_table(summary: Summary) -> list[str]:
    rows = [("Used", "Unused", "Scanner", "Protocol", "Geometry")]
    rows += [
        (
            f"{len(one.used):,}",
            f"{len(one.unused):,}",
            one.scanner or "-",
            one.name or "-",
            one.geometry,
        )
        for one in summary.protocols[:PROTOCOLS]
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    layout = "{{:>{}}}  {{:>{}}}  {{:{}}}  {{:{}}}  {{}}".format(*widths)
    others = len(summary.protocols) - PROTOCOLS
    more = [f"and {counted(others, 'rarer protocol')}"] if others > 0 else []
    return [*(layout.format(*row) for row in rows), *more]
