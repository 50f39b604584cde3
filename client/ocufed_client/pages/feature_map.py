"""`client map`: a UMAP of a site's scans, as in the paper's Figure 2."""

from contextlib import closing
from pathlib import Path

import numpy as np
from umap.umap_ import UMAP

from ocufed.errors import UserError
from ocufed.files import require_own, write_result
from ocufed.forecast.model import load_model
from ocufed.forecast.time import DAYS_A_MONTH
from ocufed.pages.rendering import render
from ocufed_client.cohort import load_cohort
from ocufed_client.devices import choose_device
from ocufed_client.features import Images
from ocufed_client.forecast.visits import list_visits
from ocufed_client.site import Site

FEWEST_SCANS, MOST_SCANS = 20, 4000
MONTHS = (0, 6, 12, 24)
GROUPS = {  # in the order of drawing
    "no outcome, or no conversion seen": "#b9c1cc",
    "converts after 24 months": "#2b7bba",
    "in 12 to 24 months": "#2e8b57",
    "in 6 to 12 months": "#e0a000",
    "within 6 months": "#c0392b",
    "converted": "#4b1d73",
}


def write_feature_map(site: Site, model_file: Path, out: Path) -> None:
    require_own(out, b"scans by their features</title>", "a map of scans")
    network = load_model(model_file).network.placed_on(choose_device(site.settings.device))
    cohort = load_cohort(site, network.architecture.modality)
    with closing(cohort.store):
        every = list_visits(cohort.eyes, with_outcomes=True)
        if len(every) < FEWEST_SCANS:
            raise UserError(f"A map needs {FEWEST_SCANS} scans, and {site.name} has {len(every)}.")
        visits = every[np.sort(np.random.default_rng(0).permutation(len(every))[:MOST_SCANS])]
        features = Images(cohort.store, network).features(visits.key)
    places = UMAP(random_state=0, n_jobs=1, compatibility_layout=True).fit_transform(features)
    places = (places - places.min(axis=0)) / np.ptp(places, axis=0).clip(1e-9)
    group = visits.event * (len(GROUPS) - 1 - np.searchsorted(MONTHS, visits.days / DAYS_A_MONTH))
    groups = [(*named, places[group == at].tolist()) for at, named in enumerate(GROUPS.items())]
    page = render(
        __package__,
        "feature_map.html",
        site=site.name,
        groups=groups,
        shown=len(visits),
        scans=len(every),
    )
    write_result(out, page, mode=0o600)
