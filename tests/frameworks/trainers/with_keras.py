import keras
import numpy as np
from common import STEPS, get_loss, main


class ValidationLoss(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        logs["val_loss"] = get_loss(epoch + 1)


def sum_weights(model):
    return sum(weights.sum(dtype="float64") for weights in model.get_weights())


def fit_model(model, output_directory, initial_epoch, epochs):
    callbacks = [
        ValidationLoss(),
        keras.callbacks.ModelCheckpoint(output_directory / "epoch_{epoch:02d}-val_loss{val_loss:.2f}.keras"),
        keras.callbacks.ModelCheckpoint(
            output_directory / "weights.{epoch:02d}-{val_loss:.2f}.weights.h5", save_weights_only=True
        ),
        keras.callbacks.ModelCheckpoint(output_directory / "best.keras", save_best_only=True),
    ]
    data = np.random.rand(8, 4), np.zeros(8)
    model.fit(*data, initial_epoch=initial_epoch, epochs=epochs, callbacks=callbacks, verbose=0)


def train(output_directory):
    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    fit_model(model, output_directory, 0, STEPS[-1])
    return model.optimizer.iterations.numpy(), sum_weights(model)


def resume(output_directory):
    model = keras.saving.load_model(max(output_directory.glob("epoch_*.keras")))
    epoch = int(model.optimizer.iterations.numpy())  # an epoch has one batch
    restored = epoch, sum_weights(model)
    fit_model(model, output_directory, epoch, epoch + 1)
    return restored


main(train, resume)
