"""Finds the secrets that are known only by what stands near them: a label, a column's header or a command."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from ofa.knowledge.secrets.password_columns import secrets_below
from ofa.knowledge.secrets.password_values import CODE, PLACEHOLDER, Span, is_distinctive, is_secret

# Patterns are tried only where one of these starts, since a plain search is many times quicker.
_LABEL_STARTS = (
    "pass pw p/w pin zugangsdaten secret token key cred login auth kennwort contrase senha wachtwoord salasana"
)
_HINTS = (*_LABEL_STARTS.split(), "lösenord", "hasło", "heslo", "пароль", "密码", "パスワード")
_COMMAND_HINTS = (
    *("://", "sshpass", "login", "mysql", "curl", "identified by"),
    *("machine", "admin / ", "root / ", ":5432:", "bearer", "authorization"),
)
_PASSWORD = (
    r"pass(?:[ -]?(?:word|phrase|code)|wd|wort|ord)|(?<=mot de )passe|kennwort|contrase[nñ]a|senha|wachtwoord|salasana"
    r"|lösenord|hasło|heslo|пароль|密码|パスワード"
    r"|(?<=[a-z]_)(?:pass|pwd?)|(?<=db)pass|p/w|(?<![a-z$])(?:pwd|pw(?![.\w]))"
)
_LABEL = re.compile(
    rf"(?:(?P<password>{_PASSWORD})|(?P<maybe>(?<![a-z])(?:pin|cred(?:ential)?s?|login)|(?<!by)(?<!com)pass(?:words)?"
    r"|zugangsdaten|secret|token|(?:(?<=api)|(?<=api[ _-])|(?<=access[ _-])|(?<=secret[ _-]))key)"
    r"|(?:(?<![a-z])auth|key))(?:[_-](?:key|id|prod|dev|test|old|new|admin|root)|_?\d)?(?![a-z0-9_])"
)
_PUBLIC_KEY = re.compile(r"(?:public|pub|host|cache|primary|foreign|sort|gpg|pgp|ssh|signing|citation)[ _-]?$")
_QUALIFIER = (
    r"(?: \([^()\n]{1,50}\))?"
    r"(?: (?:for|of|to|on|at|in|from|by|für|de|du|para) (?:[^\s:=\[]| |\n(?=\w)){1,70}?(?<![.!?])"
    r"|, (?:which|that) [^,.\n]{1,70},)??"
)
_VERB = (
    r"(?:(?:(?:is|was|has been) )?(?:(?:re)?set|changed) to|is|was|reads|remains|ist|lautet|est|es|(?:will|should) be)"
)
_TAGS = r"(?: ?</?(?:b|i|em|strong|code|kbd|tt|td|th|span)>)*"
_CONNECTOR = re.compile(
    rf"""[]"'`*_]{{0,3}}{_TAGS}(?:{_QUALIFIER}(?:"""
    rf"""(?:\s{_VERB}|(?<=password)['\u2019]s(?= \S*\d))"""
    r"""(?: (?:now|still|just|simply|currently|always))?(?P<verb>:?\s)"""
    r"""|\**[ \t]*(?P<sign>:=|=>|-+>|→|[:=\uff1a](?![:=])|(?<= )(?:--?|[\u2013\u2014])(?= )|是))"""
    r"|(?P<cell>[ \t]*[|\t]|[,;](?! )|>(?=[^<>\n]+</))|(?<![\"'])(?: to | +|[ \t]*\n))(?:\*\*(?=\s))?"
    rf"{_TAGS}[ \t]*"
)
_NEXT_LINE = re.compile(r"(?:[|>]-?)?\s{0,4}\n\s{0,80}(?:```\w*\s{1,80}|[-*] )?(?=\S+[ \t]*$)", re.MULTILINE)
_QUOTED = re.compile(r"""[bru]?(?:(\*\*|["'`])((?:\\.|(?!\1)[^\n]){0,200}+)\1|[“„\u2018«]([^\n”“\u2019»]{1,200}))""")
_BARE = re.compile(r"(?:(?!</|[;&][\w ]+=|\\n)[^\s，。]){1,2000}")  # noqa: RUF001
_CLAUSE = re.compile(r"[^\W\d_]+(?: [^\W_]+){0,7}+(?=[ \t]*(?:$|[|<])| +[#(]|[.,;!)](?:\s|$))", re.MULTILINE)
_SENTENCE = re.compile(r"(?:[^\n.]|\.(?=\S)){0,150}")
_BEFORE_ITS_LABEL = re.compile(r"(\S+) (?:is|as) (?:the|my|our|your) (?:\w+ ){0,2}$")
_GIVES = re.compile(r"(?:\bwith (?:the )?|\buses? the |\(|--)$")
_GOES_ON = re.compile(r" (?:and|but|for|on|at|until|since|if|or|so|--?|[\u2013\u2014]) ")
_LAST_CELL = re.compile(r"[^|\n]*\|$(?!\n[ |:]*-)", re.MULTILINE)
_PAIR = re.compile(r"[\w.@-]+(?: / |/|:(?!/))(\S+)")

