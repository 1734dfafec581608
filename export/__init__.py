"""SavedModels for TF Serving, and a client for them."""
