"""Every `--json` output keeps its released keys and value types. Additional keys are allowed."""

import pytest

from tests.compatibility.support import FIXTURE_DIRECTORY, MESSAGES, parse_json_lines, run_command

# A schema is a type, a dict of required keys, or a list that holds the schema of every element.
NUMBER = int | float
COUNT_BY_LABEL = {"spam": int, "ham": int}
PROBABILITY_BY_LABEL = {"spam": NUMBER, "ham": NUMBER}
RESULT = {
    "path": str,
    "verdict": str,
    "score": NUMBER,
    "log_odds": NUMBER,
    "reason": str,
    "category": str | None,
    "rules": list,
}
FEATURE_WEIGHT = {"kind": str, "text": str, "weight": NUMBER}
SHARES = dict.fromkeys(
    ["headers", "opening", "words", "fragments", "characters", "traits", "balance"], NUMBER
)
STATUS = {
    "state": str,
    "ledger": str,
    "daemon": type(None),
    "learned": COUNT_BY_LABEL,
    "missing": dict,
    "corrections": {"days": int, **COUNT_BY_LABEL},
    "categories": dict,
    "leftovers": list,
}
ACCURACY = {"accuracy": NUMBER, "deviation": NUMBER}


def assert_matches_schema(value, schema, json_path="$"):
    if isinstance(schema, dict):
        assert isinstance(value, dict), f"{json_path} is {value!r}, expected an object"
        for key, value_schema in schema.items():
            assert key in value, f"{json_path}.{key} is missing"
            assert_matches_schema(value[key], value_schema, f"{json_path}.{key}")
    elif isinstance(schema, list):
        assert isinstance(value, list) and value, f"{json_path} is {value!r}, expected a non-empty array"
        for index, element in enumerate(value):
            assert_matches_schema(element, schema[0], f"{json_path}[{index}]")
    else:
        is_match = schema is bool if isinstance(value, bool) else isinstance(value, schema)
        assert is_match, f"{json_path} is {value!r}, expected {schema}"


def assert_lines_match_schema(output, schema):
    assert_matches_schema(parse_json_lines(output), [schema])


@pytest.mark.parametrize(
    ("message_name", "schema"),
    [("bill-45", RESULT | {"category": str}), ("gtube", RESULT | {"rules": [str], "category": type(None)})],
)
def test_classify_schema(released_installation, message_name, schema):
    path = released_installation.write_message(message_name)
    output = released_installation.run_command("classify", "--json", "--user", "ann@example.org", path)
    assert_lines_match_schema(output, schema)


@pytest.mark.parametrize(
    ("message_name", "schema"),
    [
        ("untrained-spam-en", {"shares": SHARES, "clues": {"spam": [FEATURE_WEIGHT], "ham": list}}),
        ("untrained-ham-en", {"shares": SHARES, "clues": {"spam": list, "ham": [FEATURE_WEIGHT]}}),
        ("gtube", {"shares": SHARES | {"forced": NUMBER}, "rules": [str]}),
    ],
)
def test_explain_schema(released_installation, message_name, schema):
    path = released_installation.write_message(message_name)
    assert_lines_match_schema(released_installation.run_command("explain", "--json", path), RESULT | schema)


def test_status_schema_without_examples(installation):
    assert_matches_schema(installation.get_status(), STATUS | {"missing": COUNT_BY_LABEL})


def test_status_schema_with_a_running_daemon(daemon):
    daemon_schema = {"pid": int, "ready": bool, "listen": str, "relay": str, "maildir": str}
    assert_matches_schema(
        daemon.installation.get_status("--user", "ann@example.org"),
        STATUS
        | {
            "daemon": daemon_schema | {"services": {"web": str, "metrics": str}},
            "categories": {"Bills": int},
        },
    )


def test_doctor_schema(installation):
    installation.create_maildir("ann")
    output = installation.run_command("doctor", "--json", expected_statuses=(0, 1))
    assert_lines_match_schema(output, {"level": str, "text": str, "fix": str})
    levels = {finding["level"] for finding in parse_json_lines(output)}
    assert {"ok", "warning"} <= levels <= {"ok", "warning", "problem"}


def test_evaluate_schema(installation):
    spam_paths = [installation.write_message(f"spam-en-{index}") for index in (0, 2, 4)]
    # A rule forces the verdict spam for GTUBE, so `misclassified` is not empty.
    ham_paths = [installation.write_message(name) for name in ("ham-en-0", "ham-en-2", "gtube")]
    output = installation.run_command("evaluate", "--json", "--spam", *spam_paths, "--ham", *ham_paths)
    count_by_verdict = COUNT_BY_LABEL | {"unsure": int}
    schema = {
        "protocol": {"feedback": str, "delay": int, "noise": NUMBER, "holdout": NUMBER | None, "seed": int},
        "messages": COUNT_BY_LABEL,
        "taught": int,
        "one_minus_roca_percent": NUMBER,
        "spam_missed_percent": NUMBER,
        "at_ham_lost_percent": NUMBER,
        "verdicts": {"spam": count_by_verdict, "ham": count_by_verdict},
        "calibration": [
            {"low": NUMBER, "high": NUMBER, "messages": int, "mean_score": NUMBER, "spam_share": NUMBER}
        ],
        "misclassified": [{"path": str, "label": str, "verdict": str, "score": NUMBER, "log_odds": NUMBER}],
    }
    assert_lines_match_schema(output, schema)


@pytest.fixture
def dataset_path(tmp_path):
    """Labeled documents. One has the wrong label, so `misclassified` is not empty."""
    path = tmp_path / "dataset.tsv"
    path.write_text("spam\tcheap pills\n" * 5 + "ham\tmeeting agenda\n" * 5 + "ham\tcheap pills\n")
    return path


def test_text_classify_schema(tmp_path):
    path = tmp_path / "document.txt"
    path.write_bytes(MESSAGES["untrained-ham-en"])
    output = run_command("text", "classify", "--json", "--model", FIXTURE_DIRECTORY / "text.model", path)
    assert_lines_match_schema(output, {"path": str, "label": str, "probabilities": PROBABILITY_BY_LABEL})


def test_text_words_schema():
    output = run_command("text", "words", "--json", "--model", FIXTURE_DIRECTORY / "text.model")
    assert_lines_match_schema(output, {"word": str, "favours": str, "probabilities": PROBABILITY_BY_LABEL})


def test_text_evaluate_schema(dataset_path):
    schema = ACCURACY | {
        "confusion": {"spam": COUNT_BY_LABEL, "ham": COUNT_BY_LABEL},
        "misclassified": [{"path": str, "label": str, "predicted": str, "times": int, "tested": int}],
    }
    assert_lines_match_schema(run_command("text", "evaluate", "--json", dataset_path), schema)


def test_text_sweep_schema(dataset_path):
    point = ACCURACY | {"value": NUMBER}
    output = run_command("text", "sweep", "--json", "--over", "alpha", "--values", "0.5,1", dataset_path)
    assert_lines_match_schema(output, {"over": str, "best": point, "points": [point]})
