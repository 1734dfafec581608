"""The contract between a model and shared code, and one folder for each family of models."""
