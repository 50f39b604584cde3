"""The hospital: the only package that opens a scan or an outcome."""

import ocufed  # noqa: F401  (switches off Flower's telemetry before Flower loads)
