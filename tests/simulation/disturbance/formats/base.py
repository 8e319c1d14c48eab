"""The base class of the formats, and builders for the files of a save."""

import hashlib
import json

from tests.simulation.disturbance.model import File, Role

PAYLOAD_BYTES = {Role.WEIGHTS: 4000, Role.OPTIMIZER: 8000}
METRIC = "val_loss"


def build_payload(role, suffix):
    return {suffix: File(role, b"x" * PAYLOAD_BYTES[role])}


def build_shards(role, template, save):
    """One file per rank. The total size does not depend on `save.rank_count`."""
    count, files = save.rank_count, {}
    for rank in range(count):
        digest = hashlib.sha256(f"{role}{save.step}{rank}".encode()).hexdigest()[:32]
        suffix = template.format(rank=rank, number=rank + 1, count=count, digest=digest)
        files[suffix] = File(role, b"x" * (PAYLOAD_BYTES[role] // count), rank)
    return files


def build_small_files(role, *suffixes):
    return {suffix: File(role, b"x" * 20) for suffix in suffixes}


def build_json(role, suffix, **fields):
    return {suffix: File(role, json.dumps(fields).encode())}


def build_dcp_shards(directory, save):
    weights = build_shards(Role.WEIGHTS, directory + "/__{rank}_0.distcp", save)
    return weights | build_shards(Role.OPTIMIZER, directory + "/__{rank}_1.distcp", save)


class Format:
    """A framework's output. A subclass overrides what applies to it."""

    name: str
    layout: str
    name_template: str
    declaration = ""  # the TOML of a layout that is not built in
    is_collected_by_auto = True
    is_directory = True
    is_identified_by_marker = False  # nothing else tells its checkpoints from any numbered directory
    has_bare_steps = False
    has_step_in_name = True
    has_manifest = False  # the marker is the checkpoint; without it, the files are plain objects
    has_metric = False
    has_pointer = False
    is_verified_by_pointer = False
    listed_count = 0  # how many of the newest saves the state files name
    records_best = False
    records_shard_count = False
    unfinished_suffix = None  # exists from the start of a save to its end

    def format_name(self, save):
        return self.name_template.format(step=save.step, epoch=save.step // 100, loss=save.loss)

    def format_path(self, save, suffix):
        return save.name + suffix

    def build_files(self, save, directory):
        raise NotImplementedError

    def build_state_files(self, run):
        return {}

    def interrupt_save(self, save):
        """Give a save that never committed the name and the state that the framework leaves."""
        if self.unfinished_suffix:
            save.files[self.unfinished_suffix] = File(Role.STATE, b"", modified=save.get_last_write())
