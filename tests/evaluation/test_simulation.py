import pytest

from nbfilter.evaluation.simulation import SimulationOptions, plan_simulation, run_simulation
from nbfilter.mail.result import Result
from nbfilter.mail.sources import MessageLocation


class FakeClassifier:
    """Runs a simulation on itself.

    It returns the last word of a message as the verdict, and records calls.
    """

    def __init__(self, names, **protocol):
        self.events, self.examples = [], {}
        steps = plan_simulation(
            [(name.split()[0], MessageLocation(name)) for name in names], SimulationOptions(**protocol)
        )
        self.simulation = run_simulation(
            self, [(step, step.location.path) for step in steps], SimulationOptions(**protocol)
        )

    def classify(self, name):
        self.events.append(f"score {name}")
        return Result(name.split()[-1], 0.5, 0.0)

    def learn(self, name, label, *, source):
        self.events.append(f"learn {name}")
        self.examples[name] = (label, source)


CASES = [f"{label} called {verdict}" for label in ("spam", "ham") for verdict in ("spam", "ham", "unsure")]
CORRECTIONS = {
    "spam called ham": ("spam", "person"),
    "spam called unsure": ("spam", "person"),
    "ham called spam": ("ham", "person"),
}
CORRECTLY_CLASSIFIED = [f"{label} {index} called {label}" for label in ("spam", "ham") for index in range(50)]


def test_each_message_is_scored_before_training():
    assert FakeClassifier(CASES).events == [
        f"{event} {name}" for name in CASES for event in ("score", "learn")
    ]


def test_daemon_feedback_trains_on_corrections_and_inferred_ham_only():
    inferred_ham = dict.fromkeys(["ham called ham", "ham called unsure"], ("ham", "inferred"))
    assert FakeClassifier(CASES, feedback="daemon").examples == CORRECTIONS | inferred_ham


def test_daemon_feedback_infers_no_ham_if_the_verdict_is_spam_after_the_delay():
    class ChangingClassifier(FakeClassifier):
        def classify(self, name):
            is_rescored = f"score {name}" in self.events
            result = super().classify(name)
            return result._replace(verdict="spam") if is_rescored and "changing" in name else result

    names = ["ham changing called ham", "ham called ham", "spam called spam"]
    assert ChangingClassifier(names, feedback="daemon", delay=1).examples == {names[1]: ("ham", "inferred")}


def test_mistakes_feedback_trains_on_wrong_and_unsure_verdicts_only():
    classifier = FakeClassifier(CASES, feedback="mistakes")
    assert classifier.examples == CORRECTIONS | {"ham called unsure": ("ham", "person")}
    assert classifier.simulation.trained_count == 4


def test_delay_counts_messages_that_are_not_trained_on():
    names = ["spam called ham", *CORRECTLY_CLASSIFIED[-3:]]
    events = FakeClassifier(names, feedback="mistakes", delay=2).events
    assert events.index("learn spam called ham") == 3


def test_noise_flips_training_labels_but_not_true_labels():
    classifier = FakeClassifier(CORRECTLY_CLASSIFIED, feedback="mistakes", noise=0.1)
    assert len(classifier.examples) == 10
    assert not any(name.startswith(label) for name, (label, _) in classifier.examples.items())
    assert all(
        message.location.path.startswith(message.label) for message in classifier.simulation.scored_messages
    )


def test_held_out_messages_are_scored_last_and_not_trained_on():
    classifier = FakeClassifier(CORRECTLY_CLASSIFIED, holdout=0.2)
    assert [event[:5] for event in classifier.events] == ["learn"] * 80 + ["score"] * 20
    assert sorted(event[6:] for event in classifier.events) == sorted(CORRECTLY_CLASSIFIED)
    assert {label for label, _ in list(classifier.examples.values())[:3]} == {"spam", "ham"}


@pytest.mark.parametrize("protocol", [{"noise": 0.2}, {"holdout": 0.2}])
def test_seed_determines_the_random_sample(protocol):
    first, same_seed, other_seed = (
        FakeClassifier(CORRECTLY_CLASSIFIED, seed=seed, **protocol).examples for seed in (1, 1, 2)
    )
    assert first == same_seed != other_seed
