"""Synthetic images for screening, and the benchmark on real ones."""
