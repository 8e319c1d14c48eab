"""Layouts classify keys into checkpoints, references and a delete order. None of them deletes."""
