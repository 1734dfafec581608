"""The stages of `prepare`: plan, gather, count, write and publish. `stages.py` runs them."""
