import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from rank_bm25 import BM25Plus

from ofa.knowledge.index.terms import K1, B, idf, postings, terms

WORDS = st.lists(st.sampled_from("abcdefg"), min_size=1, max_size=12)


@given(st.lists(WORDS, min_size=1, max_size=12), WORDS)
def test_postings_give_rank_bm25s_scores(documents, query):
    scores = np.zeros(len(documents))
    for term, numbers, weights in postings(documents):
        scores[numbers] += query.count(term) * idf(len(documents), len(numbers)) * weights
    np.testing.assert_allclose(scores, BM25Plus(documents, k1=K1, b=B, delta=0).get_scores(query), rtol=1e-5)


def test_identifiers_count_whole_and_in_parts():
    assert {"mem-per-cpu", "mem", "cpu"} <= set(terms("--mem-per-cpu=4G"))
    assert {"multifab::copy", "multifab", "fab", "copi"} <= set(terms("MultiFab::Copy(a)"))
    assert {"--mem", "-n"} <= set(terms("srun -n 4 --mem 2G"))
    assert terms("Schrödinger's queues") == terms("schrodinger's queue")
