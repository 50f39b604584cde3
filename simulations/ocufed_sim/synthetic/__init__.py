"""Synthetic eyes that age, seen through different scanners."""
