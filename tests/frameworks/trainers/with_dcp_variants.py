"""DCP saves in the format that DCP_VARIANT names."""

import os

import torch
import torch.distributed.checkpoint as dcp
from common import STEPS, build_model, main, step_torch, sum_weights
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict, set_optimizer_state_dict

VARIANT = os.environ["DCP_VARIANT"]  # "subdirectories", "safetensors" or "consolidated"


def train(output_directory):
    model = build_model()
    optimizer = torch.optim.Adam(model.parameters())
    for step in STEPS:
        step_torch(model, optimizer)
        path = output_directory / f"step-{step}"
        if VARIANT == "subdirectories":
            dcp.save(model.state_dict(), checkpoint_id=path / "model")
            dcp.save(get_optimizer_state_dict(model, optimizer), checkpoint_id=path / "optim")
        else:
            writer = dcp.HuggingFaceStorageWriter(
                str(path), save_distributed=True, enable_consolidation=VARIANT == "consolidated"
            )
            dcp.save(model.state_dict(), storage_writer=writer)
    return step, sum_weights(model)


def resume(output_directory):
    model = build_model()
    optimizer = torch.optim.Adam(model.parameters())
    step = max(int(path.name.removeprefix("step-")) for path in output_directory.iterdir())
    path = output_directory / f"step-{step}"
    if VARIANT == "subdirectories":
        dcp.load(model.state_dict(), checkpoint_id=path / "model")
        optimizer_state = get_optimizer_state_dict(model, optimizer)
        dcp.load(optimizer_state, checkpoint_id=path / "optim")
        set_optimizer_state_dict(model, optimizer, optimizer_state)
    else:
        dcp.load(model.state_dict(), storage_reader=dcp.HuggingFaceStorageReader(str(path)))
    restored = step, sum_weights(model)
    step_torch(model, optimizer)
    return restored


def load_weights(output_directory):
    model = build_model()
    dcp.load(model.state_dict(), checkpoint_id=output_directory / f"step-{STEPS[-1]}/model")
    return STEPS[-1], sum_weights(model)


main(train, resume, load_weights)
