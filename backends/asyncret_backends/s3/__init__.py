"""A bucket on S3, or on a server that implements its API."""

from asyncret_backends.s3.connect import open_s3

__all__ = ["open_s3"]
