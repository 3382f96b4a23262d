"""XML as elements that know their line. No DTD is accepted, so no entity is ever defined."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NoReturn
from xml.parsers import expat

from schedproof.specs.errors import InputError
from schedproof.specs.io.errors import error_at
from schedproof.specs.text.prose import clipped

_MOST_ELEMENTS = 1_000_000
_ASIDES = re.compile(
    # Inside CDATA or an attribute's value, `<!--` opens no comment.
    rb"""<!\[CDATA\[.*?(?:\]\]>|\Z)|=\s*(?:"[^"<]*|'[^'<]*)<"""
    rb"|<!--.*?(?:(-->)|\Z)|<\?xml\s.*?(?:(\?>)|\Z)",
    re.DOTALL | re.IGNORECASE,
)
_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
_CUT_SHORT = {
    expat.errors.codes[message]
    for message in (expat.errors.XML_ERROR_NO_ELEMENTS, expat.errors.XML_ERROR_UNCLOSED_TOKEN)
}


@dataclass(slots=True)
class Element:
    """Its name and its attributes' names are in lower case."""

    name: str
    attributes: dict[str, str]
    line: int
    children: list["Element"] = field(default_factory=list)

    def fail(self, cause: str) -> NoReturn:
        raise error_at(self.line, cause)

    def has(self, name: str) -> bool:
        return name.lower() in self.attributes

    def text(self, name: str) -> str:
        if not self.has(name):
            self.fail(f"<{self.name}> lacks the attribute {name}")
        return self.attributes[name.lower()].strip()

    def choice(self, name: str, choices: Collection[str]) -> str:
        text = self.text(name)
        chosen = next((choice for choice in choices if choice.lower() == text.lower()), None)
        if chosen is None:
            self.fail(f"{name} is {clipped(text, 40)!r}, and must be one of {', '.join(choices)}")
        return chosen

    def integer(self, name: str, *, least: int = 0, default: int | None = None) -> int:
        if default is not None and not self.has(name):
            return default
        text = self.text(name)
        if not _INTEGER.fullmatch(text):
            self.fail(f"{name} is {clipped(text, 40)!r}, and must be an integer of up to 18 digits")
        value = int(text)
        if abs(value) > 7 and text.lstrip("+-").startswith("0"):
            self.fail(f"{name} is {text!r}, which C reads as octal; remove the leading zero")
        if value < least:
            self.fail(f"{name} is {value}, and must be at least {least}")
        return value


class _Found(Exception):
    """Stops the parser once the answer is known."""


def root_name(text: bytes) -> str | None:
    """The first element's name in lower case, or None if the text breaks off or fails before it."""
    names = []

    def start(name: str, attributes: object) -> None:
        names.append(name.lower())
        raise _Found

    def doctype(name: str, *rest: object) -> None:
        if name.lower() == "algo":
            start(name, rest)

    parser = expat.ParserCreate("utf-8")
    parser.StartElementHandler, parser.StartDoctypeDeclHandler = start, doctype
    with suppress(_Found, InputError):
        _feed(parser, text)
    return names[0] if names else None


def check_well_formed(text: bytes) -> None:
    parser = expat.ParserCreate("utf-8")
    parser.DefaultHandler = lambda text: None  # with this handler, entities are not expanded
    _feed(parser, text)


def parse(text: bytes, nesting: tuple[str, ...]) -> Element:
    """The root of a document that has only the element `nesting[n]` at depth n, and no text."""
    if text.count(b"<") - text.count(b"</") > _MOST_ELEMENTS:
        raise InputError(f"the file may have at most {_MOST_ELEMENTS:,} elements and comments")
    parser = expat.ParserCreate("utf-8")
    document = Element("", {}, 1)
    path = [document]

    def fail(cause: str) -> NoReturn:
        raise error_at(parser.CurrentLineNumber, cause)

    def start(name: str, attributes: dict[str, str]) -> None:
        expected = nesting[len(path) - 1 : len(path)]
        if (name.lower(),) != expected:
            wanted = f"<{expected[0]}>" if expected else f"the end of the <{nesting[-1]}>"
            fail(f"expected {wanted}, not <{clipped(name, 40)}>")
        folded = {key.lower(): value for key, value in attributes.items()}
        if len(folded) < len(attributes):
            fail(f"<{name}> has one attribute twice, in different letter case")
        path[-1].children.append(Element(name.lower(), folded, parser.CurrentLineNumber))
        path.append(path[-1].children[-1])

    def characters(text: str) -> None:
        if text.strip():
            fail(f"the text {clipped(text.strip(), 40)!r} is neither an element nor a comment")

    parser.StartElementHandler, parser.EndElementHandler = start, lambda name: path.pop()
    parser.CharacterDataHandler = characters
    parser.StartDoctypeDeclHandler = lambda *_: fail(
        "a DTD and its entities are refused; remove the <!DOCTYPE>"
    )
    _feed(parser, text)
    return document.children[0]


def _feed(parser: expat.XMLParserType, text: bytes) -> None:
    if not text.strip():
        raise InputError("the file is empty")
    try:
        parser.Parse(_ASIDES.sub(_blanked, text), True)
    except expat.ExpatError as error:
        what = "is cut short" if error.code in _CUT_SHORT else "does not parse"
        cause = expat.ErrorString(error.code)
        raise error_at(error.lineno, f"the XML {what} ({cause})") from None


def _blanked(aside: re.Match[bytes]) -> bytes:
    """Only the line ends of a comment or declaration.

    Strict XML forbids `--` in a comment, where people paste the generator's command line, and a
    licence header above the declaration.
    """
    return re.sub(rb"[^\r\n]+", b" ", aside[0]) if aside.lastindex else aside[0]
