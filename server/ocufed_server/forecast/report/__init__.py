"""The forecast's part of the report."""
