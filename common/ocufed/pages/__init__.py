"""Self-contained HTML pages: their shared style, and their charts."""
