"""An XML file as a stream of elements and text. No entity is expanded, and nothing outside it is read."""

import codecs
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NoReturn, Protocol
from xml.parsers import expat

from rowtide.errors import InputError
from rowtide_connectors.files.content import Content
from rowtide_connectors.files.options import is_character_set
from rowtide_connectors.files.text import LONGEST, count_lines, open_text, read_start

_CHUNK = 2**16
_DECLARATION = re.compile(r"\s*<\?xml\s[^>]*\?>")
_ENCODING = re.compile(rb"""\s*<\?xml\s[^>]*?encoding\s*=\s*["']([-\w.]+)""")
# Unless a file stands alone, expat drops an unknown entity from an attribute without a word.
_STANDING_ALONE = '<?xml version="1.0" standalone="yes"?>'
_ABOUT_THE_FILE = re.compile(r"xmlns\Z|xmlns:|xsi:")


class Flaw(Exception):
    """Why the file cannot be read past this point, and what to do."""


class Handler(Protocol):
    """Names have no namespace."""

    def start(self, name: str, attributes: dict[str, str], line: int) -> None: ...

    def text(self, text: str) -> None: ...

    def end(self) -> None: ...


def parse(content: Content, encoding: str | None, handler: Handler) -> Iterator[None]:
    """Pauses after each piece of the file, so that what the handler has gathered can be taken."""
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = lambda name, attributes: handler.start(
        local_name(name), attributes and _local_attributes(attributes), parser.CurrentLineNumber
    )
    parser.CharacterDataHandler = handler.text
    parser.EndElementHandler = lambda _: handler.end()
    parser.EntityDeclHandler = _refuse_entity
    fed = parsed = 0
    try:
        for chunk in _chunks(content, encoding):
            parser.Parse(chunk, False)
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
        raise InputError(
            f"{content.name} line {error.lineno} is not valid XML: {expat.ErrorString(error.code)}. "
            "Correct it, or name the right format with --format."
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


def _chunks(content: Content, encoding: str | None) -> Iterator[bytes]:
    """In UTF-8, and with every line at its own number."""
    with open_text(content, encoding or _own_encoding(content)) as text:
        start = read_start(text, _CHUNK)
        length = declared.end() if (declared := _DECLARATION.match(start)) else 0
        yield (_STANDING_ALONE + "\n" * count_lines(start[:length]) + start[length:]).encode()
        while chunk := text.read(_CHUNK):
            yield chunk.encode()


def _own_encoding(content: Content) -> str | None:
    with content.stream() as stream:
        start = stream.read(512)
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    name = declared[1].decode() if (declared := _ENCODING.match(start)) else ""
    # A program that builds its XML in memory says UTF-16, and then saves it as UTF-8.
    return name if name and is_character_set(name) and not name.lower().startswith("utf") else None
