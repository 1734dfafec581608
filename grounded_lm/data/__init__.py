"""The record schema, alignment and batches."""
