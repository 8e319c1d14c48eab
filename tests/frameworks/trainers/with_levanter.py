"""Levanter's `Checkpointer`, with permanent checkpoints at even steps and temporary ones between them."""

from datetime import timedelta

import jax
import jax.numpy as jnp
import optax
from common import STEPS, main
from levanter.checkpoint import Checkpointer, CheckpointInterval, latest_checkpoint_path, load_checkpoint

OPTIMIZER = optax.adam(0.01)


def build_state():
    model = {"weight": jnp.arange(4.0)}
    return {"step": jnp.array(0), "model": model, "opt_state": OPTIMIZER.init(model)}


def run_step(state):
    gradients = jax.grad(lambda model: jnp.square(model["weight"]).sum())(state["model"])
    updates, optimizer_state = OPTIMIZER.update(gradients, state["opt_state"])
    model = optax.apply_updates(state["model"], updates)
    return {"step": state["step"] + 1, "model": model, "opt_state": optimizer_state}


def train(output_directory):
    checkpointer = Checkpointer(output_directory, timedelta(microseconds=1), [CheckpointInterval(every=2)])
    state = build_state()
    for step in STEPS:
        state = run_step(state)
        checkpointer.on_step(tree=state, step=step)
        checkpointer.wait_until_finished()
    return state["step"], state["model"]["weight"].sum()


def resume(output_directory):
    mesh = jax.sharding.Mesh(jax.devices(), ("data",))
    state = load_checkpoint(build_state(), latest_checkpoint_path(output_directory), mesh=mesh)
    run_step(state)
    return state["step"], state["model"]["weight"].sum()


main(train, resume)
