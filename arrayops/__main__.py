"""The command `arrayops`. It exits with 0, with 1 for a failed check, or with 2 for misuse."""

import argparse
import io
import sys
from pathlib import Path

from arrayops._backends.info import info


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("arrayops", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    command("info", "list the backends, their versions and devices, and why any is unavailable")
    conform = command("conform", "hold a backend to the exact reference")
    check = command("check", "hold a function of your own to an exact reference")

    conform.add_argument(
        "--backend",
        action="append",
        default=[],
        metavar="LIBRARY[:IMPLEMENTATION]",
        help="such as torch:fused-cpu; repeatable (default: numpy)",
    )
    conform.add_argument("--op", action="append", default=[], help="only this op; repeatable")
    check.add_argument("function", metavar="MODULE:FUNCTION", help="such as torch:sigmoid")
    check.add_argument(
        "--as",
        dest="op",
        nargs=1,
        default=[],
        help="the op that it computes, unless it is from arrayops.extend",
    )
    check.add_argument(
        "--backend",
        action="append",
        default=[],
        metavar="LIBRARY",
        help="whose arrays it takes; repeatable (default: numpy)",
    )
    for each in (conform, check):
        for name in ("dtype", "check"):
            purpose = f"only this {name}; repeatable"
            each.add_argument(f"--{name}", action="append", default=[], help=purpose)
        each.add_argument("--full", action="store_true", help="denser sweeps and rows of 2^24")
        each.add_argument("--json", action="store_true", help="print JSON in place of the table")
        each.add_argument("--html", type=Path, metavar="FILE", help="also write a page with plots")
    return parser


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a plugin's words may not fit its encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    if options.command == "info":
        print(info())
        return 0
    try:
        from arrayops.conformance._command import Misuse, conform
    except ImportError as error:
        parser.error(f"{options.command} needs the extra `conformance` ({error})")
    try:
        return conform(options)
    except Misuse as error:
        parser.error(str(error))


if __name__ == "__main__":
    sys.exit(main())
