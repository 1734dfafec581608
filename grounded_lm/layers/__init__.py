"""Keras layers. B batch, C clips, T steps, F frames, D features, E embedding, H hidden."""
