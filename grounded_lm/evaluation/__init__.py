"""Perplexity, caption metrics, word error rate and reports."""
