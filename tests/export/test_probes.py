import types

import numpy as np
import pytest

from export import probes

FEATURES = np.random.default_rng(0).normal(size=[3, 768]).astype(np.float32)
NOISE = np.random.default_rng(1).normal(size=[3, 768]).astype(np.float32)


def encoder(features, precision):
    return types.SimpleNamespace(
        name="the run",
        describe=lambda: types.SimpleNamespace(precision=precision),
        call=lambda signature: {"features": features},
    )


def compare(features, precision):
    served, live = encoder(features, precision), encoder(FEATURES, precision)
    return probes.compare(served, live, {"encode": {}})


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_rounded_features_need_only_point_the_same_way(precision):
    compare(FEATURES + 0.07 * NOISE, precision)  # A cosine of 0.9976.
    one_wrong_row = np.concatenate([FEATURES[:2], FEATURES[2:] + 0.2 * NOISE[2:]])
    for wrong in (one_wrong_row, 0 * FEATURES + np.nan, FEATURES[:2]):
        with pytest.raises(probes.Disagreement, match="another features"):
            compare(wrong, precision)


def test_float32_features_must_be_equal():
    with pytest.raises(probes.Disagreement):
        compare(FEATURES + 0.01 * NOISE, "float32")
