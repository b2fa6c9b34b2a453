"""`Catalog` and `Neighbors`, against brute force in float64 and pytorch-metric-learning."""

import keras
import numpy as np
import pytest

import keras_metrics_ext as kme
from keras_metrics_ext.backend import device
from keras_metrics_ext.backend.portable import Portable
from keras_metrics_ext.core import registry
from tests.support.data import DATA
from tests.support.embedding_references import catalog, neighbors
from tests.support.helpers import (
    JIT_MODES,
    Echo,
    assert_close,
    echo_model,
    framework_kernels,
    in_one_step,
    no_loss,
    number,
    only_on,
)

RNG = np.random.default_rng(0)
KEYS = ["ndcg", "mrr", "mean_ap", "precision_at_k", "recall_at_k", "hit_rate"]
# Some items are there twice, so that they tie.
TABLE = RNG.normal(size=(700, 8)).astype("float32")[np.r_[0:650, 0:50]]
WANTED = np.where(RNG.random((24, 3)) < 0.7, RNG.integers(0, 700, (24, 3)) % 700, -1)
WANTED[:8, 0] = np.arange(8)
QUERIES = (TABLE[WANTED[:, 0]] + 0.4 * RNG.normal(size=(24, 8))).astype("float32")
SEEN = np.hstack([np.argsort(-QUERIES @ TABLE.T)[:, [1, 3, 3]], np.full((24, 1), -1)])
any_backend = pytest.mark.any_backend


@pytest.mark.parametrize("similarity", ["dot", "cosine", "euclidean"])
@pytest.mark.slow
def test_a_catalog_equals_brute_force_on_the_host_and_in_a_step(similarity, monkeypatch):
    for kernels in (Portable, type(device)):
        monkeypatch.setattr(kernels, "products_at_a_time", lambda self: 1)
    cuts = [(key, 10) for key in KEYS] + [("mrr", None), ("ndcg", None), ("mean_ap", "r")]
    members = [registry.classes[key](k=k, name=f"m{i}") for i, (key, k) in enumerate(cuts)]
    metric = kme.Catalog(kme.Collection(members), TABLE, similarity, seen="seen")
    expected = [catalog(key, WANTED, QUERIES, TABLE, similarity, SEEN, k=k) for key, k in cuts]
    assert_close(kme.evaluate(metric, WANTED, QUERIES, x={"seen": SEEN}), expected)
    inputs = {"query": keras.Input((8,)), "seen": keras.Input((4,), dtype="int32")}
    model = keras.Model(inputs, Echo()(inputs["query"]))
    model.compile("sgd", no_loss, metrics=[metric], jit_compile=JIT_MODES[-1])
    with framework_kernels():
        logs = model.evaluate({"query": QUERIES, "seen": SEEN}, WANTED, 12, verbose=0)
    assert_close(logs[1:], expected)


@pytest.mark.parametrize("width", [3, 64, 1000])
def test_collapsed_embeddings_score_badly(width):
    table = np.full((300, width), 0.1, "float32")
    ids = np.arange(20)
    assert number(kme.Catalog(kme.HitRate(k=100), table)(ids, table[:20])) == 0
    assert number(in_one_step(kme.Catalog(kme.HitRate(k=100), table), ids, table[:20])) == 0
    assert number(kme.Neighbors(kme.HitRate(k=10))(np.arange(300) % 3, table)) == 0


