"""The settings that a bucket can demand on its requests."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class RequestSettings:
    """Encryption, billing and ownership, already validated. The defaults add nothing to a request."""

    server_side_encryption: str | None = None  # "AES256", "aws:kms" or "aws:kms:dsse"
    sse_kms_key_id: str | None = None
    requester_pays: bool = False
    expected_bucket_owner: str | None = None  # an AWS account id

    @property
    def uses_kms(self) -> bool:
        return (self.server_side_encryption or "").startswith("aws:kms")


DEFAULT_REQUEST_SETTINGS = RequestSettings()
