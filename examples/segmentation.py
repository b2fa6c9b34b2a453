"""Train a small U-Net on generated shapes with a soft Dice loss, and keep the best val_hd95."""

import argparse

import keras
import numpy as np
from keras import layers

import keras_metrics_ext as kme

SIZE = 32


def discs(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Noisy images of two discs each, and their masks."""
    rng = np.random.default_rng(seed)
    centres, radii = (
        rng.uniform(4, SIZE - 4, (count, 2, 2, 1, 1)),
        rng.uniform(3, 7, (count, 2, 1, 1)),
    )
    inside = np.linalg.norm(np.indices((SIZE, SIZE)) - centres, axis=2) < radii
    masks = inside.any(axis=1)[..., None].astype("float32")
    return masks + rng.normal(0, 0.7, masks.shape).astype("float32"), masks


def u_net() -> keras.Model:
    images = keras.Input((SIZE, SIZE, 1))
    fine = layers.Conv2D(8, 3, padding="same", activation="relu")(images)
    coarse = layers.Conv2D(16, 3, padding="same", activation="relu")(layers.MaxPooling2D()(fine))
    joined = layers.Concatenate()([fine, layers.UpSampling2D()(coarse)])
    joined = layers.Conv2D(8, 3, padding="same", activation="relu")(joined)
    return keras.Model(images, layers.Conv2D(1, 1, activation="sigmoid")(joined))


def train(training: tuple, validation: tuple, epochs: int, checkpoint: str) -> keras.Model:
    model = u_net()
    model.compile(
        keras.optimizers.Adam(0.005),
        kme.SoftLoss(kme.Dice()),
        metrics=[kme.PerExample(kme.dice), kme.ValidationOnly("hd95")],
    )
    keep_best = keras.callbacks.ModelCheckpoint(checkpoint, "val_hd95", save_best_only=True)
    model.fit(*training, 16, epochs, verbose=2, callbacks=[keep_best], validation_data=validation)
    return keras.models.load_model(checkpoint)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    keras.utils.set_random_seed(0)
    held_out = discs(64, seed=1)
    best = train(discs(384, seed=0), held_out, parser.parse_args().epochs, "best_hd95.keras")
    logs = best.evaluate(*held_out, verbose=0, return_dict=True)
    print(f"\nThe kept model has hd95 {logs['hd95']:.4f} and Dice {logs['per_example_dice']:.4f}")
