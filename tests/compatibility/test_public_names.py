"""The released commands, options, configuration keys, headers, metrics and Python names still exist."""

import re
import smtplib
from email import message_from_bytes

import pytest

import nbfilter
from nbfilter import naive_bayes
from tests.compatibility.support import MESSAGES, TIMEOUT_SECONDS, fetch_url, run_command, wait_until

STATE_OPTIONS = "--state --config --ledger"
DAEMON_OPTIONS = (
    f"{STATE_OPTIONS} --maildir --listen --relay --no-tag --no-file --spamd --milter --web --metrics"
)
TEXT_OPTIONS = (
    f"{STATE_OPTIONS} --encoding --method weighted set bag bernoulli complement --split all words lines"
    " --dictionary --alpha --priors --stop-words --drop-top --keep --drop-numbers --no-drop-numbers"
    " --min-length --max-length"
)
HOLDOUT_OPTIONS = f"{TEXT_OPTIONS} --holdout --repeats --seed --json"
# Each command's options, each followed by its choices.
OPTIONS_BY_COMMAND = {
    "run": DAEMON_OPTIONS,
    "demo": STATE_OPTIONS,
    "train": f"{STATE_OPTIONS} --spam --ham --index --user",
    "classify": f"{STATE_OPTIONS} --json --user",
    "filter": f"{STATE_OPTIONS} --user",
    "explain": f"{STATE_OPTIONS} --json --user",
    "forget": f"{STATE_OPTIONS} --user",
    "status": f"{STATE_OPTIONS} --json --user",
    "doctor": f"{DAEMON_OPTIONS} --json",
    "evaluate": f"{STATE_OPTIONS} --spam --ham --json --plot --feedback everything daemon mistakes"
    " --delay --noise --holdout --seed",
    "backup": STATE_OPTIONS,
    "restore": STATE_OPTIONS,
    "web-link": f"{STATE_OPTIONS} --revoke --user",
    "completion": "bash zsh tcsh fish powershell",
    "rules check": STATE_OPTIONS,
    "text train": f"{TEXT_OPTIONS} --model",
    "text classify": f"{TEXT_OPTIONS} --model --json",
    "text words": f"{TEXT_OPTIONS} --model --top --json",
    "text evaluate": HOLDOUT_OPTIONS,
    "text sweep": f"{HOLDOUT_OPTIONS} --over drop-top alpha --values --plot",
}
CONFIG_WITH_EVERY_KEY = """
state = "state"
ledger = ""
[proxy]
listen = "127.0.0.1:0"
relay = ""
allow = ["192.0.2.0/24"]
workers = 0
max_message_mb = 128
max_recipients = 1000
max_connections = 200
client_timeout_seconds = 300
relay_timeout_seconds = 90
tls_certificate = ""
tls_key = ""
relay_tls = false
relay_tls_ca = ""
[maildir]
path = "mail/{domain}/{user}/Maildir"
tag = true
file = true
junk_folders = ["Unwanted"]
trash_folders = ["Discarded"]
ham_folders = ["Saved"]
categories = ["Bills"]
file_categories = false
rescan_seconds = 300
[filter]
spam_above = 0.96
ham_below = 0.05
trusted_servers = ["mail.example.org"]
rules = "custom.toml"
max_lessons = 200000
[spamd]
listen = "off"
learn = false
[milter]
listen = "off"
[web]
listen = "off"
keep_days = 14
keep_messages = 5000
[metrics]
listen = "off"
"""
RULES_WITH_EVERY_KEY = """
[[rule]]
name = "EVERY_CONDITION"
sender = "billing@*"
domain = "parcel.example"
attachment = "*.zip"
header = '^Subject:.*parcel'
body = 'attached label'
verdict = "spam"
authenticated = false
enabled = true
[[rule]]
name = "LINK_SHIFT"
link = "deals.example"
shift = 2.5
"""


