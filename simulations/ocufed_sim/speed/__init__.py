"""`ocufed-lab speed`: each piece of work beside its baseline, in one run."""
