"""Which format a file has."""

import re
from pathlib import PurePath

from rowtide.errors import InputError
from rowtide_connectors.files.content import Content
from rowtide_connectors.files.options import FileOptions
from rowtide_connectors.files.packing import SUFFIXES
from rowtide_connectors.files.text import LONGEST, not_text, open_text, read_start

_EXTENSIONS = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".xml": "xml",
    ".parquet": "parquet",
    ".avro": "avro",
}
SIGNATURES = {"parquet": b"PAR1", "avro": b"Obj\x01"}
UNSUPPORTED = {
    rb"PK\x03\x04": "a workbook or zip archive. Save it as CSV, or unpack it",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook. Save it as CSV",
    rb"\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d1AY": "compressed in a way that is not read here. Unpack it first",
    rb"(?s).{257}ustar[\0 ]": "a tar archive. Unpack it first",
}
_OBJECT_PER_LINE = re.compile(r"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\{")
_ARRAY_OF_OBJECTS = re.compile(r"\s*\[\s*(\{|\]\s*\Z)")
_OBJECT = re.compile(r'\s*\{\s*["}]')
# Some CSV files have headings such as <DATE>.
_XML = re.compile(rb"(\xef\xbb\xbf)?\s*<(\?xml|!--|!DOCTYPE|[\w:.-]+(\s+[\w:.-]+\s*=|>([\r\n]\s*)?<))")


def format_named(file_name: str) -> str | None:
    return _EXTENSIONS.get(PurePath(re.sub(rf"{SUFFIXES}\Z", "", file_name.lower())).suffix)


def find_format(content: Content, options: FileOptions) -> str:
    """The format that the option names, else the extension, else the first bytes."""
    with content.stream() as stream:
        start = stream.read(512)
    for signature, what in UNSUPPORTED.items():
        if re.match(signature, start):
            raise InputError(f"{content.name} is {what}.")
    if not start:
        raise _empty(content)

    named = options.format or format_named(content.name)
    signed = next((name for name, signature in SIGNATURES.items() if start.startswith(signature)), None)
    if named in SIGNATURES and named != signed:
        raise InputError(f"{content.name} is not {named.title()}. Name its format with --format.")
    # A header may begin with the letters of Parquet's signature, but holds no control characters.
    if signed and (named == signed or re.search(rb"[\0-\x08]", start)):
        if named not in (None, signed):
            raise InputError(f"{content.name} is {signed.title()}, not {named}. Pass --format {signed}.")
        return signed
    is_xml = named == "xml" if named else _XML.match(start)
    return "xml" if is_xml else _text_format(content, options, named)


def _text_format(content: Content, options: FileOptions, named: str | None) -> str:
    with open_text(content, options.encoding) as text:
        start = read_start(text, LONGEST)
    if not start.strip() and len(start) < LONGEST - 1:
        raise _empty(content)
    if "\0" in start[:4]:
        raise not_text(content.name, options.encoding, "it starts with NUL bytes")
    if options.format or named in ("csv", "tsv"):
        return named or "csv"
    # People give both kinds of JSON either extension.
    if _OBJECT_PER_LINE.match(start):
        return "jsonl"
    if _ARRAY_OF_OBJECTS.match(start):
        return "json"
    return named or ("json" if _OBJECT.match(start) else "csv")


def _empty(content: Content) -> InputError:
    return InputError(f"{content.name} is empty. Check the program that wrote it.")
