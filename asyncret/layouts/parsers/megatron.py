"""Reads the iteration from Megatron's `latest_train_state.pt`, without unpickling it."""

import io
import re
import zipfile

from asyncret.layouts.framework import State

# The start of a pickled dict whose first item is "step": a tensor whose storage is the archive's `data/0`.
_STEP_ITEM = re.compile(
    rb"\x80\x02\}q\x00\(X\x04\x00\x00\x00step.{,100}?\nLongStorage\nq.X\x01\x00\x00\x000", re.DOTALL
)
_HEADER_BYTES = 256
_INT64_BYTES = 8


def parse_train_state(text: str) -> State:
    """`text` is the ZIP archive that `torch.save` wrote, decoded as Latin-1."""
    with zipfile.ZipFile(io.BytesIO(text.encode("latin-1"))) as archive:
        root = archive.namelist()[0].partition("/")[0]
        with archive.open(f"{root}/data.pkl") as file:
            header = file.read(_HEADER_BYTES)
        storage = archive.getinfo(f"{root}/data/0")
        if not _STEP_ITEM.match(header) or storage.file_size != _INT64_BYTES:
            raise ValueError("its first item is not an int64 scalar named step")
        return State(resume=[int.from_bytes(archive.read(storage), "little")])
