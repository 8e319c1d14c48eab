"""Builders of configurations, and of a Hugging Face run to apply them to."""

import json

from tests.support.fake_bucket import DAY, EXPIRED_AGE, build_policy

RETAIN = {"retention": "retain-until-deleted"}


def build_rule(match, layout="files", **fields):
    data_class = {"data_class": "operational_log"} if layout == "files" else {}
    return {"match": match, "layout": layout, "corpus": "swarm", **data_class, **fields}


def build_config(*rules, **fields):
    return {"rules": list(rules), "policies": [build_policy()], **fields}


def add_trainer_run(fake_bucket, directory="run", best_of=None):
    for step in 100, 200, 300, 400:
        best = (best_of or {}).get(step)
        state = {"global_step": step, "best_model_checkpoint": best and f"{directory}/checkpoint-{best}"}
        checkpoint = f"{directory}/checkpoint-{step}"
        age = EXPIRED_AGE + (500 - step) * DAY
        fake_bucket.add(f"{checkpoint}/trainer_state.json", json.dumps(state).encode(), age=age)
        for name in "model.safetensors", "optimizer.pt", "training_args.bin":
            fake_bucket.add(f"{checkpoint}/{name}", b"x" * 100, age=age)


def get_kept_steps(fake_bucket, directory="run"):
    steps = [
        int(key.split("-")[1].split("/")[0])
        for key in fake_bucket.get_data_keys()
        if key.startswith(f"{directory}/")
    ]
    assert all(steps.count(step) == 4 for step in steps), "a checkpoint was deleted in part"
    return set(steps)
