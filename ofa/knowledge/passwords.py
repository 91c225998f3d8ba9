"""Finding the secrets that are known only by what stands near them: a label, a column's header or a command."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

MASK = "[masked]"
Span = tuple[int, int]

# Patterns are tried only where one of these starts, since a plain search is many times quicker.
_LABEL_STARTS = "pass pw pin secret token key cred login auth kennwort contrase senha wachtwoord salasana"
_HINTS = (*_LABEL_STARTS.split(), "lösenord", "hasło", "heslo", "пароль", "密码", "パスワード")
_COMMAND_HINTS = ("://", "sshpass", "login", "mysql", "curl", "identified by", ":5432:", "bearer", "authorization")
_PASSWORD = (
    r"pass(?:[ -]?(?:word|phrase|code)|wd|wort|ord)|(?<=mot de )passe|kennwort|contrase[nñ]a|senha|wachtwoord|salasana"
    r"|lösenord|hasło|heslo|пароль|密码|パスワード|(?<=[a-z]_)(?:pass|pwd?)|(?<=db)pass|(?<![a-z$])(?:pwd|pw(?![.\w]))"
)
_LABEL = re.compile(
    rf"(?:(?P<password>{_PASSWORD})|(?P<maybe>(?<![a-z])(?:pass|pin|cred(?:ential)?s?|login)|passwords|secret)"
    r"|(?:token|(?<![a-z])auth|key))(?:[_-](?:key|id|prod|dev|test|old|new|admin|root)|_?\d)?(?![a-z0-9_])"
)
_PUBLIC_KEY = re.compile(r"(?:public|pub|host|cache|primary|foreign|sort|gpg|pgp|ssh|signing|citation)[ _-]?$")
_QUALIFIER = (
    r"(?: \([^()\n]{1,50}\))?(?: (?:for|of|to|on|at|in|für|de|du|para) (?:[^\s:=]|[ \n](?!\n)){1,70}?(?<![.!?]))??"
)
_VERB = (
    r"(?:(?:(?:is|was|has been) )?(?:(?:re)?set|changed) to|is|was|reads|remains|ist|lautet|est|es|(?:will|should) be)"
)
_TAGS = r"(?: ?</?(?:b|i|em|strong|code|kbd|tt|td|th|span)>)*"
_LINK = re.compile(
    rf"""[]"'`*_]{{0,3}}{_TAGS}(?:{_QUALIFIER}(?:"""
    rf"""\s{_VERB}(?: (?:now|still|just|simply|currently|always))?(?P<verb>:?\s)"""
    r"""|\**[ \t]*(?P<sign>:=|=>|-+>|→|[:=\uff1a](?![:=])|(?<= )[-\u2013\u2014](?= )|是))"""
    r"|(?P<cell>[ \t]*[|\t]|[,;](?! )|>(?=[^<>\n]+</))|(?<![\"'])(?: to | +|[ \t]*\n))(?:\*\*(?=\s))?"
    rf"{_TAGS}[ \t]*"
)
_NEXT_LINE = re.compile(r"(?:[|>]-?)?\s{0,4}\n\s{0,80}(?:```\w*\s{1,80}|[-*] )?(?=\S+[ \t]*$)", re.MULTILINE)
_QUOTED = re.compile(r"""[bru]?(?:(\*\*|["'`])((?:\\.|(?!\1)[^\n]){0,200}+)\1|[“„\u2018«]([^\n”“\u2019»]{1,200}))""")
_BARE = re.compile(r"(?:(?!</|[;&][\w ]+=|\\n)[^\s，。]){1,2000}")  # noqa: RUF001
_CLAUSE = re.compile(r"[^\W\d_]+(?: [^\W_]+){0,7}+(?=[ \t]*(?:$|[|#(<])|[.,;!)](?:\s|$))", re.MULTILINE)
_SENTENCE = re.compile(r"(?:[^\n.]|\.(?=\S)){0,150}")
_BEFORE_ITS_LABEL = re.compile(r"(\S+) (?:is|as) (?:the|my|our|your) (?:\w+ ){0,2}$")
_PAIR = re.compile(r"[\w.@-]+(?: / |/|:(?!/))(\S+)")

