"""Scans and sheets, as hospitals export them."""
