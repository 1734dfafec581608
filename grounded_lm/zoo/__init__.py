"""Trains a set of models over several seeds, and compares each with its baseline."""
