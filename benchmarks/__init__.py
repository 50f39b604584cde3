"""The speed benchmarks, which time each piece of work beside its baseline or its peers."""

import ocufed  # noqa: F401  (chooses the threads before torch loads)
