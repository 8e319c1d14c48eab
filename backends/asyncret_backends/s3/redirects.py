"""Following a 307 or 308 response: botocore signs the request again for the endpoint in `Location`.

Only the endpoint is taken from `Location`. The bucket, the key and the query remain those of the request,
since a delete that lost its `versionId` or gained another key would remove the wrong object.
"""

from typing import Any
from urllib.parse import SplitResult, quote, unquote, urljoin, urlsplit, urlunsplit

from asyncret_backends.errors import StoreError
from asyncret_backends.s3.messages import Request

FOLLOWED_STATUSES = (307, 308)
MAX_REDIRECTS = 5


def follow_redirect(request: Request, bucket: str, request_dict: dict[str, Any], response: Any) -> int | None:
    """Point botocore's `request_dict` at the new endpoint and return 0, the delay before it is resent.

    Returns None if `response` is no such redirect. Raises `StoreError` if it is unsafe to follow.
    """
    context = request_dict["context"]
    # botocore's region redirector runs next. While its flag is set, it leaves the new URL alone.
    region_redirect = context.setdefault("s3_redirect", {})
    if "was_region_redirected" in context:
        region_redirect["redirected"] = context.pop("was_region_redirected")
    if response is None or response.status_code not in FOLLOWED_STATUSES:
        return None
    location = response.headers.get("location")
    if not location:
        return None
    context["redirect_count"] = context.get("redirect_count", 0) + 1
    if context["redirect_count"] > MAX_REDIRECTS:
        raise StoreError(f"{request} was redirected more than {MAX_REDIRECTS} times. Check the endpoint.")
    key = str(request.parameters.get("Key", ""))
    try:
        request_dict["url"] = resolve_location(request_dict["url"], location, bucket, key)
    except ValueError as error:
        raise StoreError(f"{request} got a redirect that was not followed: {error}.") from None
    if region := response.headers.get("x-amz-bucket-region"):
        context["signing"] = {**context.get("signing", {}), "region": region}
    context["was_region_redirected"] = region_redirect.get("redirected", False)
    region_redirect["redirected"] = True
    return 0


def skip_region_redirect(request_dict: dict[str, Any], **_: object) -> None:
    """Stop botocore from recursing if the HeadBucket that finds a bucket's region is redirected too."""
    request_dict["context"].setdefault("s3_redirect", {})["redirected"] = True


def resolve_location(url: str, location: str, bucket: str, key: str) -> str:
    """Return `url` at the endpoint that `location` names. Raises `ValueError` if that is unsafe."""
    current = urlsplit(url)
    try:
        # `urljoin` would normalise the "//" and ".." that a key may contain, so it supplies only the origin.
        target = urlsplit(urljoin(url, location))._replace(path=urlsplit(location).path)
        is_valid = target.scheme in ("http", "https") and target.hostname and target.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or "@" in target.netloc:
        raise ValueError("its Location is not of the form http(s)://host[:port]/path")
    if current.scheme == "https" and target.scheme != "https":
        raise ValueError(f"it leads from https to http://{target.netloc}")
    path = _resolve_path(current, target, bucket, key)
    return urlunsplit((target.scheme, target.netloc, path, current.query, ""))


def _resolve_path(current: SplitResult, target: SplitResult, bucket: str, key: str) -> str:
    """Return the path of the same bucket and key at `target`, which may use the other addressing style."""
    path = unquote(target.path)
    key_path = f"/{key}" if key else ""
    is_virtual_host = target.netloc.startswith(f"{bucket}.")
    if path == unquote(current.path) or (path in ("", "/") and not is_virtual_host):
        return current.path
    path = path if key else path.removesuffix("/")
    if path.endswith(f"/{bucket}{key_path}") or (is_virtual_host and path == key_path):
        return quote(path, safe="/~") or "/"
    raise ValueError(f"its Location at {target.netloc} names another bucket or key")
