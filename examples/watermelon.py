"""Section 7.3 of Zhou Zhihua's Machine Learning: python examples/watermelon.py watermelon_3.csv

The table has a header. Its columns are a number, six categories, two measurements and the label.
"""

import csv
import sys
from pathlib import Path

import numpy as np

from nbfilter.naive_bayes import MixedNB

if len(sys.argv) != 2:
    sys.exit(__doc__)
_, *rows = csv.reader(Path(sys.argv[1]).read_text("utf-8-sig").splitlines())
melons = [[*row[1:7], float(row[7]), float(row[8])] for row in rows]
labels = [row[9] for row in rows]
crisp_melon = [*melons[0][:2], "清脆", *melons[0][3:]]  # no good melon in the table sounds crisp

for title, model, melon in (
    ("row 1, unsmoothed", MixedNB(alpha=0), melons[0]),
    ("crisp, unsmoothed", MixedNB(alpha=0), crisp_melon),
    ("crisp, Laplace", MixedNB(alpha=1, priors="smoothed"), crisp_melon),
):
    joint_probabilities = np.exp(model.fit(melons, labels).predict_joint_log_proba([melon])[0])
    print(
        f"{title}:",
        *(f"{label} {p:.4g}" for label, p in zip(model.classes_, joint_probabilities, strict=True)),
    )
