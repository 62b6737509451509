"""Sends SIGKILL to the daemon at random times under load, and checks the mail and the model."""

import argparse

from tests.support.crashes import run_crash_test


def main() -> None:
    """Print the event counts. A failed check raises AssertionError."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for description, count in sorted(run_crash_test(options.kills, options.seed).items()):
        print(f"{count:7,} {description}")
    print("No mail lost, damaged or duplicated; every move trained on; the model equals a replay of its log.")


if __name__ == "__main__":
    main()
