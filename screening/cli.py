"""The `screening` command. It imports JAX only once there is work to do."""

import argparse
import os
import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import screening
from screening.errors import InputError
from screening.output import checked_destination, print_table, write_table

UNITS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help")


def size(text: str) -> int:
    match = re.fullmatch(r"([0-9.e]+) ?([KMGT]?)I?B?", text, re.IGNORECASE)
    if not match:
        raise ValueError(text)
    return int(float(match[1]) * UNITS[match[2].upper()])


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="screening", description=screening.__doc__)
    parser.add_argument("--version", action="version", version=screening.__version__)
    commands = parser.add_subparsers(required=True, metavar="command")

    about = "rank the columns of X by their association with y"
    screen = commands.add_parser("screen", help=about, description=about)
    screen.set_defaults(run=_screen)
    add = screen.add_argument
    add("X", type=Path, help=".npy file of shape (n, m), or (R, n, m) for replicates")
    add("y", type=Path, help=".npy file of shape (n,) or (n, q), or (R, n) or (R, n, q)")
    add("-k", type=int, help="keep at most this many columns (default: n / log n)")
    add("-p", type=float, help="keep columns whose p-value is at most this")
    add("--fdr", type=float, help="keep the discoveries at this false discovery rate")
    add(
        "--method",
        default="pearson",
        help="pearson (default), spearman, xty, anova, holp, sirs or dcor",
    )
    add("--covariates", type=Path, metavar="FILE", help=".npy file of shape (n, c)")
    add("--weights", type=Path, metavar="FILE", help=".npy file of shape (n,)")
    add("--noise-cov", type=Path, metavar="FILE", help=".npy file of shape (n, n) or (n,)")
    add("--missing", choices=["raise", "allow"], default="raise", help="what to do about NaN")
    add("--memory", type=size, metavar="SIZE", help="working memory, such as 500M")
    add("-o", "--output", type=Path, metavar="FILE", help="write a .csv or .tsv file, not print")

    about = "find a few planted columns among a million"
    demo = commands.add_parser("demo", help=about, description=about)
    demo.set_defaults(run=_demo)
    demo.add_argument("--rows", type=int, default=250, help="default: %(default)s")
    demo.add_argument("--columns", type=int, default=1_000_000, help="default: %(default)s")
    demo.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    return parser


def _screen(arguments: argparse.Namespace) -> None:
    from screening.sources.npy import map_npy

    destination = arguments.output and checked_destination(arguments.output)
    paths = {name: getattr(arguments, name) for name in ("y", "covariates", "weights", "noise_cov")}
    arrays: dict[str, Any] = {name: map_npy(path) for name, path in paths.items() if path}
    options = {
        name: getattr(arguments, name) for name in ("k", "p", "fdr", "method", "missing", "memory")
    }
    design = screening.open_design(arguments.X)
    table = screening.screen(design, **arrays, **options, progress=sys.stderr.isatty()).to_dict()
    if destination:
        write_table(table, destination)
    else:
        print_table(table)


def _demo(arguments: argparse.Namespace) -> None:
    from screening.demo import demo

    demo(arguments.rows, arguments.columns, arguments.seed)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. The status is 2 for bad input, 1 for a failed write, 130 after Ctrl-C."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", RuntimeWarning)
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            arguments = _parser().parse_args(argv)
            arguments.run(arguments)
        sys.stdout.flush()
    except InputError as error:
        _say(str(error).replace('missing="allow"', "--missing allow"))
        return 2
    except BrokenPipeError:  # a reader such as `head` has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        _say(f"cannot write {error.filename or 'the output'}: {error.strerror}")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _say(message: str) -> None:
    print("screening:", " ".join(message.split()), file=sys.stderr)
