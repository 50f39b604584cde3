"""`client predict`: a table of forecasts and, if asked, a page for each eye."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ocufed.errors import UserError
from ocufed.forecast.evaluation import beyond_follow_up
from ocufed.forecast.model import load_model
from ocufed.terminal import note
from ocufed_client.csv_output import Value, require_csv_output, rounded, write_csv
from ocufed_client.forecast.intake import HeadStart, sheets_among
from ocufed_client.forecast.predict import NO_NORMS, Forecast, horizons_with, reading

FIRST_COLUMNS = "path", "patient_id", "eye", "date", "risk", "risk_group"
ENDS = "low", "high"


def predict_to_csv(
    model_file: Path,
    paths: Sequence[Path],
    out: Path,
    site: Path | None = None,
    months: Sequence[float] = (),
    pages: Path | None = None,
    patients: Path | None = None,
    ahead: HeadStart | None = None,
) -> None:
    if out.exists() and any(out.samefile(sheet) for sheet in sheets_among(paths)):
        raise UserError(f"{out} lists the scans, and would be replaced. Choose another --out.")
    require_csv_output(out, FIRST_COLUMNS, "a table of forecasts")
    if pages:
        from ocufed_client.pages.eyes import require_pages_folder, write_eye_pages  # a slow import

        require_pages_folder(pages)
    model = load_model(model_file)
    if not model.norms:
        note(NO_NORMS)
    with reading(model, paths, site, months, patients, ahead) as read:
        rows = [_row(forecast) for forecast in read.results]
        write_csv(out, list(rows[0]), (list(row.values()) for row in rows))
        note(f"{len(read.forecasts):,} forecasts are in {out}.")
        if refused := Counter(each.status for each in read.refused):
            counts = ", ".join(f"{count:,} {status}" for status, count in sorted(refused.items()))
            note(f"Without a forecast: {counts}. See the column reason.")
        for months_ahead in horizons_with(model, months):
            if not model.metadata.calibration.reaches(months_ahead):
                note(beyond_follow_up(months_ahead))
        lacking = Counter(name for e in read.forecasts.values() for name in e.missing_covariates)
        for name, count in lacking.items():
            note(
                f"{count:,} scans have no {name} that the model knows, so the study's mean stands "
                "in. Give it in patients.csv, beside the scans or as --patients."
            )
        if pages:
            index = write_eye_pages(pages, read, model.metadata, model_file)
            note(f"The eyes' pages are listed in {index}.")
    if unknown := {each.scanner for each in read.forecasts.values() if not each.known_scanner}:
        names = ", ".join(name or "an unnamed scanner" for name in sorted(unknown))
        note(f"The model is not calibrated for {names}: see known_scanner.")


def _row(forecast: Forecast) -> dict[str, Value]:
    return {
        "path": str(forecast.path),
        "patient_id": forecast.patient_id,
        "eye": forecast.eye,
        "date": forecast.date.isoformat() if forecast.date else None,
        "risk": forecast.risk and round(forecast.risk, 8),
        "risk_group": forecast.risk_group,
        "p_converted": forecast.p_converted and rounded(forecast.p_converted),
        **{f"p_{months:g}m": p and rounded(p) for months, p in forecast.p_within.items()},
        "scanner": forecast.scanner,
        "known_scanner": {True: "yes", False: "no", None: None}[forecast.known_scanner],
        "status": forecast.status,
        "reason": forecast.reason,
        **{
            f"p_{months:g}m_{side}": end and rounded(end)
            for months in forecast.p_within
            for side, end in zip(ENDS, forecast.intervals.get(months, (None, None)), strict=True)
        },
        "missing_covariates": "; ".join(forecast.missing_covariates),
    }
