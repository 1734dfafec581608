"""The score of what has none."""

# The log-probability of a bad row or an unused slot. It is finite, because JSON has no infinity.
NO_SCORE = -1e9
