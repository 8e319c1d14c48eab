import torch
from common import STEPS, get_loss, main, sum_weights
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments


class Start(TrainerCallback):
    def on_train_begin(self, args, state, control, model, **others):
        self.seen = state.global_step, sum_weights(model)


class End(TrainerCallback):
    def on_save(self, args, state, control, model, **others):
        self.seen = state.global_step, sum_weights(model)


def run_trainer(output_directory, steps, callback, **options):
    data = [{"input_ids": ids, "labels": ids} for ids in torch.randint(16, (8, 4))]
    arguments = TrainingArguments(
        output_directory,
        max_steps=steps,
        save_steps=1,
        eval_strategy="steps",
        eval_steps=1,
        load_best_model_at_end=True,
        metric_for_best_model="error",
        greater_is_better=False,
        use_cpu=True,
        report_to=[],
    )
    # Without dropout, and evaluated on the one training batch, `eval_loss` is lowest at the last step.
    no_dropout = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    config = GPT2Config(vocab_size=16, n_positions=8, n_embd=8, n_layer=1, n_head=1, **no_dropout)
    trainer = Trainer(
        GPT2LMHeadModel(config),
        arguments,
        train_dataset=data,
        eval_dataset=data,
        compute_metrics=lambda outputs: {"error": get_loss(trainer.state.global_step)},
        callbacks=[callback],
    )
    trainer.train(**options)
    return trainer


def train(output_directory):
    run_trainer(output_directory, STEPS[-1], end := End()).save_model()
    return end.seen


def resume(output_directory):
    trainer = run_trainer(output_directory, STEPS[-1] + 1, start := Start(), resume_from_checkpoint=True)
    # The Trainer only warns if the best checkpoint is missing.
    best = GPT2LMHeadModel.from_pretrained(trainer.state.best_model_checkpoint)
    assert sum_weights(best) == sum_weights(trainer.model)
    return start.seen


def load_weights(output_directory):
    return STEPS[-1], sum_weights(
        GPT2LMHeadModel.from_pretrained(output_directory / f"checkpoint-{STEPS[-1]}")
    )


main(train, resume, load_weights)
