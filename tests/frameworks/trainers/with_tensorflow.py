import tensorflow as tf
from common import STEPS, main


def build_trainer(output_directory):
    state = tf.train.Checkpoint(step=tf.Variable(0), weights=tf.Variable(tf.zeros(4)))
    # It forgets all but three, and leaves the others' files alone.
    return state, tf.train.CheckpointManager(
        state, output_directory, max_to_keep=3, keep_checkpoint_every_n_hours=1e-12
    )


def run_step(state, manager):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.square(state.weights - 1))
    state.weights.assign_sub(0.01 * tape.gradient(loss, state.weights))
    state.step.assign_add(1)
    manager.save()


def summarize_state(state):
    return state.step.numpy(), state.weights.numpy().sum()


def train(output_directory):
    state, manager = build_trainer(output_directory)
    for _ in STEPS:
        run_step(state, manager)
    return summarize_state(state)


def resume(output_directory):
    state, manager = build_trainer(output_directory)
    for path in *manager.checkpoints, manager.latest_checkpoint:
        state.restore(path).assert_consumed()
    restored = summarize_state(state)
    run_step(state, manager)
    return restored


main(train, resume)
