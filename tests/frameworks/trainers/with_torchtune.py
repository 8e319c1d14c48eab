"""torchtune's Hugging Face checkpointer, called as its recipes call it. They need a downloaded tokenizer."""

import json

import torch
from common import STEPS, main, sum_weights
from safetensors.torch import save_file
from torchtune import training
from torchtune.models.convert_weights import tune_to_hf
from torchtune.models.llama2 import llama2

WEIGHTS_FILE = "model-00001-of-00001.safetensors"
VOCABULARY_SIZE = 16


def build_trainer():
    model = llama2(VOCABULARY_SIZE, num_layers=1, num_heads=2, num_kv_heads=2, embed_dim=8, max_seq_len=8)
    return model, torch.optim.Adam(model.parameters())


def build_checkpointer(output_directory, weights_path=WEIGHTS_FILE, **options):
    return training.FullModelHFCheckpointer(
        checkpoint_dir=output_directory.parent / "base",
        checkpoint_files=[weights_path],
        model_type="LLAMA2",
        output_dir=output_directory,
        **options,
    )


def write_base_model(model, directory):
    directory.mkdir()
    save_file(tune_to_hf(model.state_dict(), num_heads=2, num_kv_heads=2, dim=8), directory / WEIGHTS_FILE)
    config = {"num_attention_heads": 2, "num_key_value_heads": 2, "hidden_size": 8}
    (directory / "config.json").write_text(json.dumps(config))


def run_step(model, optimizer):
    optimizer.zero_grad()
    model(torch.randint(VOCABULARY_SIZE, (1, 8))).square().mean().backward()
    optimizer.step()


def train(output_directory):
    model, optimizer = build_trainer()
    write_base_model(model, output_directory.parent / "base")
    checkpointer = build_checkpointer(output_directory)
    model.load_state_dict(checkpointer.load_checkpoint()[training.MODEL_KEY])
    for epoch in STEPS:
        run_step(model, optimizer)
        state = {
            training.MODEL_KEY: model.state_dict(),
            training.OPT_KEY: optimizer.state_dict(),
            training.EPOCHS_KEY: epoch,
        }
        checkpointer.save_checkpoint(state, epoch, intermediate_checkpoint=True)
    return epoch, sum_weights(model)


def resume(output_directory):
    """torchtune finds the recipe state itself, but its user names the weights."""
    model, optimizer = build_trainer()
    epoch = max(int(path.name.removeprefix("epoch_")) for path in output_directory.glob("epoch_*"))
    weights_path = f"epoch_{epoch}/{WEIGHTS_FILE}"
    state = build_checkpointer(
        output_directory, weights_path, should_load_recipe_state=True
    ).load_checkpoint()
    model.load_state_dict(state[training.MODEL_KEY])
    optimizer.load_state_dict(state[training.OPT_KEY])
    restored = state[training.EPOCHS_KEY], sum_weights(model)
    run_step(model, optimizer)
    return restored


main(train, resume)
