"""OLMo-core's `Trainer`, with permanent checkpoints at even steps and ephemeral ones between them."""

import torch
from common import STEPS, main, sum_weights
from olmo_core.data import DataLoaderBase
from olmo_core.nn.transformer import TransformerConfig
from olmo_core.optim import AdamWConfig
from olmo_core.train import Duration, TrainerConfig
from olmo_core.train.callbacks import CheckpointerCallback
from olmo_core.train.train_module import TransformerTrainModuleConfig

VOCABULARY_SIZE = 16
SEQUENCE_LENGTH = 8


class RandomDataLoader(DataLoaderBase):
    total_batches = 100

    def state_dict(self):
        return {"batches_processed": self.batches_processed}

    def load_state_dict(self, state_dict):
        self.batches_processed = state_dict["batches_processed"]

    def reshuffle(self, epoch=None, **options):
        self._epoch = epoch

    def get_mock_batch(self):
        return {"input_ids": torch.randint(VOCABULARY_SIZE, (1, SEQUENCE_LENGTH))}

    def global_num_tokens_in_batch(self, batch):
        return self.global_batch_size

    def _iter_batches(self):
        return (self.get_mock_batch() for _ in range(self.batches_processed, self.total_batches))


def build_trainer(output_directory, step_count):
    work_directory = output_directory.parent / "work"
    model = TransformerConfig.llama_like(
        d_model=16, vocab_size=VOCABULARY_SIZE, n_layers=1, n_heads=2
    ).build()
    train_module = TransformerTrainModuleConfig(
        rank_microbatch_size=SEQUENCE_LENGTH, max_sequence_length=SEQUENCE_LENGTH, optim=AdamWConfig()
    ).build(model)
    checkpointer = CheckpointerCallback(
        save_interval=2, ephemeral_save_interval=1, max_checkpoints=None, save_async=False
    )
    config = TrainerConfig(
        save_folder=str(output_directory),
        work_dir=str(work_directory),
        max_duration=Duration.steps(step_count),
    ).with_callback("checkpointer", checkpointer)
    return config.build(
        train_module, RandomDataLoader(work_dir=work_directory, global_batch_size=SEQUENCE_LENGTH)
    )


def train(output_directory):
    trainer = build_trainer(output_directory, len(STEPS))
    trainer.fit()
    return trainer.global_step, sum_weights(trainer.train_module.model)


def resume(output_directory):
    trainer = build_trainer(output_directory, len(STEPS) + 1)
    trainer.load_checkpoint(output_directory)
    restored = trainer.global_step, sum_weights(trainer.train_module.model)
    trainer.fit()
    return restored


main(train, resume)
