"""One machine: synthetic cohorts, simulated studies and experiments."""

import ocufed  # noqa: F401  (switches off Flower's telemetry before Flower loads)