_IN_A_COMMAND = re.compile(
    r"""://[^\s:/@]*:(?!\d+[/?#])([^\s/"<>]{1,200})@[\w\[]"""
    r"""|(?:sshpass|login\b[^\n]{0,100}?) -p ?("[^"\n]+"|'[^'\n]+'|\S+)"""
    r"""|mysql[^\n]{0,100}? -p("[^"\n]+"|'[^'\n]+'|\S+)"""
    r"""|curl\b(?:[^\n]|(?<=\\)\n){0,300}? (?:-u ?|--user[ =])["']?[^\s:]+:([^\s"']+)"""
    r"""|identified by ("[^"\n]+"|'[^'\n]+')"""
    r"|login\s+\S+\s+password\s+(\S+)(?=[ \t]*(?:$|account|machine))"  # .netrc
    r"|:5432:[^\s:]+:[^\s:]+:(\S+)"  # .pgpass
    r"|(?:bearer|authorization\W{1,4}(?:basic|token)) ((?=\S*\d|\S*=)[\w.+/=~-]{12,})",
    re.MULTILINE,
)

_PLACEHOLDER = re.compile(
    r"\$(?:[{(].*|[A-Z_][A-Z0-9_]*|[a-z_]+|\d)|<.*>\W*|<[a-z_ -]+|\{.*|(?:%(?:\(\w+\))?s\W*)+"
    r"|%\w+%|\[[^\d]*|.*\[masked].*|[\W_xX]*"
    r"|(?:~|\.{0,2})/[\w./-]*|\w+://.*"
    r"|--[a-z].*|-[a-z]+|pass|\D*(?i:your|pass(?:word|wd|phrase)|example|placeholder)[^\d!@]*"
)
_CODE = re.compile(
    r"\(?[A-Za-z_][\w.]*(?:[(\[]|::).*|[A-Za-z_]+(?:(?:\.|->)[A-Za-z_]\w*)+|[*&(\[]+[A-Za-z_.]*[)\]]*|\w*_\D*"
)
_NAME = re.compile(
    r"(?i)[\w.+-]+@[\w-]+(?:\.[a-z]+)+|[\w./-]+\.[a-z]{1,5}|v?\d+(?:[./:-]\d+)+|.*\]\(.*|\d+(?:st|nd|rd|th|-[a-z]+)|\w+:x:\d.*"
    r"|(?:sha|md|aes|rsa|utf|base|pbkdf|argon|ed|rfc|oauth|ipv|krb|pkcs|x\.?|ssh|tls)[#-]?v?[\d.]+\w{0,2}|2fa"
)
# What a manual says of a password, and what a program puts where one goes.
_WORDS = """
a about above absent again all also always an and any anything are as ask at auto available bad be because been before
being below between blank bool boolean both built but by bytes can case change char chosen clear correct default
different do done each easy either else empty enough enter ever every false few field file for forgotten found from
given good hard has hash have held here hidden how i identical if in incorrect input insecure int integer into invalid
is it its just kept key known later least left length less like login long longer lost made mandatory may me missing
more most must my n na name necessary never new nil no none not nothing now null number object of off often ok old on
once one only optional or other our out over part path per plain please present private prompt public put read ready
reset right run safe same secret secure see sent set short should shown simple so some something still str string
strong such taken tbd temporary text than that the their them then there these they this those through to todo token
too true two type undefined under unique unknown unless unset until up us use user username valid value very via was we
weak what whatever when where whether which while who will with within without written wrong yes yet you your
"""
ORDINARY_WORDS = frozenset(_WORDS.split())
_PREDICATE = re.compile(r"[a-z-]{2,}(?:ed|ing|[ai]ble|ive|ly|ory|ous|ful|less|ent|ant|al|ic|tion)")

_HEADER = re.compile(r"""[\w ./#%()"'*`?-]{0,40}""")
_ENDS_A_HEADER = re.compile(r"""(?: [\w()]+){0,2}["*`]{0,2}(?:[ ]*[|\t;,\n]|  )""")
_SEPARATORS = (r"\|", r"\t", r";", r",", r" {2,}", r" +")
_RULE = re.compile(r"(?:[-=+|: \t]*\n)*")
_LAST_CELL = re.compile(r"[^|\n]*\|$(?!\n[ |:]*-)", re.MULTILINE)
_MAX_LINE_CHARS = 2000


def passwords(text: str) -> Iterator[Span]:
    lower = text.replace("İ", "I").lower()  # the one letter that grows in lower case
    for place in _places(lower, _COMMAND_HINTS):
        if found := _IN_A_COMMAND.match(lower, place):
            start, end = found.span(found.lastindex or 0)
            quotes = text[start] in "\"'" and text[end - 1] == text[start]
            if not _PLACEHOLDER.fullmatch(text, start + quotes, end - quotes):
                yield start + quotes, end - quotes
    columns: dict[tuple[str, str, int], range] = {}  # so that one which repeats its header is gone through once
    for place in _places(lower, _HINTS):
        label = _LABEL.match(lower, place)
        if not label or (label[0] == "key" and _PUBLIC_KEY.search(lower, max(0, place - 10), place)):
            continue
        if _ENDS_A_HEADER.match(lower, label.end()):
            yield from _column(text, label, columns)
        yield from _labelled(text, lower, label)
        if label["password"]:
            yield from _nearby(text, label)


