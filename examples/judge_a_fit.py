"""Show the model a fit and its residuals, and act on its verdict.

Needs NumPy and Matplotlib, and `ofa --serve` with a model that sees images:

    module load assistant
    python examples/judge_a_fit.py
"""

import io
import json
import re

import numpy as np
from matplotlib.figure import Figure
from ofa_client import Session

MAX_DEGREE = 5
QUESTION = """The plot shows data, a polynomial fit of degree {degree}, and its residuals.
Are the residuals only noise? Reply with JSON alone: {{"only_noise": true or false, "reason": "one sentence"}}"""


def plot(x, y, fitted):
    figure = Figure(figsize=(6, 5))
    top, bottom = figure.subplots(2, sharex=True)
    top.plot(x, y, ".", x, fitted, "-")
    bottom.plot(x, y - fitted, ".")
    bottom.set_ylabel("residual")
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return png.getvalue()


def verdict_in(reply):
    """Models like to put a fence or a sentence around their JSON."""
    found = re.search(r"\{.*\}", reply, re.DOTALL)
    verdict = json.loads(found[0]) if found else {}
    if not isinstance(verdict.get("only_noise"), bool):
        raise SystemExit(f"The model gave no verdict: {reply}")
    return verdict


def main():
    x = np.linspace(0, 4, 40)
    y = 1 + 2 * x - 0.8 * x**2 + np.random.default_rng(0).normal(0, 0.1, x.size)
    session = Session()
    for degree in range(1, MAX_DEGREE + 1):
        fitted = np.polynomial.Polynomial.fit(x, y, degree)(x)
        residuals = {"residuals": (y - fitted).round(2).tolist()}
        verdict = verdict_in(session.ask(QUESTION.format(degree=degree), image=plot(x, y, fitted), context=residuals))
        print(f"Degree {degree}: {verdict.get('reason')}")
        if verdict["only_noise"]:
            print(f"Keeping degree {degree}.")
            return
    raise SystemExit(f"No polynomial up to degree {MAX_DEGREE} fits.")


if __name__ == "__main__":
    main()
