"""Each patient's gradient for the hyperplane, on an encoder that the site leaves as it is."""

import numpy as np
import torch
from torch.nn.functional import softplus

from ocufed.forecast.time import SPAN_DAYS
from ocufed.messages import Array
from ocufed_client.forecast.pairs import visit_pairs
from ocufed_client.forecast.visits import Visits
from ocufed_client.privacy.gaussian import by_patient

# Nearly every gradient is longer, so each patient has an equal say.
GRADIENT_BOUND = 0.01


def patient_gradients(visits: Visits, features: Array, w: Array) -> Array:
    """Of Σ Δt·softplus(r_j − r_k), over all pairs of visits of each of the patient's eyes.

    No term joins two patients. At w = 0 this is the closed form's −Σ d Δt / 2.
    """
    j, k = visit_pairs(visits)
    risk = torch.from_numpy(features @ w.astype(np.float64)).requires_grad_()
    elapsed = torch.from_numpy((visits.days[j] - visits.days[k]) / SPAN_DAYS)
    (by_scan,) = torch.autograd.grad(elapsed @ softplus(risk[j] - risk[k]), risk)
    return by_patient(visits.patient, features, by_scan.numpy())
