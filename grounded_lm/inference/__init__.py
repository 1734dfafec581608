"""Scoring, search and rescoring: strings in, results out."""
