"""Predict whether a ferry sails from categorical and continuous attributes, with a missing value."""

from nbfilter.naive_bayes import MixedNB

DAYS = [
    ({"sky": "clear", "wind": "west", "knots": 8.0, "swell": 0.5}, "sails"),
    ({"sky": "cloud", "wind": "west", "knots": 14.0, "swell": 1.1}, "sails"),
    ({"sky": "rain", "wind": "south", "knots": 17.0, "swell": None}, "sails"),
    ({"sky": "clear", "wind": "east", "knots": 11.0, "swell": 0.8}, "sails"),
    ({"sky": "rain", "wind": "north", "knots": 34.0, "swell": 3.2}, "stays"),
    ({"sky": "fog", "wind": "east", "knots": 22.0, "swell": 1.9}, "stays"),
    ({"sky": "cloud", "wind": "north", "knots": 29.0, "swell": 2.6}, "stays"),
]
records, labels = zip(*DAYS, strict=True)
tomorrow = [{"sky": "rain", "wind": "north", "knots": 27.0, "swell": 2.4}]

for model in (MixedNB(density="gaussian"), MixedNB(density="kernel")):
    model.fit(records, labels)
    print(f"{model.density}: {model.predict(tomorrow)[0]} ({model.predict_proba(tomorrow).max():.4f})")