_IN_A_COMMAND = re.compile(
    r"""://[^\s:/@]*:(?!\d+[/?#])([^\s/"<>]{1,200})@[\w\[]"""
    r"""|(?:sshpass|login\b[^\n]{0,100}?) -p ?("[^"\n]+"|'[^'\n]+'|\S+)"""
    r"""|mysql[^\n]{0,100}? -p("[^"\n]+"|'[^'\n]+'|\S+)"""
    r"""|curl\b(?:[^\n]|(?<=\\)\n){0,300}? (?:-u ?|--user[ =])["']?[^\s:]+:([^\s"']+)"""
    r"""|identified by ("[^"\n]+"|'[^'\n]+')"""
    r"|machine\s+\S+\s+(?:(?:login|account)\s+\S+\s+){1,2}password\s+(\S+)"  # .netrc
    r"|login\s+\S+\s+password\s+(\S+)(?=[ \t]*(?:$|#))"
    r"|(?:admin|root) / ((?=\S*\d)(?=\S*[a-z])[^\s/]{6,})(?!\S)"
    r"|:5432:[^\s:]+:[^\s:]+:(\S+)"  # .pgpass
    r"|(?:bearer|authorization\W{1,4}(?:basic|token)) ((?=\S*\d|\S*=)[\w.+/=~-]{12,})",
    re.MULTILINE,
)


def passwords(text: str) -> Iterator[Span]:
    """Yield the start and end of each password in the text."""
    lower = text.replace("İ", "I").lower()  # the one letter that grows in lower case
    for offset in _occurrences(lower, _COMMAND_HINTS):
        if found := _IN_A_COMMAND.match(lower, offset):
            start, end = found.span(found.lastindex or 0)
            quotes = text[start] in "\"'" and text[end - 1] == text[start]
            if not PLACEHOLDER.fullmatch(text, start + quotes, end - quotes):
                yield start + quotes, end - quotes
    columns: dict[tuple[str, str, int], range] = {}  # a column that repeats its header is scanned only once
    for offset in _occurrences(lower, _HINTS):
        label = _LABEL.match(lower, offset)
        if not label or (label[0] == "key" and _PUBLIC_KEY.search(lower, max(0, offset - 10), offset)):
            continue
        yield from secrets_below(text, label, columns)
        yield from _after_label(text, lower, label)
        if label["password"]:
            yield from _in_same_sentence(text, label)


def _occurrences(text: str, words: Iterable[str]) -> Iterator[int]:
    for word in words:
        offset = -1
        while (offset := text.find(word, offset + 1)) >= 0:
            yield offset


def _after_label(text: str, lower: str, label: re.Match[str]) -> Iterator[Span]:
    """Yield the secret that follows a label and a connector, such as "is" or "="."""
    connector = _CONNECTOR.match(lower, label.end())
    is_stated = bool(connector and (connector["verb"] or connector["sign"]))
    is_an_option = lower.endswith("--", 0, label.start())
    if not connector or (label["maybe"] and not (is_stated or is_an_option or connector["cell"])):
        return
    below = None if connector["cell"] else _NEXT_LINE.match(text, connector.end() - connector[0].endswith("\n"))
    start = below.end() if below else connector.end()
    if quoted := _QUOTED.match(text, start):
        span = quoted.span(quoted.lastindex or 0)
        value, is_closing = text[slice(*span)], text[start - 1] == " " and lower[label.end()] not in "\"'"
        is_a_prompt = value[:1] in " ,)" or (is_closing and text.count(text[start], max(0, start - 40), start) % 2)
        may_be_words = (
            is_stated or is_an_option or connector[0] in (" ", " to ") or _ends_a_pair(text, label, connector)
        )
        if is_secret(value, label, may_be_words and not is_a_prompt):
            yield span
    elif bare := _BARE.match(text, start):
        if label["maybe"] and (pair := _PAIR.match(text, start)) and is_stated and is_distinctive(pair[1]):
            yield pair.span(1)
        elif label.lastgroup and lower[label.start() - 1] == "/" and (pair := _PAIR.match(text, start)):
            if is_secret(pair[1], label, is_stated):
                yield pair.span(1)
        else:
            yield from _unquoted(text, bare, label, connector, bool(below))


