"""Runs `fairseq-train` on generated data. An epoch has two updates, and a checkpoint follows each."""

import sys

from common import STEPS, main, sum_weights
from fairseq.benchmark.dummy_lm import DummyLMConfig, DummyLMTask
from fairseq.tasks import register_task
from fairseq_cli.train import cli_main

ARGUMENTS = """
    --task recorded_lm --dict-size 16 --dataset-size 4 --tokens-per-sample 4 --batch-size 2
    --arch transformer_lm --decoder-layers 1 --decoder-embed-dim 8 --decoder-input-dim 8
    --decoder-output-dim 8 --decoder-ffn-embed-dim 8 --decoder-attention-heads 1
    --optimizer adam --lr 0.01 --cpu --num-workers 0 --required-batch-size-multiple 1
    --save-interval-updates 1 --keep-best-checkpoints 2 --log-format none
"""
states = []  # the number of completed epochs and the sum of the weights, around each epoch


@register_task("recorded_lm", dataclass=DummyLMConfig)
class RecordedTask(DummyLMTask):
    def begin_epoch(self, epoch, model):
        states.append((epoch - 1, sum_weights(model)))

    def begin_valid_epoch(self, epoch, model):
        states.append((epoch, sum_weights(model)))


def run_epochs(output_directory, max_epoch):
    sys.argv[1:] = [*ARGUMENTS.split(), "--save-dir", str(output_directory), "--max-epoch", str(max_epoch)]
    cli_main()


def train(output_directory):
    run_epochs(output_directory, STEPS[-1])
    return states[-1]


def resume(output_directory):
    run_epochs(output_directory, STEPS[-1] + 1)
    return states[0]


main(train, resume)
