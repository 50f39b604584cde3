"""The units of time."""

DAYS_A_MONTH = 365.25 / 12
SPAN_MONTHS = 36  # t = 1 in the paper, and the longest gap within a pair of visits
SPAN_DAYS = SPAN_MONTHS * DAYS_A_MONTH
HORIZONS = (6, 12, 24)  # months
