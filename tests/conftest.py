"""Tiny datasets and models that need no video, download or training."""

import functools
import os

import pytest

import grounded_lm  # noqa: F401  (It sets TensorFlow's environment, so it comes first.)

# isort: split
import tensorflow as tf

from tests import tiny

# Tiny tensors gain nothing from more threads, here or in the commands that tests start.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
# Two CPU devices, so that tests can run two replicas.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    return tiny.write_dataset(str(tmp_path_factory.mktemp("dataset")))


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    """`runs(preset)` or `runs("mixture")` is a saved run with random weights."""

    @functools.cache
    def make(name):
        return tiny.write_run(str(tmp_path_factory.mktemp(name)), name)

    return make
