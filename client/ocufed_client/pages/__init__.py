"""Pages about single patients. They are written at the site, and never sent."""
