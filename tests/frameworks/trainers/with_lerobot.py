"""LeRobot's checkpoint functions, called as `lerobot-train` calls them. It needs a downloaded data set."""

import torch
from common import STEPS, main, sum_weights
from lerobot.configs.default import DatasetConfig
from lerobot.configs.train import TrainPipelineConfig
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.act.modeling_act import ACTPolicy
from lerobot.utils import train_utils


def build_policy():
    config = ACTConfig(
        input_features={
            "observation.state": PolicyFeature(FeatureType.STATE, (4,)),
            "observation.environment_state": PolicyFeature(FeatureType.ENV, (4,)),
        },
        output_features={"action": PolicyFeature(FeatureType.ACTION, (2,))},
        chunk_size=2,
        n_action_steps=2,
        dim_model=8,
        n_heads=2,
        dim_feedforward=8,
        n_encoder_layers=1,
        use_vae=False,
        pretrained_backbone_weights=None,
        device="cpu",
        push_to_hub=False,
    )
    return ACTPolicy(config)


def run_step(policy, optimizer):
    batch = {name: torch.randn(8, 4) for name in policy.config.input_features}
    batch |= {"action": torch.randn(8, 2, 2), "action_is_pad": torch.zeros(8, 2, dtype=torch.bool)}
    optimizer.zero_grad()
    loss, _ = policy.train()(batch)
    loss.backward()
    optimizer.step()


def train(output_directory):
    policy = build_policy()
    optimizer = torch.optim.Adam(policy.parameters())
    config = TrainPipelineConfig(dataset=DatasetConfig(repo_id="local/random"), policy=policy.config)
    for step in STEPS:
        run_step(policy, optimizer)
        directory = train_utils.get_step_checkpoint_dir(output_directory, len(STEPS), step)
        train_utils.save_checkpoint(directory, step, config, policy, optimizer)
        train_utils.update_last_checkpoint(directory)
    return step, sum_weights(policy)


def resume(output_directory):
    """An object store has no `last` link, so resume from the highest step."""
    directory = max((output_directory / "checkpoints").glob("[0-9]*"))
    policy = ACTPolicy.from_pretrained(directory / "pretrained_model")
    step, optimizer, _ = train_utils.load_training_state(
        directory, torch.optim.Adam(policy.parameters()), None
    )
    restored = step, sum_weights(policy)
    run_step(policy, optimizer)
    return restored


def load_weights(output_directory):
    directory = max((output_directory / "checkpoints").glob("[0-9]*"))
    return int(directory.name), sum_weights(ACTPolicy.from_pretrained(directory / "pretrained_model"))


main(train, resume, load_weights)
