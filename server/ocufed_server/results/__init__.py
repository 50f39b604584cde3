"""What a study hands over: metrics.json, the report and the table on the terminal."""
