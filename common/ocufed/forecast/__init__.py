"""The parallel-hyperplane forecast: its head, losses, calibration and metrics."""
