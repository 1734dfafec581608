"""Apache Beam pipelines that prepare and score datasets."""

# A worker starts by importing one of these modules, and TensorFlow must see our environment.
import grounded_lm  # noqa: F401
