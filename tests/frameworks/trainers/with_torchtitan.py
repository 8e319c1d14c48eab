"""torchtitan's checkpoint manager, with a model-only export as safetensors after the last step."""

import torch
from common import STEPS, build_model, main, step_torch, sum_weights
from torch.distributed.checkpoint.stateful import Stateful
from torchtitan.components.checkpoint import CheckpointManager
from torchtitan.components.lr_scheduler import LRSchedulersContainer
from torchtitan.components.optimizer import OptimizersContainer
from torchtitan.config import Checkpoint

EXPORT_STEP = STEPS[-1] + 1


class TrainState(Stateful):
    step = 0

    def state_dict(self):
        return {"step": self.step}

    def load_state_dict(self, state_dict):
        self.step = state_dict["step"]


class IdentityAdapter:
    """A state dict adapter for a model whose names are already those of its export."""

    fqn_to_index_mapping = None

    def to_hf(self, state_dict):
        return state_dict


def build_trainer(output_directory):
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    model = build_model()
    optimizers = OptimizersContainer([model], torch.optim.Adam, {"lr": 0.01})
    train_state = TrainState()
    manager = CheckpointManager(
        dataloader=None,
        model_parts=[model],
        optimizers=optimizers,
        lr_schedulers=LRSchedulersContainer(optimizers, lambda step: 1.0),
        states={"train_state": train_state},
        checkpoint_config=Checkpoint(enable=True, interval=1, keep_latest_k=0, last_save_in_hf=True),
        sd_adapter=IdentityAdapter(),
        base_folder=str(output_directory),
    )
    return model, optimizers, train_state, manager


def train(output_directory):
    model, optimizers, train_state, manager = build_trainer(output_directory)
    for train_state.step in STEPS:
        step_torch(model, optimizers)
        manager.save(train_state.step)
    manager.save(EXPORT_STEP, last_step=True)
    return train_state.step, sum_weights(model)


def resume(output_directory):
    model, optimizers, train_state, manager = build_trainer(output_directory)
    manager.load(step=STEPS[-1])  # by default it would select the export, which has no optimizer state
    restored = train_state.step, sum_weights(model)
    step_torch(model, optimizers)
    return restored


main(train, resume)
