"""Train a two-tower model on generated clicks, and stop by its recall against the whole catalog."""

import argparse

import keras
import numpy as np
from keras import ops

import keras_metrics_ext as kme

USERS, ITEMS, WIDTH = 400, 2000, 16


def clicks(per_user: int = 60) -> tuple[np.ndarray, np.ndarray]:
    """Users and the items that they chose, each user by a hidden taste."""
    rng = np.random.default_rng(0)
    appeal = rng.normal(size=(USERS, 4)) @ rng.normal(size=(4, ITEMS))
    chosen = np.argsort(-2 * appeal - rng.gumbel(size=appeal.shape), axis=1)[:, :per_user]
    order = rng.permutation(chosen.size)
    return np.repeat(np.arange(USERS), per_user)[order], chosen.ravel()[order]


def histories(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Each user's items in a row, padded with -1."""
    rows = [items[users == user] for user in range(USERS)]
    return keras.utils.pad_sequences(rows, value=-1)


class TwoTowers(keras.Model):
    """Outputs the query's embedding. The loss ranks its item among the others of the batch."""

    def __init__(self) -> None:
        super().__init__()
        self.users = keras.layers.Embedding(USERS, WIDTH)
        self.items = keras.layers.Embedding(ITEMS, WIDTH)

    def build(self, input_shape: dict) -> None:
        self.users.build()
        self.items.build()

    def call(self, inputs: dict):
        return self.users(inputs["user"])

    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        scores = ops.matmul(y_pred, ops.transpose(self.items(y)))
        return -ops.mean(ops.diagonal(ops.log_softmax(scores)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    keras.utils.set_random_seed(0)
    users, items = clicks()
    seen = histories(users[2000:], items[2000:])
    x, x_val = ({"user": part, "seen": seen[part]} for part in (users[2000:], users[:2000]))

    model = TwoTowers()
    recall = kme.Catalog(kme.RecallAtK(k=20), model.items, seen="seen")
    model.compile(keras.optimizers.Adam(0.02), metrics=[kme.ValidationOnly(recall)])
    stopping = keras.callbacks.EarlyStopping(
        "val_catalog_recall_at_k", patience=2, restore_best_weights=True
    )
    model.fit(
        x,
        items[2000:],
        batch_size=500,
        epochs=parser.parse_args().epochs,
        validation_data=(x_val, items[:2000]),
        callbacks=[stopping],
        verbose=2,
    )

    scores = model.users.get_weights()[0] @ model.items.get_weights()[0].T
    scores[np.nonzero(seen >= 0)[0], seen[seen >= 0]] = -np.inf
    best = np.argsort(-scores, axis=1)[users[:2000], :20]
    print(f"\nRecall at 20, kept epoch {stopping.best:.4f}")
    print(f"by sorting all scores   {(best == items[:2000, None]).any(axis=1).mean():.4f}")
