"""A site's images by disease class: reading them, training on them, and `client screen`."""
