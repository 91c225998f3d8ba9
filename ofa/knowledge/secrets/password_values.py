"""Tells a secret from whatever else may follow a label: a remark, a placeholder, a name or code."""

from __future__ import annotations

import re

Span = tuple[int, int]

PLACEHOLDER = re.compile(
    r"\$(?:[{(].*|[A-Z_][A-Z0-9_]*|[a-z_]+|\d)|<.*>\W*|<[a-z_ -]+|\{.*|(?:%(?:\(\w+\))?s\W*)+"
    r"|%\w+%|\[[^\d]*|.*\[masked].*|[\W_xX]*"
    r"|(?:~|\.{0,2})/[\w./-]*|\w+://.*"
    r"|--[a-z].*|-[a-z]+|pass|\D*(?i:your|pass(?:word|wd|phrase)|example|placeholder)[^\d!@]*"
)
CODE = re.compile(
    r"\(?[A-Za-z_][\w.]*(?:[(\[]|::).*|[A-Za-z_]+(?:(?:\.|->)[A-Za-z_]\w*)+|[*&(\[]+[A-Za-z_.]*[)\]]*|\w*_\D*"
)
_IS_A_SETTING = re.compile(r"""pass=|(?<=_)secret(?:_key)?(?:=|["']? ?[:=] ?["'])""")
_NAME = re.compile(
    r"(?i)[\w.+-]+@[\w-]+(?:\.[a-z]+)+|[\w./-]+\.[a-z]{1,5}|v?\d+(?:[./:-]\d+)+|.*\]\(.*|\d+(?:st|nd|rd|th|-[a-z]+)|\w+:x:\d.*"
    r"|(?:sha|md|aes|rsa|utf|base|pbkdf|argon|ed|rfc|oauth|ipv|krb|pkcs|x\.?|ssh|tls)[#-]?v?[\d.]+\w{0,2}|2fa"
)
# What a manual says of a password, and what a program puts where one goes.
_WORDS = """
a about above absent access again all also always an and any anything are as ask at auto available bad be because been
before being below between blank bool boolean both bound built but by bytes can case change char chosen clear correct
default different do done each easy either else empty enough enter entry ever every expiry false few field file fine
for forgotten found from given good hard has hash have held here hidden how i identical if in incorrect input insecure
int integer into invalid is it its just kept key known later least left length less like login long longer lost made
manager mandatory may me meant missing more most must my n na name necessary never new nil no none not nothing now
null number object of off often ok old on once one only optional or other our out over part path per plain please
policy present private prompt prompts public put random read ready reset right run safe same secret secure see sent
set short should shown simple so some something still stolen str string strong such taken tbd temporary text than that
the their them then there these they this those through to todo token too true two type undefined under unique unknown
unless unset until up us use user username valid value very via was we weak what whatever when where whether which
while who will with within without written wrong yes yet you your
"""
ORDINARY_WORDS = frozenset(_WORDS.split())
_PREDICATE = re.compile(r"[a-z-]{2,}(?:ed|ing|[ai]ble|ive|ly|ory|ous|ful|less|ent|ant|al|ic|tion)")


def is_distinctive(value: str) -> bool:
    """Return whether a value mixes letters with digits or symbols, and is no known name or placeholder."""
    kinds = (r"[^\W\d_]", r"\d|[^\W_](?:[!@#$%^&*?]+[^\W_]|[!@#$%^&]+$)")
    is_mixed = len(value) >= 6 and all(re.search(kind, value) for kind in kinds)
    return is_mixed and " " not in value and not _NAME.fullmatch(value) and not PLACEHOLDER.fullmatch(value)


def _is_random(value: str) -> bool:
    changes = len(re.findall(r"[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z](?![a-z]{3})", value))
    is_one_word = re.fullmatch(r"[\w+/=.~:-]{16,}", value)
    return bool(is_one_word) and changes >= 3 and not _NAME.fullmatch(value) and not PLACEHOLDER.fullmatch(value)


def is_secret(value: str, label: re.Match[str], may_be_words: bool) -> bool:
    """Judge the value after a label. A token must look random, but a clearly stated password may be words."""
    if not label.lastgroup:
        return _is_random(value)
    if PLACEHOLDER.fullmatch(value) or _NAME.fullmatch(value):
        return False
    if label[0] == "pin":
        return value.isdigit() and len(value) >= 4
    if label["maybe"] and not _is_random(value) and not _IS_A_SETTING.match(label.string, label.start()):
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
