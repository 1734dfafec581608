"""Prefix-tree scoring, beam search, consensus and rescoring."""
