import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp
from common import BEST_STEP, STEPS, get_loss, main


def create_manager(output_directory):
    options = ocp.CheckpointManagerOptions(best_fn=lambda metrics: metrics["val_loss"], best_mode="min")
    return ocp.CheckpointManager(output_directory, options=options)


def run_step(manager, state, step):
    gradient = jax.grad(lambda weights: jnp.square(weights - 1).sum())(state["weights"])
    state = {"weights": state["weights"] - 0.01 * gradient}
    manager.save(step, args=ocp.args.StandardSave(state), metrics={"val_loss": get_loss(step)})
    return state


def train(output_directory):
    state = {"weights": jnp.zeros(4)}
    with create_manager(output_directory) as manager:
        for step in STEPS:
            state = run_step(manager, state, step)
    return step, state["weights"].sum()


def resume(output_directory):
    with create_manager(output_directory) as manager:
        assert manager.best_step() == BEST_STEP
        step = manager.latest_step()
        state = manager.restore(step, args=ocp.args.StandardRestore({"weights": jnp.zeros(4)}))
        run_step(manager, state, step + 1)
    return step, state["weights"].sum()


main(train, resume)
