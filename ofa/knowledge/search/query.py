"""Turns what the user typed or pasted into a query."""

from __future__ import annotations

import re
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ofa.knowledge.index.embedder import Embedder
from ofa.knowledge.index.terms import identifiers, stems, words
from ofa.knowledge.ingest.document import plain_text
from ofa.knowledge.search.corpus import Corpus, Postings

_MAX_CHARS = 1200
_MAX_CORRECTIONS = 8
_EARLIER_WEIGHT = 0.7
_PASTED_WEIGHT = 0.4
_STOP_WORD_TEXT = """
a about am an and any are as at be been but by can could d did do does for from get got had has have how i
if in into is it its just ll m me my need of on or our please s should so t that the their them then there
these they this those to us ve want was way we were what when where which who why will with would you your
"""
_SMALL_TALK = """
afternoon again ah ahead alright awesome bye cheers continue cool doing evening fine go good goodbye great
hello helped helpful helps hey hi hmm lot morning much nice no now oh ok okay perfect really see sorry sure
thank thanks thx today very worked works yeah yes
"""
_STOP_WORDS = frozenset(_STOP_WORD_TEXT.split())
_CONTENT_FREE_WORDS = _STOP_WORDS.union(_SMALL_TALK.split())
_ERROR_WORDS = re.compile(
    r"error|fail|fatal|denied|exceed|kill|abort|fault|cannot|can't|not found"
    r"|no such|invalid|unable|exception",
    re.IGNORECASE,
)
_SENTENCE = re.compile(r"(?=[a-z])(?:\S+ )*?(?:i|my|it|the|this|that|is|do|does|what|how|why)\b", re.IGNORECASE)
_CONTINUES = re.compile(r"\W*(and|but|also|same|(what|how) about|what if)\b", re.IGNORECASE)
_REFERS_BACK = re.compile(r"\b(it|its|that|this|them|those|these|they|there|one|instead|too|more|example)\b", re.I)


class Query(NamedTuple):
    """A question's vector and terms, ready for ranking."""

    vector: NDArray[np.float32]
    weights: dict[str, float]  # for every term, even one that no passage has
    postings: Postings
    phrases: list[str]  # each pair of words in a row
    small_talk_score: float


def parse_query(text: str, earlier: str, corpus: Corpus, embedder: Embedder) -> Query | None:
    """Return the query, or None for small talk. The `earlier` question counts too if this is a follow-up."""
    text = _condense(text)
    if _CONTENT_FREE_WORDS.issuperset(words(text)):
        return None
    postings = corpus.postings(_terms(text))
    if (corrected := _correct_typos(text, postings, corpus, embedder)) != text:
        text, postings = corrected, corpus.postings(_terms(corrected))
    weights, vector = dict.fromkeys(_terms(text), 1.0), embedder.query(_head_and_tail(text))
    typed_lines = "\n".join(line for line in text.split("\n") if _SENTENCE.match(line) or _ERROR_WORDS.search(line))
    if typed_lines and len(typed_lines) < len(text) * 0.8:  # a paste would otherwise find only look-alike pastes
        vector = vector + embedder.query(_head_and_tail(typed_lines))
        weights = dict.fromkeys(weights, _PASTED_WEIGHT) | dict.fromkeys(_terms(typed_lines), 1.0)
    if earlier and is_follow_up(text):
        earlier = _condense(earlier)
        vector = vector + 2 * embedder.query(f"{_head_and_tail(earlier)} {text}")
        weights = dict.fromkeys(_terms(earlier), _EARLIER_WEIGHT) | weights
        postings = corpus.postings(list(weights))
    pairs = pairwise(word.strip("?.,:;\"'()") for word in text.lower().split())
    phrases = list(dict.fromkeys(" ".join(pair) for pair in pairs if all(pair) and not _STOP_WORDS.issuperset(pair)))
    vector = vector / np.linalg.norm(vector)
    return Query(vector, weights, postings, phrases, embedder.small_talk_score(vector))


def is_follow_up(text: str) -> bool:
    """Return whether a message has too few words of its own to be searched without the previous one."""
    content_words = len(set(words(text[:_MAX_CHARS])) - _CONTENT_FREE_WORDS)
    if _CONTINUES.match(text):
        return content_words <= 6
    return content_words <= (3 if _REFERS_BACK.search(text) else 0)


def _terms(text: str) -> list[str]:
    return list(dict.fromkeys([*stems([word for word in words(text) if word not in _STOP_WORDS]), *identifiers(text)]))


def _head_and_tail(text: str) -> str:
    """Keep the start and the end, where a question usually is, since each word takes time to embed."""
    return text if len(text) < 320 else f"{text[:180]} {text[-140:]}"


def _condense(text: str) -> str:
    """Reduce a long paste to its first and last lines and its error lines, each only once."""
    text = plain_text(text).strip()
    if len(text) <= _MAX_CHARS:
        return text
    shortened = (_head_and_tail(line.strip()) for line in text.splitlines())
    lines = list({re.sub(r"\d+", "", line): line for line in shortened if line}.values())
    error_lines = [line for line in lines if _ERROR_WORDS.search(line)]
    kept, room = set(), _MAX_CHARS
    for line in dict.fromkeys([lines[0], lines[-1], *error_lines[:2], *reversed(error_lines), *reversed(lines[-5:])]):
        if len(line) < room:
            kept.add(line)
            room -= len(line) + 1
    return "\n".join(line for line in lines if line in kept)


def _correct_typos(text: str, postings: Postings, corpus: Corpus, embedder: Embedder) -> str:
    """Replace each word that neither the documents nor the embedder know by one that is a keystroke away."""
    typed = list(dict.fromkeys(re.findall(r"\b[a-z]{4,30}\b", text.lower())))
    unknown = [
        word
        for word, stem in zip(typed, stems(typed), strict=True)
        if stem not in postings and word not in _STOP_WORDS and not embedder.knows_word(word)
    ]
    for word in unknown[:_MAX_CORRECTIONS]:
        from rapidfuzz import distance, process

        if best := process.extractOne(word, corpus.spellings(word), scorer=distance.OSA.distance, score_cutoff=1):
            text = re.sub(rf"\b{word}\b", best[0], text, flags=re.IGNORECASE)
    return text
