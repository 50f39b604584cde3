"""`client check`: prepare the site's scans and images, and say what is usable and what is not."""

import io
import json
import sys
from contextlib import closing

from ocufed.scans import Modality
from ocufed.terminal import note
from ocufed_client.check.page import write_page
from ocufed_client.check.summary import Summary, summarise
from ocufed_client.check.text import as_text
from ocufed_client.cohort import require_scans, survey_site
from ocufed_client.opt_outs import opt_out_summary
from ocufed_client.screening.collection import load_collection, require_images
from ocufed_client.site import Site


def check_site(site: Site, as_json: bool, modality: Modality | None = None) -> None:
    """Print the findings and write the page. Then raise UserError if nothing is usable."""
    site.page.unlink(missing_ok=True)  # so that a check that fails leaves no outdated page
    cohort = survey_site(site, modality)
    with closing(cohort.store):
        collection = load_collection(site)
        summary = summarise(site, cohort, collection)
        write_page(site, summary, cohort.store, collection)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal has every letter
    print(_as_json(summary, site) if as_json else as_text(summary, site), flush=True)
    if opt_outs := opt_out_summary(site):
        note(opt_outs)
    require_scans(site, cohort)
    require_images(site, collection)


def _as_json(summary: Summary, site: Site) -> str:
    document = {
        "site": summary.site,
        **summary.counts,
        "modality": summary.modality,
        "outcomes_use": site.settings.outcomes_use,
        "protocols": [
            {
                "scanner": protocol.scanner,
                "protocol": protocol.name,
                "geometry": protocol.geometry,
                "used": len(protocol.used),
                "unused": len(protocol.unused),
            }
            for protocol in summary.protocols
        ],
        "classes": {name: vars(size) for name, size in summary.classes.items()},
        "ungradable": summary.ungradable,
        "refusals_by_outcome": {group: vars(of) for group, of in summary.refusals.items()},
        "skipped": [
            {"path": str(path), "reason": reason}
            for reason, paths in summary.skipped.items()
            for path in paths
        ],
        "rows_without_scans": [
            {"sheet": str(sheet), "row": row.row, "patient_id": row.patient_id, "eye": row.eye}
            for sheet, rows in summary.rows_without_scans.items()
            for row in rows
        ],
        "unused_columns": [
            {"sheet": str(sheet), "column": heading}
            for sheet, headings in summary.unused_columns.items()
            for heading in headings
        ],
        "eyes_without_rows": [
            {"patient_id": patient, "eye": side} for patient, side in summary.eyes_without_rows
        ],
        "warnings": [
            {"text": warning.text, "paths": [str(scan.path) for scan in warning.scans]}
            for warning in summary.warnings
        ],
        "page": str(site.page),
    }
    return json.dumps(document, indent=2)
