"""The signatures, the Predictor and its back ends."""
