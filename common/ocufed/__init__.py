"""What hospitals and the coordinator share: settings, messages, the model and its metrics."""

import os

from ocufed.cores import share_cores

# Flower reads these when it is imported, so they are set before any other module loads.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
os.environ["FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION"] = "1"

share_cores()

# Once glibc has freed one large block, it stops returning smaller ones to the kernel. Otherwise
# page faults take a third of the time to prepare a small volume, and a fifth of the network's.
bytes(30 * 2**20)