def _unquoted(
    text: str, bare: re.Match[str], label: re.Match[str], connector: re.Match[str], below: bool
) -> Iterator[Span]:
    start, value = bare.start(), _strip_punctuation(bare[0].partition("|")[0] if connector["cell"] else bare[0])
    is_assigned = connector["sign"] in ("=", ":=")
    is_setting = (
        is_assigned and " " not in connector[0] and not re.match(r"[^(]*[,)]", bare[0])
    )  # as in .env, not in a call
    may_be_code = (is_assigned and not is_setting and len(connector[0]) < 8) or bare[0].endswith((";", "()", "]"))
    is_stated = bool(connector["verb"] or (connector["sign"] and not below) or _ends_a_pair(text, label, connector))
    if CODE.fullmatch(value) and (may_be_code or not is_stated or re.search(r"[(\[]\D|::|^(?:self|args|os)\.", value)):
        return
    if is_stated and label["password"] and re.fullmatch(r"\d+(?:[./-]\d+)+", value) and len(connector[0]) < 5:
        yield start, start + len(value)  # a birthday
    is_given = connector[0] == " " and _GIVES.search(text, max(0, label.start() - 12), label.start())
    is_argument = is_assigned and (bare[0].endswith((",", ")", ";")) or text[label.start() - 1] == ".")
    clause = _CLAUSE.match(text, start)
    if (
        clause
        and (is_stated or (is_given and " " not in clause[0]))
        and not is_argument
        and is_secret(clause[0], label, True)
    ):
        yield clause.span()
        return
    stands_alone = not value.isalpha() or (not is_assigned and _GOES_ON.match(text, bare.end()))
    is_stated = is_stated or bool(is_given and bare[0].endswith((")", ".", ",")))
    if is_secret(value, label, is_setting or bool(is_stated and stands_alone and not is_argument)):
        yield start, start + len(value)


def _ends_a_pair(text: str, label: re.Match[str], connector: re.Match[str]) -> bool:
    """Return whether the label and its value make up a whole row of a table, other than its header."""
    before = text[max(0, label.start() - 40) : label.start()].rpartition("\n")[2]
    return "|" in connector[0] and before.count("|") == 1 and bool(_LAST_CELL.match(text, connector.end()))


def _strip_punctuation(word: str) -> str:
    """Remove the punctuation of the sentence around a word."""
    unmatched = "".join(closing for opening, closing in ("()", "{}") if opening not in word)
    return word.removesuffix("**").rstrip(".,;:\"'`”" + unmatched)


def _in_same_sentence(text: str, label: re.Match[str]) -> Iterator[Span]:
    """Yield the words in the label's sentence that can hardly be anything but a password."""
    if before := _BEFORE_ITS_LABEL.search(text, max(0, label.start() - 100), label.start()):
        word = before[1].strip("\"'`*")
        if is_distinctive(word):
            yield (start := text.index(word, before.start())), start + len(word)
    sentence = _SENTENCE.match(text, label.end())
    for found in re.finditer(r"""(?<=\s)["'`(“]?([^\s=/()\[\]<>{}]+)(?!\S)""", sentence[0] if sentence else ""):
        word = _strip_punctuation(found[1])
        kinds = sum(bool(re.search(kind, word)) for kind in (r"[a-z]", r"[A-Z]", r"\d", r"[!@#$%^&*+?]"))
        if (
            kinds >= 3
            and re.search(r"\d", word)
            and len(word) >= 8
            and is_distinctive(word)
            and not CODE.fullmatch(word)
        ):
            yield (start := label.end() + found.start(1)), start + len(word)
