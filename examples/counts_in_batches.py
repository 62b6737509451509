"""Train on count arrays in batches, to predict which of two loaded dice produced 30 throws."""

import numpy as np

from nbfilter.naive_bayes import MultinomialNB

FACE_PROBABILITIES = np.array([[0.3, 0.2, 0.2, 0.1, 0.1, 0.1], [0.1, 0.1, 0.1, 0.2, 0.2, 0.3]])
rng = np.random.default_rng(0)

model = MultinomialNB(alpha=1.0)
for _ in range(5):
    labels = rng.integers(2, size=20)
    model.partial_fit(rng.multinomial(30, FACE_PROBABILITIES[labels]), labels, classes=[0, 1])

labels = rng.integers(2, size=200)
print(f"accuracy {model.score(rng.multinomial(30, FACE_PROBABILITIES[labels]), labels):.2f}")
