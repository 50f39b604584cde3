"""The coordinator's side of screening: increments, their guard, versions and evaluation."""
