"""An XML file as a stream of elements and text. No entity is expanded, and nothing outside it is read."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NoReturn, Protocol
from xml.parsers import expat

from rowtide.errors import InputError
from rowtide_connectors.files.content import Content
from rowtide_connectors.files.text import LONGEST, open_text

_CHUNK = 2**16
_ABOUT_THE_FILE = re.compile(r"xmlns\Z|xmlns:|xsi:")
_TAG = re.compile(rb"""(?:[^>"']++|"[^"]*+"|'[^']*+')*+""")
_ENTITY = re.compile(rb"&(?!#|(?:amp|lt|gt|quot|apos);)")
_OF_ENCODING = {
    expat.errors.XML_ERROR_INVALID_TOKEN,
    expat.errors.XML_ERROR_INCORRECT_ENCODING,
    expat.errors.XML_ERROR_UNKNOWN_ENCODING,
}


class Flaw(Exception):
    """Why the file cannot be read past this point, and what to do."""


class Handler(Protocol):
    """Names have no namespace."""

    def start(self, name: str, attributes: dict[str, str], line: int) -> None: ...

    def text(self, text: str) -> None: ...

    def end(self) -> None: ...


def parse(content: Content, encoding: str | None, handler: Handler) -> Iterator[None]:
    """Pauses after each piece of the file, so that what the handler has gathered can be taken."""
    has_dtd = False

    def start(name: str, attributes: dict[str, str]) -> None:
        if attributes and has_dtd:
            _require_no_entity(parser.GetInputContext() or b"")
        handler.start(
            local_name(name), attributes and _local_attributes(attributes), parser.CurrentLineNumber
        )

    def note_dtd() -> int:
        nonlocal has_dtd
        return (has_dtd := True)

    parser = expat.ParserCreate(encoding and "utf-8")
    parser.buffer_text = True
    parser.NotStandaloneHandler = note_dtd
    parser.SkippedEntityHandler = _refuse_reference
    parser.StartElementHandler = start
    parser.CharacterDataHandler = handler.text
    parser.EndElementHandler = lambda _: handler.end()
    parser.EntityDeclHandler = _refuse_entity
    fed = parsed = 0
    try:
        for chunk in _chunks(content, encoding):
            try:
                parser.Parse(chunk, False)
            except (LookupError, ValueError):
                if parser.ErrorCode != expat.errors.codes[expat.errors.XML_ERROR_UNKNOWN_ENCODING]:
                    raise
                raise Flaw("it declares an encoding that is read only if --encoding names it") from None
            fed, parsed = fed + len(chunk), max(parsed, parser.CurrentByteIndex)
            if fed - parsed > 4 * LONGEST:
                raise Flaw("a tag or a comment is longer than 4 MB. Close it, or shorten it")
            yield
        try:
            parser.Parse(b"", True)
        except expat.ExpatError:
            raise InputError(
                f"{content.name} ends in the middle of its XML. Copy or export it again."
            ) from None
        yield
    except Flaw as flaw:
        raise InputError(f"{content.name} line {parser.CurrentLineNumber}: {flaw}.") from None
    except expat.ExpatError as error:
        cause = expat.ErrorString(error.code)
        other = "encoding with --encoding" if cause in _OF_ENCODING else "format with --format"
        raise InputError(
            f"{content.name} line {error.lineno} is not valid XML: {cause}. "
            f"Correct it, or name the right {other}."
        ) from None


@lru_cache(maxsize=4096)
def local_name(name: str) -> str:
    return name.rpartition(":")[2]


def _local_attributes(attributes: dict[str, str]) -> dict[str, str]:
    own: dict[str, str] = {}
    for name, value in attributes.items():
        if not _ABOUT_THE_FILE.match(name):
            if (local := local_name(name)) in own:
                raise Flaw(f"two attributes are both called {local}, but for their namespaces. Rename one")
            own[local] = value
    return own


def _refuse_entity(name: str, *_: object) -> NoReturn:
    raise Flaw(f"it declares the entity {name[:40]}, and entities are not expanded. Write its text in place")


def _refuse_reference(*_: object) -> NoReturn:
    raise Flaw("it uses an undefined entity, and no DTD is read. Write its text in place")


def _require_no_entity(from_tag_on: bytes) -> None:
    """Where a DTD might define it, expat drops one from an attribute without a word. UTF-16 has the NULs."""
    if (tag := _TAG.match(from_tag_on)) and _ENTITY.search(tag[0].replace(b"\0", b"")):
        _refuse_reference()


def _chunks(content: Content, encoding: str | None) -> Iterator[bytes]:
    """Unless an encoding is named, expat reads the one that the file declares."""
    with open_text(content, encoding) if encoding else content.stream() as stream:
        while chunk := stream.read(_CHUNK):
            yield chunk.encode() if isinstance(chunk, str) else chunk
