"""The coordinator: enrolment, rounds, checkpoints and results."""

import ocufed  # noqa: F401  (switches off Flower's telemetry before Flower loads)