def _places(text: str, words: Iterable[str]) -> Iterator[int]:
    for word in words:
        place = -1
        while (place := text.find(word, place + 1)) >= 0:
            yield place


def is_distinctive(value: str) -> bool:
    """Whether it is no word, number or name."""
    kinds = (r"[^\W\d_]", r"\d|[^\W_](?:[!@#$%^&*?]+[^\W_]|[!@#$%^&]+$)")
    is_mixed = len(value) >= 6 and all(re.search(kind, value) for kind in kinds)
    return is_mixed and " " not in value and not _NAME.fullmatch(value) and not _PLACEHOLDER.fullmatch(value)


def _is_random(value: str) -> bool:
    changes = len(re.findall(r"[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z](?![a-z]{3})", value))
    is_one_word = re.fullmatch(r"[\w+/=.~:-]{16,}", value)
    return bool(is_one_word) and changes >= 3 and not _NAME.fullmatch(value) and not _PLACEHOLDER.fullmatch(value)


def _is_secret(value: str, label: re.Match[str], may_be_words: bool) -> bool:
    if not label.lastgroup:
        return _is_random(value)
    if _PLACEHOLDER.fullmatch(value) or _NAME.fullmatch(value):
        return False
    if label[0] == "pin":
        return value.isdigit() and len(value) >= 4
    if label["maybe"]:
        is_a_user = label[0] == "login" and not re.search(r"[!@#$%^&*+?]", value)
        return is_distinctive(value) and not is_a_user
    if _PREDICATE.fullmatch(value.rstrip("!")):
        return False
    if is_distinctive(value) or (value.isdigit() and len(value) >= 4):
        return True
    words = value.lower().split()
    ordinary = sum(word in ORDINARY_WORDS for word in words) + bool(words and _PREDICATE.fullmatch(words[0]))
    is_a_remark = ordinary > len(words) / 4
    return may_be_words and len(value) >= 3 and not is_a_remark


def _labelled(text: str, lower: str, label: re.Match[str]) -> Iterator[Span]:
    link = _LINK.match(lower, label.end())
    is_stated = bool(link and (link["verb"] or link["sign"]))
    is_an_option = lower.endswith("--", 0, label.start())
    if not link or (label["maybe"] and not (is_stated or is_an_option or link["cell"])):
        return
    below = _NEXT_LINE.match(text, link.end() - link[0].endswith("\n"))
    start = below.end() if below else link.end()
    if quoted := _QUOTED.match(text, start):
        span = quoted.span(quoted.lastindex or 0)
        value, is_closing = text[slice(*span)], text[start - 1] == " " and lower[label.end()] not in "\"'"
        is_a_prompt = value[:1] in " ,)" or (is_closing and text.count(text[start], max(0, start - 40), start) % 2)
        may_be_words = is_stated or is_an_option or lower.endswith(("with ", "with the "), 0, label.start())
        if _is_secret(value, label, may_be_words and not is_a_prompt):
            yield span
    elif bare := _BARE.match(text, start):
        if label["maybe"] and (pair := _PAIR.match(text, start)) and is_stated and is_distinctive(pair[1]):
            yield pair.span(1)
        elif label.lastgroup and lower[label.start() - 1] == "/" and (pair := _PAIR.match(text, start)):
            yield from [pair.span(1)] * _is_secret(pair[1], label, is_stated)
        else:
            yield from _unquoted(text, bare, label, link, bool(below))


def _unquoted(text: str, bare: re.Match[str], label: re.Match[str], link: re.Match[str], below: bool) -> Iterator[Span]:
    start, value = bare.start(), _trimmed(bare[0].partition("|")[0] if link["cell"] else bare[0])
    is_assigned = link["sign"] in ("=", ":=")
    is_setting = is_assigned and " " not in link[0] and not re.search(r"[,)]", bare[0])  # as in .env, not in a call
    if _CODE.fullmatch(value) and not (is_setting and re.fullmatch(r"[\w.]+", value) and "." not in value):
        return
    is_stated = bool(link["verb"] or (link["sign"] and not below) or _ends_a_pair(text, label, link))
    is_argument = is_assigned and (bare[0].endswith((",", ")", ";")) or text[label.start() - 1] == ".")
    clause = _CLAUSE.match(text, start)
    if is_stated and clause and not is_argument and _is_secret(clause[0], label, True):
        yield clause.span()
    elif _is_secret(value, label, is_setting or (is_stated and not is_argument and not value.isalpha())):
        yield start, start + len(value)


