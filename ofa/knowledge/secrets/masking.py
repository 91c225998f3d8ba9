"""Replaces the secrets in a text, and nothing else. Quick to import."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import import_module
from itertools import islice

from ofa.knowledge.ingest.document import Part
from ofa.knowledge.secrets.password_values import Span, is_distinctive
from ofa.knowledge.secrets.passwords import passwords

MASK = "[masked]"

# Of detect-secrets' plugins, those that know a token by its form. The others judge by entropy, which hashes and
# commit ids have too, or by a label, which `passwords` does in prose as well.
_PLUGINS = {
    "aws": "AWSKeyDetector",
    "azure_storage_key": "AzureStorageKeyDetector",
    "discord": "DiscordBotTokenDetector",
    "github_token": "GitHubTokenDetector",
    "gitlab_token": "GitLabTokenDetector",
    "jwt": "JwtTokenDetector",
    "mailchimp": "MailchimpDetector",
    "openai": "OpenAIDetector",
    "pypi_token": "PypiTokenDetector",
    "sendgrid": "SendGridDetector",
    "slack": "SlackDetector",
    "square_oauth": "SquareOAuthDetector",
    "stripe": "StripeDetector",
    "telegram_token": "TelegramBotTokenDetector",
    "twilio": "TwilioKeyDetector",
}
# Hugging Face, Anthropic and OpenAI, GitHub, Google, npm, Groq, NVIDIA, Docker, Slack, W&B, age, and ofa's own.
_NEWER_TOKENS = (
    r"hf_[A-Za-z0-9]{30,}|sk-(?=[\w-]*[A-Za-z0-9]{16})[\w-]{30,}|github_pat_\w{30,}|AIza[\w-]{35}|ya29\.[\w-]{30,}"
    r"|GOCSPX-[\w-]{20,}|(?:npm|gsk)_[A-Za-z0-9]{36,}|nvapi-[\w-]{40,}|dckr_pat_[\w-]{20,}|x(?:ox.|app)-[\w-]{20,}"
    r"|wandb_v1_\w{30,}|AGE-SECRET-KEY-1\w{50,}|ofa-(?=[\w-]*[A-Z])[\w-]{43}(?![\w-])"
)
_AS_RUNS = bytes(ord("x" if chr(byte).isalnum() or chr(byte) in "_+/-" else " ") for byte in range(256))
_LONG_RUN = re.compile(b"xxxxxxxxxxxxxxxxxxxx+")  # spelt out, since a literal is found faster than x{20,}
_RANDOM = re.compile(r"[A-Za-z]\d++[A-Za-z]++\d|[A-Z][A-Z0-9]{15}|[a-z0-9][A-Z]{2}|[A-Z]{3}[a-z]|[a-z]\d[a-z]|-\d{9}")
_WORD_START, _WORD_REST = re.compile(r"[\w.:/+=-]*"), re.compile(r"(?:[\w.:/+=-]*[\w=])?")
_TOKEN_REST = re.compile(r"(?:\.?[A-Za-z0-9_-]+)*")
_MAX_TOKEN_CHARS = 8000
_NUCLEOTIDES = frozenset("ACGTUN")

_KEY_HEADER = re.compile(r"PRIVATE KEY(?: BLOCK)? ?-{4,5}|Private-Lines: \d+")
# Lines may be quoted, commented out, or joined by a literal \n, as in JSON.
_KEY_GAP = r"""(?:\\[nr]|[\s>#"',\\]){1,200}+"""
_KEY_START = re.compile(rf"(?:{_KEY_GAP}[\w-]+: [^\n\\]*)*(?:{_KEY_GAP})?(?=[A-Za-z0-9+/]{{40}})")
_KEY_LINE = re.compile(
    rf"""([A-Za-z0-9+/=]{{40,}}|[A-Za-z0-9+/=]++(?=(?:{_KEY_GAP})?(?:-{{4}}|=|Private-MAC)|(?<==)))(?:{_KEY_GAP})?"""
)
_MAX_REPEATED = 100


def mask_secrets(text: str) -> str:
    """Replace each password, token and private key with [masked]. Every line keeps its number."""
    spans = list(_find_secrets(text))
    repeated = dict.fromkeys(secret for start, end in spans if is_distinctive(secret := text[start:end]))
    for secret in list(repeated)[:_MAX_REPEATED]:  # a note names a password once, and then uses it
        spans += (found.span() for found in re.finditer(re.escape(secret), text))
    return _replace_spans(text, spans)


def mask_parts(parts: Sequence[Part]) -> list[Part]:
    """Mask a document's parts as one text, since a key or a table may run over the end of a page."""
    lines = iter(mask_secrets("\n".join(part.text for part in parts)).split("\n"))
    return [
        part._replace(text="\n".join(islice(lines, part.text.count("\n") + 1)), title=mask_secrets(part.title))
        for part in parts
    ]


def masker_for(whole: str) -> Callable[[str], str]:
    """Return a function that masks pieces of this text, even those cut off from the label of their secret."""
    secrets = {line.strip() for start, end in _find_secrets(whole) for line in whole[start:end].split("\n")} - {""}
    return functools.partial(_mask_piece, secrets)


def _mask_piece(secrets: Iterable[str], piece: str) -> str:
    known = (found for secret in secrets if secret in piece for found in re.finditer(re.escape(secret), piece))
    return mask_secrets(_replace_spans(piece, [found.span() for found in known]))


def _replace_spans(text: str, spans: Iterable[Span]) -> str:
    pieces, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            pieces += [text[position:start], MASK]
        pieces.append("\n" * text.count("\n", max(start, position), end))
        position = max(position, end)
    return "".join([*pieces, text[position:]])


def _find_secrets(text: str) -> Iterator[Span]:
    yield from passwords(text)
    yield from _private_keys(text)
    yield from _tokens(text)


def _private_keys(text: str) -> Iterator[Span]:
    for header in _KEY_HEADER.finditer(text) if "PRIVATE KEY" in text or "Private-Lines" in text else ():
        found = _KEY_START.match(text, header.end())
        while found and (found := _KEY_LINE.match(text, found.end())):
            yield found.span(1)


def _tokens(text: str) -> Iterator[Span]:
    """Find API tokens. The detectors are slow to load and to run, so they get only words that look random."""
    position = 0
    for run in _LONG_RUN.finditer(text.encode("ascii", "replace").translate(_AS_RUNS)):
        if run.end() <= position or not _RANDOM.search(text, run.start(), min(run.end(), run.start() + 200)):
            continue
        start = run.start() - _match_length(_WORD_START, text[max(position, run.start() - 50) : run.start()][::-1])
        position = run.end() + _match_length(_WORD_REST, text[run.end() : run.end() + _MAX_TOKEN_CHARS])
        word = text[start : min(position, start + _MAX_TOKEN_CHARS)]
        for found in (found for pattern in _token_patterns() for found in pattern.finditer(word)):
            before, after = word[: found.start()][-1:], word[found.end() :][:1]
            is_inside = before.isalnum() or (
                found[0].isalnum() and after.isalnum()
            )  # part of a gene sequence, or of base64
            if not is_inside and not _NUCLEOTIDES.issuperset(found[0]):
                yield start + found.start(), start + found.end() + _match_length(_TOKEN_REST, word[found.end() :])


def _match_length(pattern: re.Pattern[str], text: str) -> int:
    return found.end() if (found := pattern.match(text)) else 0


@functools.cache
def _token_patterns() -> list[re.Pattern[str]]:
    """Return the detectors' patterns. Never call a plugin's `verify`, which sends the token to its issuer."""
    plugins = (getattr(import_module(f"detect_secrets.plugins.{module}"), name) for module, name in _PLUGINS.items())
    return [re.compile(_NEWER_TOKENS), *(pattern for plugin in plugins for pattern in plugin.denylist)]
