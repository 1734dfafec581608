"""One reader for each format. They all yield `Row`s, and need neither Beam nor TensorFlow."""
