"""The settings for encryption, Requester Pays and the bucket's owner, as keys and as options."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import StrictBool, ValidationError, ValidationInfo, field_validator

from asyncret.core.errors import InvalidInput, format_validation_problem
from asyncret.core.validation import NonEmptyString, StrictModel
from asyncret_backends.request_settings import RequestSettings

ServerSideEncryption = Literal["AES256", "aws:kms", "aws:kms:dsse"]
KMS_KEY_PATTERN = re.compile(r"[!-~]{1,2048}")  # it becomes a header's value
ACCOUNT_ID_PATTERN = re.compile(r"[0-9]{12}")


class RequestKeys(StrictModel):
    """The settings that are added to S3 requests."""

    server_side_encryption: ServerSideEncryption | None = None
    sse_kms_key_id: NonEmptyString | None = None
    requester_pays: StrictBool | None = None
    expected_bucket_owner: str | None = None

    @field_validator("sse_kms_key_id")
    @classmethod
    def _check_key_id(cls, value: str | None, info: ValidationInfo) -> str | None:
        if value and not KMS_KEY_PATTERN.fullmatch(value):
            raise ValueError("must be a key's id, ARN or alias, in ASCII without spaces")
        if value and info.data.get("server_side_encryption") == "AES256":
            raise ValueError('needs server_side_encryption "aws:kms" or "aws:kms:dsse", not "AES256"')
        return value

    @field_validator("expected_bucket_owner", mode="before")
    @classmethod
    def _check_account_id(cls, value: object) -> str | None:
        if value is not None and not ACCOUNT_ID_PATTERN.fullmatch(str(value)):
            raise ValueError('must be an AWS account id of 12 digits, such as "111122223333"')
        return None if value is None else str(value)


REQUEST_OPTION_NAMES = tuple(RequestKeys.model_fields)


def select_request_options(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of `values` that are request settings and are not None."""
    return {name: values[name] for name in REQUEST_OPTION_NAMES if values.get(name) is not None}


def parse_request_settings(raw_config: Mapping[str, Any], options: Mapping[str, Any]) -> RequestSettings:
    """Combine a configuration's keys with `options`, which override them. Raises `InvalidInput`."""
    values = select_request_options(raw_config) | select_request_options(options)
    if not values:
        return RequestSettings()
    try:
        keys = RequestKeys.model_validate(values)
    except ValidationError as error:
        problems = (format_validation_problem(problem, "") for problem in error.errors())
        raise InvalidInput("; ".join(problems)) from None
    return RequestSettings(
        server_side_encryption=keys.server_side_encryption or ("aws:kms" if keys.sse_kms_key_id else None),
        sse_kms_key_id=keys.sse_kms_key_id,
        requester_pays=bool(keys.requester_pays),
        expected_bucket_owner=keys.expected_bucket_owner,
    )
