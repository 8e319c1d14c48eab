"""Validates the `archive_to` of each policy, and converts it to a canonical URL."""

from dataclasses import replace
from pathlib import Path

from asyncret.config.loader import Settings, resolve_configured_location
from asyncret.config.subtarget import get_canonical_url
from asyncret.core.errors import InvalidInput
from asyncret.core.keys import is_control_key
from asyncret.policy.model import Policies, Policy
from asyncret_backends.errors import NotSupported
from asyncret_backends.store import ObjectStore


def resolve_archives(settings: Settings) -> Settings:
    """Return `settings` with each `archive_to` as an absolute URL or path that ends in "/".

    A relative path is relative to the configuration file or, as an option, to the working directory.
    """
    policies = list(settings.policies or ())
    if not any(policy.archive_to for policy in policies):
        if any(policy.archive_storage_class for policy in policies):
            raise InvalidInput("archive_storage_class needs archive_to")
        return settings
    is_option = "archive_to" in settings.options
    policies = [_resolve_policy(policy, None if is_option else settings.path) for policy in policies]
    settings = replace(settings, policies=Policies(policies))
    return settings.with_options(archive_to=policies[0].archive_to) if is_option else settings


def _resolve_policy(policy: Policy, config_path: Path | None) -> Policy:
    if policy.archive_to is None:
        return policy
    try:
        url = get_canonical_url(resolve_configured_location(policy.archive_to, config_path))
    except InvalidInput as error:
        raise InvalidInput(f"archive_to: {error}") from None
    if is_control_key(url):
        raise InvalidInput(f"archive_to: {url} is in a control directory")
    if url.startswith("/"):
        if policy.archive_storage_class:
            raise InvalidInput(f"archive_storage_class: {url} is a local directory, which has no classes")
        if Path(url).is_file():
            raise InvalidInput(f"archive_to: {url[:-1]} is a file; give a directory")
    return policy.model_copy(update={"archive_to": url})


def check_archives(policies: Policies, target_store: ObjectStore) -> None:
    """Raise `InvalidInput` unless the target can be copied to each archive. It sends no request."""
    for url in sorted({policy.archive_to for policy in policies if policy.archive_to}):
        try:
            target_store.require_copying()
            target_store.check_peer(url)
        except NotSupported:
            raise InvalidInput(
                f"archive_to: cannot copy from {target_store.url} to {url}. A bucket needs an archive on the "
                "same S3 server, and a local directory needs a local one"
            ) from None
        if target_store.url.startswith(url):
            raise InvalidInput(
                f"archive_to: {url} contains the target {target_store.url}; give a location outside the "
                "target or below it. To collect an archive, use a policy without archive_to"
            )
