"""FID and KID."""

import keras
import numpy as np
import pytest

import keras_metrics_ext as kme
from tests.support.cases import REFERENCES
from tests.support.data import DATA, N
from tests.support.helpers import JIT_MODES, assert_close, echo_model, feed, on_device, only_on

REAL, GENERATED = DATA["features"]


def test_far_from_zero_and_in_many_batches():
    real, generated = (x + np.float32(1e5) for x in DATA["features"])
    expected = REFERENCES["fid"](real, generated, None)
    assert_close(feed(kme.FrechetDistance(), real, generated, batch_size=5).result(), expected)
    metric = kme.FrechetDistance()
    for rows in np.split(np.arange(N), 12):
        on_device(metric, real[rows], generated[rows])
    assert_close(metric.result(), expected)


@pytest.mark.parametrize("key", ["fid", "kid"])
def test_the_sides_may_differ_in_number_and_not_in_width(key):
    function = getattr(kme, key)
    assert_close(function(REAL[:50], GENERATED), REFERENCES[key](REAL[:50], GENERATED, None))
    with pytest.raises(ValueError, match="features of one width"):
        function(REAL[:, :2], GENERATED)
    with pytest.raises(ValueError, match="`features=`"):
        function(*DATA["images"])


def test_too_few_examples_for_the_width():
    with pytest.warns(UserWarning, match="3 examples for features of width 3.*`kid`"):
        kme.fid(REAL[:3], GENERATED[:3])


@only_on("torch")
def test_they_equal_torchmetrics():
    import torch

    fid = pytest.importorskip("torchmetrics.image.fid").FrechetInceptionDistance
    kid = pytest.importorskip("torchmetrics.image.kid").KernelInceptionDistance
    identity = torch.nn.Identity()
    identity.num_features = 3
    for peer, function in ((fid(identity), kme.fid), (kid(identity, 1, N), kme.kid)):
        for side, is_real in ((REAL, True), (GENERATED, False)):
            peer.update(torch.from_numpy(side).double(), is_real)
        assert_close(function(REAL, GENERATED), float(keras.tree.flatten(peer.compute())[0]))


def extractor():
    return keras.Sequential(
        [keras.Input((12, 13, 2)), keras.layers.Flatten(), keras.layers.Dense(3)]
    )


def test_a_model_makes_the_features_and_is_saved(tmp_path):
    features = extractor()
    real, generated = DATA["images"][0], DATA["images"][1] ** 2
    sides = [features.predict_on_batch(x) for x in (real, generated)]
    model = echo_model(
        (12, 13, 2), [kme.FrechetDistance(features), kme.KernelDistance(features, max_samples=N)]
    )
    model.save(tmp_path / "model.keras")
    logs = keras.models.load_model(tmp_path / "model.keras").evaluate(generated, real, verbose=0)
    assert_close(logs[1:], [REFERENCES[key](*sides, None) for key in ("fid", "kid")], 1e-4)


@only_on("tensorflow", "torch")
def test_a_custom_test_step():
    class Generator(keras.Model):
        def __init__(self):
            super().__init__()
            self.fid, self.kid = kme.FrechetDistance(), kme.KernelDistance(max_samples=N)

        def test_step(self, data):
            for metric in (self.fid, self.kid):
                metric.update_state(data[1], data[0] + 1)
            return {"fid": self.fid.result(), "kid": self.kid.result()}

    model = Generator()
    model.built = True
    model.compile(jit_compile=JIT_MODES[-1])
    logs = model.evaluate(GENERATED, REAL, verbose=0, return_dict=True)
    assert_close(logs, [REFERENCES[key](REAL, GENERATED + 1, None) for key in ("fid", "kid")])


@pytest.mark.any_backend
def test_sides_of_unequal_counts_reach_the_network_in_pieces():
    rng, sizes = np.random.default_rng(0), []
    real, generated = rng.random((700, 64, 64), "float32"), rng.random((300, 64, 64), "float32")

    def features(images):
        sizes.append(len(images))
        return images[:, 0, :1]

    a, b = real[:, 0, 0].astype(float), generated[:, 0, 0].astype(float)
    expected = (a.mean() - b.mean()) ** 2 + (a.std(ddof=1) - b.std(ddof=1)) ** 2
    assert_close(kme.fid(real, generated, features=features), expected)
    assert max(sizes) <= 256 and sum(sizes) == 1000


@pytest.mark.any_backend
def test_features_of_width_4096_fit():
    metric = kme.FrechetDistance()
    metric.update_state(*np.random.default_rng(0).random((2, 2, 4096), "float32"))
    assert metric.variables[0].shape[-1] == 4096
