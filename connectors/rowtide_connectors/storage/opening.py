"""Chooses the store that a URL names. No error repeats a URL or a value, which may hold a secret."""

import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote, urlsplit

from rowtide.errors import InputError
from rowtide.references import REFERENCE
from rowtide_connectors.storage.folder import FolderStore
from rowtide_connectors.storage.store import Store
from rowtide_schemas.errors import suggestion

_LONGEST = 2000
_IS_SECURE = {"webdav": False, "dav": False, "http": False, "webdavs": True, "davs": True, "https": True}
_SECRET = (REFERENCE, "env:NAME or file:/PATH, since the catalog keeps no secret")
_OPTIONS = {
    "A folder": {},
    "A store on S3": {
        "endpoint": (r"(?i)https?://\S+", "an http:// or https:// URL"),
        "region": (r"[\w-]+", "a name such as eu-west-2"),
        "access_key": _SECRET,
        "secret_key": _SECRET,
    },
    "A store on WebDAV": {
        "user": (rf"{REFERENCE}|[^:\0]+", "a name with no colon"),
        "password": _SECRET,
        "token": _SECRET,
        "ca_file": (r"/[^\0]+", "an absolute path"),
    },
}


def check_settings(url: str, options: Mapping[str, str]) -> str:
    """Returns the URL as it is to be kept. It reaches nothing, and refuses a secret that is no reference."""
    if any(len(text) > _LONGEST for text in (url, *options, *options.values())):
        raise InputError(f"A store's URL and options may each have {_LONGEST:,} characters at most.")
    scheme, _, rest = url.partition("://")
    scheme = scheme.lower()
    if not url.isprintable():
        raise InputError("A store's URL cannot hold a control character.")
    if url.startswith("/") or scheme == "file":
        _check_options("A folder", options)
        return _folder(url if url.startswith("/") else unquote(rest.removeprefix("localhost")))
    if scheme == "s3":
        _check_options("A store on S3", options)
        if ("access_key" in options) != ("secret_key" in options):
            raise InputError("Give both access_key and secret_key, or neither.")
        _endpoint(options)
        return _bucket(rest)
    if scheme in _IS_SECURE:
        _check_options("A store on WebDAV", options)
        if ("user" in options) != ("password" in options) or {"user", "token"} <= options.keys():
            raise InputError("Give both user and password, or a token, or none of them.")
        if "ca_file" in options and not _IS_SECURE[scheme]:
            raise InputError("The option ca_file needs a webdavs:// URL.")
        return f"{'webdavs' if _IS_SECURE[scheme] else 'webdav'}://{_address(url)}"
    raise InputError("A store's URL is an absolute path, s3://bucket/prefix or webdavs://host/path.")


def overlap(one: tuple[str, Mapping[str, str]], other: tuple[str, Mapping[str, str]]) -> bool:
    """Whether either root is the other, or lies within it. Each is a URL as it is kept, and its options."""
    first, second = _whereabouts(*one), _whereabouts(*other)
    return first.is_relative_to(second) or second.is_relative_to(first)


def open_store(name: str, url: str, options: Mapping[str, str]) -> Store:
    """The URL is as it is kept. It connects when it is first used. Errors call it by its name."""
    if url.startswith("/"):
        return FolderStore(name, url)
    if url.startswith("s3://"):
        from rowtide_connectors.storage.s3 import S3Store

        return S3Store(name, url, options)
    from rowtide_connectors.storage.webdav import WebDavStore

    return WebDavStore(name, url, options)


def _check_options(kind: str, options: Mapping[str, str]) -> None:
    known = _OPTIONS[kind]
    for name, value in options.items():
        if name not in known:
            raise InputError(f"{kind} has no option {name}.{suggestion(name, list(known))}")
        pattern, wanted = known[name]
        if not re.fullmatch(pattern, value):
            raise InputError(f"The option {name} must be {wanted}.")


def _folder(path: str) -> str:
    if not path.startswith("/") or "\0" in path:
        raise InputError("A file:// URL holds an absolute path, as in file:///srv/data.")
    return str(Path(path).resolve())


def _bucket(rest: str) -> str:
    bucket, _, prefix = rest.partition("/")
    if re.match(r"[^/]*:.*@|[^/]*@", rest):
        raise InputError("A store's URL cannot hold a key. Give the options access_key and secret_key.")
    if not re.fullmatch(r"\w[\w.-]{1,254}", bucket, re.ASCII) or "?" in prefix:
        raise InputError("A store on S3 is s3://bucket/prefix. Its server goes in the option endpoint.")
    return f"s3://{bucket}{_plain(prefix)}"


def _address(url: str) -> str:
    """The host, the port unless it is the usual one, and the path, each in one spelling."""
    if re.match(r"\w+://(?:[^/]*@|[^/\[]*:(?!\d*/).*@)", url):
        raise InputError("A store's URL cannot hold a user or a password. Give them as options.")
    if "?" in url or "#" in url:
        raise InputError("A store's URL cannot hold ? or #. Give a token as an option.")
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port
    except ValueError:
        host = None
    if not host or " " in host:
        raise InputError("A store's URL needs a host, and any port must be a number up to 65535.")
    host = f"[{host}]" if ":" in host else host
    is_usual = port in (None, 443 if _IS_SECURE[parts.scheme] else 80)
    return (host if is_usual else f"{host}:{port}") + quote(_plain(unquote(parts.path)))


def _plain(path: str) -> str:
    names = [name for name in path.split("/") if name]
    if "." in names or ".." in names:
        raise InputError("A store's URL cannot have . or .. as a folder.")
    return "".join(f"/{name}" for name in names)


def _endpoint(options: Mapping[str, str]) -> str:
    address = _address(options["endpoint"]) if "endpoint" in options else "amazonaws.com"
    # A bucket's name means the same in all of Amazon's regions.
    return "amazonaws.com" if address.endswith(".amazonaws.com") else address


def _whereabouts(url: str, options: Mapping[str, str]) -> PurePosixPath:
    if url.startswith("/"):
        return PurePosixPath(url)
    scheme, _, rest = url.partition("://")
    return PurePosixPath("s3", _endpoint(options), rest) if scheme == "s3" else PurePosixPath("webdav", rest)
