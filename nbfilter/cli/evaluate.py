"""The `evaluate` command: measures accuracy on labeled mail, in a temporary state."""

import json
from argparse import ArgumentParser, Namespace
from typing import get_args

from nbfilter.cli.options import (
    InputReader,
    add_labeled_mail_options,
    add_state_options,
    list_labeled_mail,
    parse_path,
    resolve_config,
)
from nbfilter.errors import require_extra
from nbfilter.evaluation.report import Report, format_report, serialize_report
from nbfilter.evaluation.simulation import (
    Feedback,
    SimulationOptions,
    interleave_classes,
    plan_simulation,
    require_both_classes,
    run_simulation,
)
from nbfilter.evaluation.temporary_state import open_temporary_filter
from nbfilter.util.progress import show_progress


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `evaluate` to `parser`."""
    add = parser.add_argument
    add("index", nargs="?", type=parse_path, metavar="INDEX", help="lines of 'spam PATH' and 'ham PATH'")
    add_labeled_mail_options(parser)
    add("--json", action="store_true", help="print one JSON object, with every misclassified message")
    add("--plot", type=parse_path, metavar="FILE", help="draw the ROC, learning curve and scores")
    add_state_options(parser)
    add = parser.add_argument_group(
        "protocol", "By default, each message is scored and then trained on."
    ).add_argument
    add(
        "--feedback",
        choices=get_args(Feedback),
        default=SimulationOptions.feedback,
        help="daemon: train on corrections and kept ham; mistakes: only on wrong and unsure verdicts",
    )
    add("--delay", type=int, default=0, metavar="N", help="train N messages late")
    add("--noise", type=float, default=0.0, metavar="FRACTION", help="flip this fraction of labels")
    add("--holdout", type=float, metavar="FRACTION", help="score this fraction, after training on the rest")
    add("--seed", type=int, default=0, metavar="N", help="for --noise and --holdout")


def run_command(options: Namespace) -> int:
    """Run the simulation and print its report. Return 1 if a message was unreadable, or else 0."""
    protocol = SimulationOptions(
        options.feedback, options.delay, options.noise, options.holdout, options.seed
    )
    settings = resolve_config(options).filter
    if options.plot:
        with require_extra("plot"):
            from nbfilter.evaluation.plot import save_report_plot
            from nbfilter.util.plotting import check_plot_path
        check_plot_path(options.plot)
    messages = list_labeled_mail(options)
    steps = plan_simulation(
        interleave_classes(messages) if options.spam or options.ham else messages, protocol
    )
    reader = InputReader()
    readable_steps = (
        (step, raw)
        for step in show_progress(steps, len(steps), "Evaluating")
        for _, raw in reader.read_messages([step.location])
    )
    with open_temporary_filter(settings) as mail_filter:
        simulation = run_simulation(mail_filter, readable_steps, protocol)
    scored = [(message.label, message.location) for message in simulation.scored_messages]
    require_both_classes(scored, "that could be read", "see the errors above")
    report = Report.from_simulation(simulation)
    if options.json:
        print(json.dumps({**serialize_report(report), "protocol": protocol.to_json()}))
    else:
        print(*format_report(report), sep="\n")
    if options.plot:
        save_report_plot(report, settings, options.plot)
    return reader.exit_status
