"""Writes expected.json from SciPy and statsmodels: pip install scipy statsmodels; python generate.py."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import statsmodels.api as sm
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

Case = dict[str, Any]


def case(kind: str, want: list[float], after: Any, before: Any = ()) -> Case:
    """Each row of after and before is a list of values."""

    def ratios(rows: Any) -> list[list[float]]:
        return [[float(np.sum(row)), len(row)] for row in rows]

    return {"kind": kind, "after": ratios(after), "before": ratios(before), "want": want}


def share(values: Any) -> Case:
    bounds = proportion_confint(values.sum(), len(values), method="wilson")
    return case("share", [values.mean(), *bounds], values[:, None])


def share_difference(after: Any, before: Any) -> Case:
    """Bonett and Price (2012), from the counts of rows that gained and lost."""
    n = len(after) + 2
    gained = ((after > before).sum() + 1) / n
    lost = ((after < before).sum() + 1) / n
    error = np.sqrt((gained + lost - (gained - lost) ** 2) / n)
    bounds = np.clip(stats.norm.interval(0.95, gained - lost, error), -1, 1)
    want = [after.mean() - before.mean(), *bounds]
    return case("share_difference", want, after[:, None], before[:, None])


def mean(rows: list[Any]) -> Case:
    values = np.concatenate(rows)
    groups = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
    model = sm.OLS(values, np.ones(len(values)))
    fit = model.fit(cov_type="cluster", cov_kwds={"groups": groups}, use_t=True)
    return case("mean", [fit.params[0], *fit.conf_int()[0]], rows)


def mean_difference(after: Any, before: Any) -> Case:
    bounds = stats.ttest_rel(after, before).confidence_interval()
    want = [after.mean() - before.mean(), *bounds]
    return case("mean_difference", want, after[:, None], before[:, None])


def main() -> None:
    random = np.random.default_rng(0)
    cases = []
    for n in (2, 7, 30):
        none, every = np.zeros(n), np.ones(n)
        some, more = (random.binomial(1, p, n).astype(float) for p in (0.3, 0.7))
        cases += [share(v) for v in (none, every, some, random.integers(0, 9, n) / 8)]
        pairs = ((none, none), (every, none), (more, some), (some, more))
        cases += [share_difference(*pair) for pair in pairs]
        cases.append(mean([random.normal(size=random.integers(1, 9)).round(2) for _ in range(n)]))
        cases.append(mean_difference(*random.normal(size=(2, n)).round(2)))
    lines = ",\n".join(json.dumps(c) for c in cases)
    Path(__file__).with_name("expected.json").write_text(f"[\n{lines}\n]\n")


if __name__ == "__main__":
    main()
