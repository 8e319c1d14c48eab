"""The base exception and the store errors. Each message names the cause and, if there is one, the fix."""


class AsyncretError(Exception):
    """The base class of asyncret's exceptions. It is defined here because this is the lowest package."""


class StoreError(AsyncretError):
    """The store failed, or did not return a complete, well-formed response.

    Args:
        *args: The message.
        code: The server's own error code, such as `NoSuchKey`. Empty if there is none.
    """

    is_transient = False  # the same request may succeed later

    def __init__(self, *args: object, code: str = "") -> None:
        super().__init__(*args)
        self.code = code


class AccessDenied(StoreError):
    """The credentials do not allow this request."""


class ObjectOffline(StoreError):
    """The object is in a storage class from which it must be restored before it can be read.

    S3 answers 403 `InvalidObjectState`. It is not an `AccessDenied`, which some readers may ignore.
    """


class NotSupported(StoreError):
    """The store lacks the capability, or the server does not implement the request."""


class BadEndpoint(StoreError):
    """The endpoint is not a valid URL, so nothing was sent."""


class AlreadyExists(StoreError):
    """A create-only write found another writer's object."""

    # An earlier attempt got no response, and can still create the object once the other one is deleted.
    in_flight = False


class SourceChanged(StoreError):
    """The source of a copy or a comparison is no longer the object that was listed."""

    def __init__(self, url: str) -> None:
        super().__init__(f"{url} was overwritten or deleted after it was listed.")


class CreateOnlyUnsupported(StoreError):
    """The store ignores or rejects create-only writes, so two writers could both create one key."""


class TooLarge(StoreError):
    """The object is larger than the reader's `limit`."""


class DeadlinePassed(StoreError):
    """The request was not sent, because its deadline had passed."""


class ClockSkew(StoreError):
    """The local clock differs too much from the store's for deadlines to be enforced."""


class ListingOrderError(StoreError):
    """A range scan received keys out of byte order. The store has disabled range scans: scan again."""
