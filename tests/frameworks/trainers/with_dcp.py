import torch
import torch.distributed.checkpoint as dcp
from common import STEPS, build_model, main, step_torch, sum_weights
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict


def build_trainer():
    model = build_model()
    return model, torch.optim.Adam(model.parameters())


def get_state(model, optimizer):
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


def train(output_directory):
    model, optimizer = build_trainer()
    for step in STEPS:
        step_torch(model, optimizer)
        dcp.save(get_state(model, optimizer), checkpoint_id=output_directory / f"step-{step}")
    return step, sum_weights(model)


def resume(output_directory):
    model, optimizer = build_trainer()
    step = max(int(path.name.removeprefix("step-")) for path in output_directory.iterdir())
    dcp.load(state := get_state(model, optimizer), checkpoint_id=output_directory / f"step-{step}")
    set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
    restored = step, sum_weights(model)
    step_torch(model, optimizer)
    return restored


main(train, resume)
