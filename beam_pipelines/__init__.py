"""Apache Beam pipelines that prepare and score datasets."""
