"""Decoding frames by time, and pretrained frame encoders."""
