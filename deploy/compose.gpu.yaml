# Gives the sites of compose.yaml the machine's GPUs.
x-gpu: &gpu
  deploy:
    resources:
      reservations:
        devices:
          - {driver: nvidia, count: all, capabilities: [gpu]}

services:
  vienna: *gpu
  moorfields: *gpu
  southampton: *gpu
