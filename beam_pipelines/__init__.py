"""Apache Beam pipelines that prepare and score datasets.

A worker starts by importing one of these modules. So this is where it gets TensorFlow's
environment, which `grounded_lm` sets, and Beam's file systems.
"""

from beam_pipelines import file_systems
from grounded_lm.storage import buckets

buckets.PROVIDERS.append(file_systems.find)
