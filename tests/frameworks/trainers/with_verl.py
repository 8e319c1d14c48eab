"""verl's checkpoint handler and FSDP checkpoint manager, as its SFT trainer uses them, on one CPU rank."""

import torch
from common import STEPS, main, sum_weights
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torchdata.stateful_dataloader import StatefulDataLoader
from transformers import LlamaConfig, LlamaForCausalLM
from verl.utils.checkpoint import CheckpointHandler
from verl.utils.checkpoint.fsdp_checkpoint_manager import FSDPCheckpointManager


class Engine:
    """The part of a verl engine that `CheckpointHandler` calls. verl's own engines need a GPU."""

    def __init__(self):
        torch.distributed.init_process_group(
            "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
        )
        config = LlamaConfig(
            vocab_size=16, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2
        )
        self.model = fully_shard(LlamaForCausalLM(config), mesh=init_device_mesh("cpu", (1,)))
        self.optimizer = torch.optim.Adam(self.model.parameters())
        scheduler = torch.optim.lr_scheduler.ConstantLR(self.optimizer)
        manager = FSDPCheckpointManager(self.model, self.optimizer, scheduler)
        self.save_checkpoint = manager.save_checkpoint
        self.load_checkpoint = manager.load_checkpoint

    def is_mp_src_rank_with_outputs(self):
        return True

    def get_data_parallel_rank(self):
        return 0

    def train_batch(self, tokens):
        self.optimizer.zero_grad()
        self.model(tokens, labels=tokens).loss.backward()
        self.optimizer.step()


def build_trainer(output_directory):
    engine = Engine()
    loader = StatefulDataLoader(torch.randint(16, (len(STEPS) + 1, 4)))
    return engine, loader, CheckpointHandler(engine, loader, default_local_dir=str(output_directory))


def train(output_directory):
    engine, loader, handler = build_trainer(output_directory)
    for step, tokens in zip(STEPS, loader, strict=False):
        engine.train_batch(tokens)
        handler.save_checkpoint(step)
    return step, sum_weights(engine.model)


def resume(output_directory):
    engine, loader, handler = build_trainer(output_directory)
    restored = handler.load_checkpoint(), sum_weights(engine.model)
    engine.train_batch(next(iter(loader)))
    return restored


def load_weights(output_directory):
    model = Engine().model
    manager = FSDPCheckpointManager(model, checkpoint_config={"load_contents": ["model"]})
    manager.load_checkpoint(str(output_directory / f"global_step_{STEPS[-1]}"))
    return STEPS[-1], sum_weights(model)


main(train, resume, load_weights)
