"""A site's part in the forecast under differential privacy: a few small, noised sums."""
