"""One pass over an XML file, to see which element is a row and what it can hold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rowtide.errors import InputError
from rowtide_connectors.files.content import Content
from rowtide_connectors.files.options import FileOptions
from rowtide_connectors.files.xml_events import Flaw, local_name, parse
from rowtide_schemas.names import MOST_COLUMNS

_DEEPEST = 32
_MOST_NAMED = 5


@dataclass(eq=False)
class Element:
    """All those that have one path. A path starts with an empty name, which is the document's."""

    path: list[str]
    children: "dict[str, Element]" = field(default_factory=dict)
    attributes: dict[str, None] = field(default_factory=dict)
    has_text: bool = False
    repeats: bool = False
    last_parent: int = -1

    @property
    def name(self) -> str:
        return self.path[-1]

    @property
    def is_record(self) -> bool:
        return not self.has_text and bool(self.attributes or self.children)

    @property
    def has_fields(self) -> bool:
        return any(child.has_text and not child.repeats for child in self.children.values())

    def descendants(self) -> "Iterator[Element]":
        for child in self.children.values():
            yield child
            yield from child.descendants()


class Outline(NamedTuple):
    ending: list[str]
    """How the path of each row ends."""
    row: Element


def take_outline(content: Content, options: FileOptions) -> Outline | None:
    """None if the file has no rows."""
    ending = [*map(local_name, options.element.split("/"))] if options.element else []
    outliner = _Outliner(ending)
    for _ in parse(content, options.encoding, outliner):
        pass
    if outliner.row:
        return Outline(ending, outliner.row)
    [root] = outliner.document.children.values()
    found = _possible_rows(root)
    if ending and found and not _is_left_empty(outliner.document, ending):
        raise InputError(
            f"{content.name} has no element {options.element}. Its rows could be {_listed(found)}."
        )
    if ending or not found:
        return None
    if len(found) > 1:
        raise InputError(
            f"The rows of {content.name} could be {_listed(found)}. Choose one with the option --element."
        )
    return Outline(found[0].path, found[0])


def _possible_rows(root: Element) -> list[Element]:
    """What repeats. One that comes only once may still be the only row, unless records repeat beside it."""
    outermost = list(_outermost(root))
    repeated = [each for each in outermost if each.repeats]
    if not any(each.is_record for each in repeated):
        whole = [root] if root.has_text or root.has_fields else []
        return [*whole, *outermost, *_repeated_within(outermost)]
    return [*repeated, *_repeated_within(outermost)]


def _outermost(parent: Element) -> Iterator[Element]:
    """Looks inside the elements that only wrap others."""
    for child in parent.children.values():
        if child.repeats or (child.is_record and (child.attributes or child.has_fields)):
            yield child
        elif child.is_record:
            yield from _outermost(child)


def _repeated_within(elements: Sequence[Element]) -> list[Element]:
    inside = (each for element in elements if not element.repeats for each in _outermost(element))
    return [each for each in inside if each.repeats and each.is_record]


def _is_left_empty(document: Element, ending: list[str]) -> bool:
    """Whether the parent that was named is there, and no other rows have taken their place."""
    parents = [each for each in document.descendants() if each.path[1 - len(ending) :] == ending[:-1]]
    children = (child for parent in parents for child in parent.children.values())
    return bool(parents) and not any(child.repeats and child.is_record for child in children)


def _listed(elements: Sequence[Element]) -> str:
    return " or ".join("/".join(each.path[-2:]).lstrip("/") for each in elements[:_MOST_NAMED])


class _Outliner:
    def __init__(self, ending: list[str]) -> None:
        self.document = Element([""])
        self.row: Element | None = None
        """All those that have the ending, wherever they are."""
        self._ending = ending
        self._open = [(self.document, 0, False)]
        """With each one's number, and whether it is part of a row."""
        self._started = 0
        self._names = 0

    def start(self, name: str, attributes: dict[str, str], line: int) -> None:
        parent, parent_number, is_inside = self._open[-1]
        if len(self._open) > _DEEPEST:
            raise Flaw(f"it is nested more than {_DEEPEST} levels deep. Flatten it")
        if not (element := parent.children.get(name)):
            element = parent.children[name] = Element([*parent.path, name])
            self._names += 1
        element.repeats |= element.last_parent == parent_number
        element.last_parent = parent_number
        if not is_inside and element.path[-len(self._ending) :] == self._ending:
            element = self.row = self.row or element
            is_inside = True
        for attribute in attributes:
            self._names += attribute not in element.attributes
            element.attributes[attribute] = None
        if self._names > MOST_COLUMNS:
            raise Flaw(f"it has more than {MOST_COLUMNS:,} kinds of element and attribute. Split the file")
        self._started += 1
        self._open.append((element, self._started, is_inside))

    def text(self, text: str) -> None:
        if not text.isspace():
            self._open[-1][0].has_text = True

    def end(self) -> None:
        self._open.pop()