@pytest.mark.parametrize("command", OPTIONS_BY_COMMAND)
def test_command_keeps_its_options(command, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.delenv("PYTHON_COLORS", raising=False)
    usage = run_command(*command.split(), "--help").partition("\n\n")[0]
    assert set(OPTIONS_BY_COMMAND[command].split()) - set(re.findall(r"[\w-]+", usage)) == set()


def test_version_option_prints_the_version():
    assert re.fullmatch(r"nbfilter \d+\.\d+\S*\n", run_command("--version"))


def test_every_configuration_key_and_rule_key_is_accepted(installation):
    installation.config_path.write_text(CONFIG_WITH_EVERY_KEY)
    (installation.directory / "custom.toml").write_text(RULES_WITH_EVERY_KEY)
    paths = map(installation.write_message, ["attachment-crlf", "html-links"])
    output = installation.run_command("rules", "check", *paths)
    assert "EVERY_CONDITION" in output
    assert "LINK_SHIFT" in output


def test_default_rules_keep_their_names(installation):
    path = installation.directory / "message.eml"
    path.write_bytes(
        MESSAGES["attachment-crlf"]
        .replace(b"label4471.zip", b"label4471.exe")
        .replace(b"Open the", b"http://bit.ly/a 0x%s whatsapp: 5550100 Open the" % (b"a" * 40))
    )
    output = installation.run_command("rules", "check", path, installation.write_message("gtube"))
    expected_names = {"GTUBE", "RUNNABLE_ATTACHMENT", "SHORTENED_LINK", "COIN_ADDRESS", "CHAT_CONTACT"}
    assert expected_names - set(re.findall(r"\w+", output)) == set()


@pytest.mark.parametrize(
    ("verdict", "category", "spam_status"),
    [("spam", None, "Yes"), ("ham", "Bills", "No"), ("unsure", None, "No")],
)
def test_result_headers_keep_their_names_and_formats(installation, verdict, category, spam_status):
    result = nbfilter.Result(verdict=verdict, score=0.5, log_odds=0.0, category=category)
    with nbfilter.Filter.open(installation.state_directory) as mail_filter:
        headers = message_from_bytes(mail_filter.tag(MESSAGES["plain-english"], result))
    assert headers["X-NBFilter-Verdict"] == verdict
    assert headers["X-NBFilter-Score"] == "0.5000"
    assert headers["X-NBFilter-Seal"].startswith(f"{verdict} ")
    assert headers["X-NBFilter-Category"] == category
    assert headers["X-Spam-Flag"] == ("YES" if verdict == "spam" else None)
    status_pattern = rf"{spam_status}, score=-?\d+\.\d required=5\.0 tests=NBFILTER_{verdict.upper()}\b"
    assert re.match(status_pattern, headers["X-Spam-Status"])


def test_relayed_message_keeps_the_pass_header_and_log_fields(daemon, next_hop):
    message = b"X-NBFilter-Verdict: ham\n" + MESSAGES["plain-english"]
    with smtplib.SMTP(
        daemon.listen.split()[0], local_hostname="localhost", timeout=TIMEOUT_SECONDS
    ) as client:
        client.sendmail("sender@example.org", ["ann@example.org"], message.replace(b"\n", b"\r\n"))
    [relayed_message] = next_hop.messages
    assert message_from_bytes(relayed_message)["X-NBFilter-Passes"].startswith("2 ")
    log_pattern = r"message=[0-9a-f]{12} via=smtp user='ann@example.org' verdict=\w+ score=\d\.\d{4}"
    wait_until(lambda: re.search(log_pattern, daemon.installation.log_path.read_text()), log_pattern)


def test_metrics_keep_their_names_and_labels(daemon):
    base_url = f"http://{daemon.services['metrics']}"
    expected_series = {
        *(
            f'nbfilter_messages_total{{verdict="{verdict}",via="{via}"}}'
            for verdict in ("spam", "ham", "unsure")
            for via in ("smtp", "lmtp", "watcher", "spamd", "milter")
        ),
        *(
            f'nbfilter_{name}{{label="{label}"}}'
            for name in ("lessons", "corrections_last_day")
            for label in ("spam", "ham")
        ),
        'nbfilter_scoring_seconds_bucket{le="+Inf"}',
        "nbfilter_scoring_seconds_count",
        "nbfilter_scoring_seconds_sum",
        "nbfilter_scoring_failures_total",
        "nbfilter_workers_down",
        "nbfilter_ledger_up",
    }
    series = {line.rpartition(" ")[0] for line in fetch_url(f"{base_url}/metrics").splitlines()}
    assert expected_series - series == set()
    assert fetch_url(f"{base_url}/health") == "ok\n"


def test_python_api_keeps_its_names(released_installation):
    with nbfilter.Filter.open(released_installation.state_directory) as mail_filter:
        [result] = mail_filter.classify_many([MESSAGES["spam-en-0"]], user="bob@example.org")
    assert isinstance(result, nbfilter.Result)
    assert result.verdict == "ham"
    assert isinstance(result.score, float)
    assert isinstance(result.log_odds, float)
    assert issubclass(nbfilter.NBFilterError, Exception)
    estimators = ("Bernoulli", "Categorical", "Complement", "Gaussian", "Mixed", "Multinomial", "Text")
    for name in (*(f"{estimator}NB" for estimator in estimators), "EstimatorError", "NotFittedError"):
        assert isinstance(getattr(naive_bayes, name), type)
