"""Adding the sites' arrays so that the coordinator learns only the total (Bonawitz et al., 2017).

1. A site works out its reply, keeps it, and sends a fresh public key.
2. Gauge: where the reply holds weights, the sites sum their largest values, which sets the scale.
3. Upload: each sends its reply in fixed point, under masks that it shares with its neighbours and
   that cancel in the total, and under one of its own.
4. Reveal: once every upload is in, each sends the seed of its own mask.

If a site drops out, the others start again from step 1 with fresh keys.
"""
