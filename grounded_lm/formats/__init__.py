"""Files that users bring or take away. Nothing here imports TensorFlow or Beam."""