def _ends_a_pair(text: str, label: re.Match[str], link: re.Match[str]) -> bool:
    """Whether the label and its value are all of a table's row, which is not the header."""
    before = text[max(0, label.start() - 40) : label.start()].rpartition("\n")[2]
    return "|" in link[0] and before.count("|") == 1 and bool(_LAST_CELL.match(text, link.end()))


def _trimmed(word: str) -> str:
    """Without the punctuation of the sentence around it."""
    return word.removesuffix("**").rstrip(".,;:\"'`”" + ")" * ("(" not in word) + "}" * ("{" not in word))


def _nearby(text: str, label: re.Match[str]) -> Iterator[Span]:
    """Words in the label's sentence that can hardly be anything but a password."""
    if before := _BEFORE_ITS_LABEL.search(text, max(0, label.start() - 100), label.start()):
        word = before[1].strip("\"'`*")
        if is_distinctive(word):
            yield (start := text.index(word, before.start())), start + len(word)
    sentence = _SENTENCE.match(text, label.end())
    for found in re.finditer(r"""(?<=\s)["'`(“]?([^\s=/()\[\]<>{}]+)(?!\S)""", sentence[0] if sentence else ""):
        word = _trimmed(found[1])
        kinds = sum(bool(re.search(kind, word)) for kind in (r"[a-z]", r"[A-Z]", r"\d", r"[!@#$%^&*+?]"))
        if (
            kinds >= 3
            and re.search(r"\d", word)
            and len(word) >= 8
            and is_distinctive(word)
            and not _CODE.fullmatch(word)
        ):
            yield (start := label.end() + found.start(1)), start + len(word)


def _column(text: str, label: re.Match[str], done: dict[tuple[str, str, int], range]) -> Iterator[Span]:
    """The secrets below the label, if that is in a table's header."""
    nearest = max(0, label.start() - _MAX_LINE_CHARS)
    start = text.rfind("\n", nearest, label.start()) + 1 or nearest
    end = text.find("\n", label.end(), label.end() + _MAX_LINE_CHARS)
    separator = next((each for each in _SEPARATORS if re.search(each, text[start:end].strip())), "") if end > 0 else ""
    if not separator:
        return
    header = _cells(text, start, separator)
    names = [text[slice(*cell)] for cell in header]
    place = next((index for index, cell in enumerate(header) if cell[0] <= label.start() < cell[1]), None)
    if place is None or not all(_HEADER.fullmatch(name) and not is_distinctive(name) for name in names):
        return
    if len(names[place].split()) > 3 or "(" in names[place].partition(" ")[0] or (separator == " +" and len(names) > 5):
        return
    above = text[max(0, start - _MAX_LINE_CHARS) : start].rstrip("-=+|: \t\n" if separator == r"\|" else "\n")
    filled = [cell for cell in re.split(separator, above.rpartition("\n")[2]) if cell.strip()]
    if len(filled) == len([*filter(None, names)]) and text[start - 2 : start] != "\n\n" and separator != " +":
        return  # a row like the one above it
    is_clear = separator in _SEPARATORS[:2] or (
        separator in ",;" and " " not in text[start:end].split(separator)[1][:1]
    )
    key = (label[0], separator, place)
    if start in done.get(key, ()):
        return
    while end < len(text) and (rule := _RULE.match(text, end + 1)):
        row = _cells(text, rule.end(), separator)
        if len(row) < 2 or (not is_clear and len(row) != len(header)):
            return
        if len(row) > place and row[place][1] > row[place][0]:
            value = text[slice(*row[place])]
            if _is_secret(value.strip("`*"), label, is_clear) and (is_clear or not _CODE.fullmatch(value)):
                yield row[place]
        end = text.find("\n", row[-1][1]) % (len(text) + 1)
        done[key] = range(start, end)


def _cells(text: str, start: int, separator: str) -> list[Span]:
    """Of the row that starts there, without their padding and quotes."""
    pattern = re.compile(
        rf' *(?:"((?:[^"]|""){{0,5000}}+)"|((?:\\\||(?!{separator})[^\n])*+)) *?(?:({separator})|$)', re.M
    )
    cells = []
    while found := pattern.match(text, start):
        first, last = found.span(1 if found[1] is not None else 2)
        cells.append((first, first + len(text[first:last].rstrip())))
        if not found[3]:
            break
        start = found.end()
    return cells
