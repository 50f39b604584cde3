"""The forecast study, as the coordinator runs it on totals."""
