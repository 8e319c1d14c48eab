import deepspeed
import torch
from common import STEPS, build_model, main, sum_weights


def build_trainer():
    # One process, so its group needs no rendezvous.
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    model = build_model()
    config = {"train_batch_size": 8, "zero_optimization": {"stage": 1}}
    return deepspeed.initialize(model=model, optimizer=torch.optim.Adam(model.parameters()), config=config)[0]


def run_step(engine):
    engine.backward(engine(torch.randn(8, 4)).square().mean())
    engine.step()


def train(output_directory):
    engine = build_trainer()
    for _ in STEPS:
        run_step(engine)
        engine.save_checkpoint(output_directory)
    return engine.global_steps, sum_weights(engine)


def resume(output_directory):
    engine = build_trainer()
    engine.load_checkpoint(output_directory)
    restored = engine.global_steps, sum_weights(engine)
    run_step(engine)
    return restored


def load_weights(output_directory):
    engine = build_trainer()
    engine.load_checkpoint(output_directory, load_module_only=True)
    return STEPS[-1], sum_weights(engine)


main(train, resume, load_weights)
