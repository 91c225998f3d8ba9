"""Writes exponents, subscripts and equations as plain text that means the same."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_PLAIN = "0123456789+-\u2212\u2013\u2011=()"
_RAISED = str.maketrans(_PLAIN, "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁻⁻⁼⁽⁾")
_LOWERED = str.maketrans(_PLAIN, "₀₁₂₃₄₅₆₇₈₉₊₋₋₋₋₌₍₎")
_EXPONENT = re.compile("[⁺⁻]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_TYPED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-", "⁺")
_NOT_AN_EXPONENT = re.compile(r"st|nd|rd|th|[®™©°*†‡\u2032\u2033,]*|\[.*]")
_SYMBOL_FONT = re.compile("[\uf020-\uf0ff]")
_ONE_TERM = re.compile(r"[\w.]*|\([^()]*\)")


def superscript(text: str) -> str:
    """Write an exponent as in 10⁻⁶ where Unicode has the digits, and as in e^{-x} otherwise."""
    return text if _NOT_AN_EXPONENT.fullmatch(text.strip()) else _script(text, _RAISED, "^")


def subscript(text: str) -> str:
    """Write a subscript as in H₂ where Unicode has the digits, and as in k_{B} otherwise."""
    return _script(text, _LOWERED, "_")


def _script(text: str, digits: dict[int, int], mark: str) -> str:
    before, core, after = text.partition(text.strip()) if text.strip() else (text, "", "")
    return before + (core.translate(digits) if set(core) <= set(_PLAIN) else f"{mark}{{{core}}}") + after


def with_carets(text: str) -> str:
    """Write 10⁻⁶ as people type it, 10^-6. Unicode's own normal form would be 10-6."""
    return _EXPONENT.sub(lambda found: f"^{found[0].translate(_TYPED)}", text)


def from_symbol_font(text: str) -> str:
    """Restore the Symbol font's minus, ± and Greek letters, which Office keeps as private characters."""
    if not _SYMBOL_FONT.search(text):
        return text
    from mammoth.docx.dingbats import dingbats

    return _SYMBOL_FONT.sub(lambda found: chr(dingbats.get(("Symbol", ord(found[0]) & 0xFF), ord(found[0]))), text)


def local_name(element: Element) -> str:
    """Return an XML element's tag without its namespace."""
    return str(element.tag).rpartition("}")[2].rpartition(":")[2]


def _parenthesised(text: str) -> str:
    return text if _ONE_TERM.fullmatch(text) else f"({text})"


def _fraction(numerator: str, denominator: str) -> str:
    is_simple = len(denominator) == 1 or denominator.isdigit()
    return f"({_parenthesised(numerator)}/{denominator if is_simple else f'({denominator})'})"


def _root(radicand: str, degree: str) -> str:
    return f"({radicand})^{{1/{_parenthesised(degree)}}}" if degree else f"√({radicand})"


def mathml_as_text(element: Element) -> str:
    parts = [mathml_as_text(child) for child in element]
    first, second, third = [*parts, "", "", ""][:3]
    match local_name(element):
        case "msup" | "mover":
            return first + superscript(second)
        case "msub" | "munder":
            return first + subscript(second)
        case "msubsup" | "munderover":
            return first + subscript(second) + superscript(third)
        case "mmultiscripts":  # a base, pairs of scripts after it, and then those before it
            cut = [*map(local_name, element), "mprescripts"].index("mprescripts")
            return _script_pairs(parts[cut + 1 :]) + first + _script_pairs(parts[1:cut])
        case "mfrac":
            return _fraction(first, second)
        case "msqrt":
            return _root("".join(parts), "")
        case "mroot":
            return _root(first, second)
        case "mfenced":
            return element.get("open", "(") + ", ".join(parts) + element.get("close", ")")
        case "mtable":
            return "; ".join(parts)
        case "mtr":
            return ", ".join(parts)
        case "annotation" | "annotation-xml" | "mphantom":
            return ""
    return re.sub("[\u2061-\u2064]", " ", (element.text or "").strip()) + "".join(parts)


def _script_pairs(scripts: list[str]) -> str:
    return "".join((subscript, superscript)[index % 2](text) for index, text in enumerate(scripts))


def office_math_as_text(element: Element) -> str:
    """Write an equation from Word or PowerPoint as one line of text."""
    name = local_name(element)
    if name == "t":
        return element.text or ""
    children = [(local_name(child), office_math_as_text(child)) for child in element]
    part, parts = dict(children).get, [text for kind, text in children if not kind.endswith("Pr")]
    settings = {
        local_name(setting): next(iter(setting.attrib.values()), "")
        for child in element
        if local_name(child) == f"{name}Pr"
        for setting in child
    }
    base, scripts = part("e", ""), subscript(part("sub", "")) + superscript(part("sup", ""))
    match name:
        case "sSup" | "sSub" | "sSubSup":
            return (base if "/" not in base else _parenthesised(base)) + scripts
        case "sPre":
            return scripts + base
        case "nary":
            return f"{settings.get('chr', '∫')}{scripts} {base}"
        case "f" if settings.get("type") == "noBar":
            return f"{part('num')}; {part('den')}"
        case "f":
            return _fraction(part("num", ""), part("den", ""))
        case "rad":
            return _root(base, part("deg", ""))
        case "d":
            return settings.get("begChr", "(") + settings.get("sepChr", "|").join(parts) + settings.get("endChr", ")")
        case "func":
            return f" {part('fName')} {base} "
        case "limLow" | "limUpp":
            return base + (subscript if name == "limLow" else superscript)(part("lim", ""))
        case "acc" | "bar":
            return _parenthesised(base) + settings.get("chr", "\u0302" if name == "acc" else "\u0305")
        case "m" | "eqArr":
            return "; ".join(parts)
        case "mr":
            return ", ".join(parts)
        case "del":
            return ""
    return "".join(parts)