class TwoTower(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.users = keras.layers.Embedding(20, 4, name="users")
        self.items = keras.layers.Embedding(30, 4, name="items")

    def build(self, input_shape):
        self.users.build()
        self.items.build()

    def call(self, users):
        return self.users(users)

    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        scores = keras.ops.matmul(y_pred, keras.ops.transpose(self.items.embeddings))
        return keras.ops.mean(keras.losses.sparse_categorical_crossentropy(y, scores, True))


@pytest.mark.parametrize("source", ["layer", "function"])
def test_a_table_is_read_as_it_learns_also_after_loading(source, tmp_path):
    users = np.arange(40) % 20
    wanted = (users * 7 + (np.arange(40) > 29)) % 30
    model = TwoTower()
    model.build(None)
    items = model.items if source == "layer" else lambda: model.items.embeddings
    model.compile(keras.optimizers.Adam(0.05), metrics=[kme.Catalog("mrr", items)])

    def check(model):
        history = model.fit(
            users, wanted, 20, 2, validation_data=(users, wanted), verbose=0
        ).history
        queries, table = (layer.get_weights()[0] for layer in (model.users, model.items))
        assert_close(history["val_catalog_mrr"][1], catalog("mrr", wanted, queries[users], table))
        assert history["val_catalog_mrr"][0] != history["val_catalog_mrr"][1]

    check(model)
    if source == "function":
        with pytest.raises(ValueError, match="not hold a lambda"):
            model.save(tmp_path / "model.keras")
        return
    model.save(tmp_path / "model.keras")
    check(keras.models.load_model(tmp_path / "model.keras", {"TwoTower": TwoTower}))


def fixed_table():
    return TABLE


@any_backend
def test_a_loaded_table_that_may_be_another_is_loud():
    def reloaded(items):
        return kme.Catalog.from_config(kme.Catalog("mrr", items).get_config())

    with pytest.warns(UserWarning, match="calls `fixed_table`"):
        reloaded(fixed_table)(WANTED, QUERIES)
    with pytest.raises(ValueError, match="saved with the layer `items`"):
        reloaded(keras.layers.Embedding(700, 8, name="items"))(WANTED, QUERIES)


@any_backend
def test_input_in_the_wrong_form():
    with pytest.raises(ValueError, match=r"`items` has the shape \(700, 8\)"):
        kme.Catalog("mrr", TABLE)(WANTED, QUERIES[:, :5])
    with pytest.warns(kme.InvalidInputWarning, match="NaN or infinite features"):
        kme.Catalog("mrr", np.vstack([TABLE, [[np.nan] * 8]]))(WANTED, QUERIES)
    for make in (lambda: kme.Catalog("f1", TABLE), lambda: kme.Neighbors("roc_auc")):
        with pytest.raises(ValueError, match="a ranking metric"):
            make()
    with pytest.raises(ValueError, match="take their arg-max"):
        kme.Neighbors("mrr")(np.eye(24), QUERIES)
    with pytest.warns(UserWarning, match=r"Recall@K is `Neighbors\(HitRate"):
        kme.Neighbors(kme.RecallAtK(k=2))(*DATA["embeddings"])
    with pytest.warns(kme.UndefinedMetricWarning, match="no interval: every example is both"):
        kme.Bootstrap(kme.Neighbors("mrr"))(*DATA["embeddings"])


@any_backend
@pytest.mark.filterwarnings("ignore:.*Recall@K")
@pytest.mark.parametrize("similarity", ["dot", "cosine", "euclidean"])
def test_neighbors_equal_brute_force(similarity, monkeypatch):
    monkeypatch.setattr("keras_metrics_ext.retrieval.statistics.neighbors._STRIPS", 4)
    monkeypatch.setattr("keras_metrics_ext.retrieval.statistics.neighbors._SCORES", 2000)
    labels, embeddings = (x[np.r_[0:60, 0:6]] for x in DATA["embeddings"])
    labels = np.r_[99, labels[1:63], 0, 1, 2]  # One is alone, and some twins differ.
    for key, k in [*((key, 3) for key in KEYS), ("ndcg", None), ("precision_at_k", "r")]:
        metric = kme.Neighbors(registry.classes[key](k=k), similarity)
        assert_close(
            metric(labels, embeddings), neighbors(key, labels, embeddings, similarity, k=k)
        )


@only_on("torch")
def test_neighbors_equal_pytorch_metric_learning():
    tools = pytest.importorskip("pytorch_metric_learning.utils.accuracy_calculator")
    from pytorch_metric_learning.distances import CosineSimilarity
    from pytorch_metric_learning.utils.inference import CustomKNN

    labels, embeddings = DATA["embeddings"]
    labels = np.r_[99, labels[1:]]
    ours = {
        "precision_at_1": kme.PrecisionAtK(k=1),
        "r_precision": kme.PrecisionAtK(k="r"),
        "mean_average_precision_at_r": kme.MeanAveragePrecision(k="r"),
    }
    calculator = tools.AccuracyCalculator(tuple(ours), knn_func=CustomKNN(CosineSimilarity()))
    for name, expected in calculator.get_accuracy(embeddings, labels).items():
        assert_close(kme.Neighbors(ours[name])(labels, embeddings), expected)


@pytest.mark.any_backend
def test_equal_embeddings_tie_however_a_product_rounds(monkeypatch):
    product = np.matmul

    def by_place(a, b, out):
        return product(a, b) + 1e-7 * (np.arange(b.shape[1]) % 3 == 0)

    monkeypatch.setattr(np, "matmul", by_place)
    assert number(kme.Neighbors(kme.HitRate(k=10))(np.arange(300) % 3, np.ones((300, 8)))) == 0


def hits_at_5(table, queries, ids, seen=()):
    scores = queries.astype(float) @ np.asarray(table, float).T
    for row, own in enumerate(seen):
        scores[row, own[own >= 0]] = -np.inf
    right = scores[np.arange(len(ids)), ids]
    return np.mean(((scores > right[:, None]).sum(axis=1) < 5)[right > -np.inf])


def test_a_catalog_is_read_as_it_is_served():
    rng = np.random.default_rng(0)
    table = (rng.normal(size=(40, 6)) * rng.lognormal(size=(40, 1))).astype("float32")
    queries, ids = rng.normal(size=(200, 6)).astype("float32"), rng.integers(0, 40, 200)
    layer = keras.layers.Embedding(40, 6, weights=[table])
    metrics = [
        kme.Catalog(kme.HitRate(5), items, name=f"m{i}") for i, items in enumerate((table, layer))
    ]
    model = echo_model((6,), metrics)

    def check():
        served = keras.ops.convert_to_numpy(layer(np.arange(40)))
        expected = [hits_at_5(items, queries, ids) for items in (table, served)]
        assert_close(model.evaluate(queries, ids, 200, verbose=0)[1:], expected)
        assert_close(
            [x[0] for x in model.fit(queries, ids, 200, verbose=0).history.values()][1:], expected
        )
        return expected

    before = check()
    table[:] = table[::-1].copy()
    layer.quantize("int8")
    assert check()[0] != before[0]


def test_long_lists_of_seen_items_are_taken_in_pieces(monkeypatch):
    monkeypatch.setattr("keras_metrics_ext.retrieval.statistics.catalog._SEEN_AT_A_TIME", 2000)
    monkeypatch.setattr("keras_metrics_ext.retrieval.statistics.catalog._IDS_AT_A_TIME", 500)
    rng = np.random.default_rng(0)
    table, queries = (rng.normal(size=(count, 6)).astype("float32") for count in (40, 60))
    ids, seen = rng.integers(0, 40, 60), rng.integers(-1, 40, (60, 23)).astype("int32")
    metric = kme.Catalog(kme.HitRate(5), table, seen="seen")
    expected = hits_at_5(table, queries, ids, seen)
    assert_close(kme.evaluate(metric, ids, queries, x={"seen": seen})[metric.name], expected)
    inputs = {"query": keras.Input((6,)), "seen": keras.Input((23,), dtype="int32")}
    model = keras.Model(inputs, Echo()(inputs["query"]))
    model.compile("sgd", no_loss, metrics=[metric], jit_compile=JIT_MODES[-1])
    assert_close(model.evaluate({"query": queries, "seen": seen}, ids, 60, verbose=0)[1], expected)
