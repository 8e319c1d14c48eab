from common import STEPS, main, sum_weights
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import CheckpointCallback, ConvertCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize


def build_callback(output_directory):
    return CheckpointCallback(1, str(output_directory), save_replay_buffer=True, save_vecnormalize=True)


def train(output_directory):
    environment = VecNormalize(make_vec_env("CartPole-v1"))
    # The callback saves before a step's update, so the last step must have none.
    model = DQN("MlpPolicy", environment, buffer_size=100, learning_starts=0, train_freq=5)
    callback = build_callback(output_directory)
    stop_callback = ConvertCallback(lambda *_: model.num_timesteps < STEPS[-1])
    model.learn(STEPS[-1], callback=[callback, stop_callback])
    return model.num_timesteps, sum_weights(model.policy)


def resume(output_directory):
    step = max(int(path.name.split("_")[2]) for path in output_directory.glob("*.zip"))
    environment = VecNormalize.load(
        output_directory / f"rl_model_vecnormalize_{step}_steps.pkl", make_vec_env("CartPole-v1")
    )
    model = DQN.load(output_directory / f"rl_model_{step}_steps.zip", environment)
    model.load_replay_buffer(output_directory / f"rl_model_replay_buffer_{step}_steps.pkl")
    restored = model.num_timesteps, sum_weights(model.policy)
    model.learn(1, callback=build_callback(output_directory), reset_num_timesteps=False)
    return restored


main(train, resume)
