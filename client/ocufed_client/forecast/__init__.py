"""A site's part in the forecast: training, scoring and prediction."""
