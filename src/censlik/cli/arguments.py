"""The commands and their flags. Nothing heavy loads here, so that --help is quick."""

from __future__ import annotations

import math
import re
from argparse import (
    Action,
    ArgumentParser,
    ArgumentTypeError,
    Namespace,
    RawDescriptionHelpFormatter,
)
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from ..families import FAMILIES, FAMILY_NAMES, find_family

if TYPE_CHECKING:
    from ..tables.markers import Meaning

_END = r"[-+]?(?:inf|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)"
# Plain text is no file of these kinds, and a browser would take the table's labels for markup.
_UNWRITTEN = (
    *(".parquet", ".xls", ".xlsm", ".ods", ".docx", ".pdf", ".png", ".gz", ".zip"),
    *(".html", ".htm", ".xhtml", ".xml", ".svg"),
)
_FIT_EXAMPLES = """\
examples:
  censlik fit counties.csv "Deaths ~ Poverty + C(Year)" --family negative_binomial \\
      --exposure Population --marker Suppressed=1-9
  censlik fit wells.xlsx "Arsenic ~ Depth" --family lognormal --output arsenic.csv
  censlik fit survey.csv "right(Income, Capped) ~ Age" --family normal --json

Markers such as <5, 10+ and 1-9 are read as they stand; the others need --marker.
`censlik inspect FILE` lists them and suggests a command."""


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"censlik: error: {message}. See `{self.prog} --help`.\n")


class _Version(Action):
    def __call__(self, parser: ArgumentParser, *_: object, **__: object) -> None:
        from .. import __version__

        print(f"censlik {__version__}")
        parser.exit()


def parse_arguments(argv: Sequence[str]) -> Namespace:
    parser = _Parser(
        prog="censlik",
        description="Fit regressions to censored measurements and to tables with hidden counts.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    fit = commands.add_parser(
        "fit",
        help="fit a model to a table",
        description="Fit a model to a table whose response is partly hidden or censored.",
        usage="%(prog)s FILE FORMULA --family FAMILY [options]",
        epilog=_FIT_EXAMPLES,
        formatter_class=RawDescriptionHelpFormatter,
    )
    inspect = commands.add_parser(
        "inspect",
        help="show each column's markers and suggest a command",
        description="Show what each column of a table holds, and suggest a command to fit it.",
    )
    rates = commands.add_parser(
        "rates",
        help="estimate rates for areas, and map them",
        description="Estimate each group's rate from a model of a table with hidden counts.",
        usage="%(prog)s FILE FORMULA --by COLUMN --exposure COLUMN [options]",
    )
    for command in (fit, inspect, rates):
        command.add_argument("file", metavar="FILE", help="CSV, TSV, xlsx, xls, ods or Parquet")
    _add_model_flags(fit)
    _add_output_flags(fit)
    _add_model_flags(rates, needs_family=False)
    _add_rate_flags(rates)
    for command in (fit, inspect, rates):
        _add_file_flags(command)
    commands.add_parser("demo", help="fit two simulations, with and without their censoring")
    commands.add_parser("inla-path", help="print the path of the plug-in for R-INLA")
    arguments = parser.parse_args(_joined(argv))
    try:
        if arguments.command in ("fit", "rates"):
            arguments.family = arguments.family or ("binomial" if arguments.trials else "poisson")
            _check_model_flags(arguments)
        if arguments.command == "fit":
            _check_output_flags(arguments)
    except ValueError as error:
        commands.choices[arguments.command].error(str(error).removesuffix("."))
    return arguments


def _check_model_flags(arguments: Namespace) -> None:
    size = find_family(arguments.family, arguments.link).size_keyword
    for flag in ("trials", "exposure", "replicates"):
        if flag != size and getattr(arguments, flag) is not None:
            instead = f" Use --{size}." if size else ""
            raise ValueError(f"The {arguments.family} family takes no --{flag}.{instead}")
    if size == "trials" and arguments.trials is None:
        raise ValueError("The binomial family needs --trials COLUMN.")
    if arguments.marker and len(dict(arguments.marker)) < len(set(arguments.marker)):
        raise ValueError("A marker is given twice, with different meanings.")


def _check_output_flags(arguments: Namespace) -> None:
    if arguments.by and arguments.plot:
        raise ValueError("--plot shows one fit. Pick a group with --only, not --by.")
    if arguments.ratios and (arguments.json or (arguments.output or "").lower().endswith(".json")):
        raise ValueError("--ratios changes the table, which JSON replaces. Give one of them.")
    if arguments.plot and Path(arguments.plot).suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"--plot writes .png, .pdf or .svg, not {arguments.plot}.")
    if arguments.output and Path(arguments.output).suffix.lower() in _UNWRITTEN:
        raise ValueError(
            f"--output writes .csv, .tsv, .xlsx, .json or text, not {arguments.output}."
        )


def _joined(argv: Sequence[str]) -> list[str]:
    """Tie values to their flags: argparse would take '-', '-inf-0' or '-log(n)' for a flag."""
    words: list[str] = []
    for word in argv:
        last = words[-1] if words else ""
        if last in ("--marker", "--truncation", "--offset"):
            words[-1] += f"={word}"
        elif re.fullmatch(f"--truncation={_END},{_END}", f"{last},{word}"):
            words[-1] += f",{word}"
        else:
            words.append(word)
    return words


def _add_model_flags(parser: ArgumentParser, needs_family: bool = True) -> None:
    parser.add_argument(
        "formula",
        metavar="FORMULA",
        help="such as 'Deaths ~ x + C(Year) + (1 | County)'; on the left a column, left(z, flag), "
        "right(z, flag) or interval(lo, hi); names with spaces go in `backticks`",
    )
    add = parser.add_argument_group("the model").add_argument
    add(
        "--family",
        required=needs_family,
        choices=FAMILY_NAMES,
        metavar="FAMILY",
        help="%(choices)s",
    )
    links = list(dict.fromkeys(family.link for family in FAMILIES))
    add("--link", choices=links, metavar="LINK", help="binomial: logit (default), probit, cloglog")
    for flag, meaning in (
        ("--trials", "binomial: the number of trials"),
        ("--exposure", "poisson, negative_binomial: the population or time at risk"),
        ("--replicates", "normal: how many values each row is the mean of"),
        ("--offset", "added to the linear predictor; may be an expression, such as 'log(n)'"),
    ):
        add(flag, metavar="COLUMN", help=meaning)
    add("--scale", metavar="FORMULA", help="terms for log sigma or log alpha, such as '~ Region'")
    add(
        "--truncation",
        type=_window,
        metavar="LOW-HIGH",
        help="rows outside this range never entered the table, such as 10-inf",
    )
    add("--graph", metavar="FILE", help="the areas' neighbours, for a term spatial(area)")
    add(
        "--unmatched",
        choices=("raise", "island"),
        help="areas that the graph lacks (default: raise)",
    )
    add(
        "--prior",
        action="append",
        type=_prior,
        metavar="NAME=PRIOR",
        help="such as 'Intercept=Beta(1,1)', or 'Normal(0,2)' for every slope; repeatable",
    )

    add = parser.add_argument_group("hidden and missing cells").add_argument
    add(
        "--marker",
        action="append",
        type=_marker,
        metavar="TEXT=LOW-HIGH",
        help="what a marker hides: Suppressed=1-9, '*=10-inf', =1-9 for a blank, ND=0-Limit for a "
        "column of limits, NA=missing, or e=exact for a flag that changes nothing; repeatable",
    )
    add("--marker-column", metavar="COLUMN", help="holds each row's marker, if it has one")
    add("--rounded-to", type=float, metavar="UNIT", help="the published values are rounded to this")
    add(
        "--missing",
        choices=("raise", "drop"),
        help="stop at a missing value (default), or drop its row and say so",
    )
    for flag, verb in (("--only", "keep only"), ("--exclude", "leave out")):
        meaning = f"{verb} the rows with this value; repeatable"
        add(flag, action="append", type=_condition, metavar="COLUMN=VALUE", help=meaning)

    add = parser.add_argument_group("weights and standard errors").add_argument
    add("--freq-weights", metavar="COLUMN", help="how many times each row was observed")
    add("--sampling-weights", metavar="COLUMN", help="survey weights; imply robust errors")
    add("--cov", choices=("observed", "robust"), help="the covariance (default: observed)")
    add("--cluster", metavar="COLUMN", help="cluster-robust errors")
    add("--strata", metavar="COLUMN", help="a survey's strata, within which clusters are numbered")
    add("--threads", type=int, metavar="N", help="default: every CPU that the process may use")


def _add_output_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("output").add_argument
    add("--by", action="append", metavar="COLUMN", help="one fit for each group; repeatable")
    add("--json", action="store_true", help="print the estimates, errors and p-values as JSON")
    add(
        "--output",
        metavar="FILE",
        help="also write the estimates: .csv, .tsv, .xlsx, .json, or else what is printed",
    )
    add("--ratios", action="store_true", help="print and write rate, odds or hazard ratios")
    add("--plot", metavar="FILE", help="draw the data and the fit: .png, .pdf or .svg")


def _add_rate_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the rates").add_argument
    add("--by", action="append", required=True, metavar="COLUMN", help="a rate a group; repeatable")
    add("--per", type=_amount, default=1.0, metavar="N", help="such as 100000 (default: 1)")
    add("--age", metavar="COLUMN", help="adjust for these age groups")
    add("--standard", metavar="NAME", help="us2000, europe2013, who, or a file of age,weight")
    add("--exceeds", type=float, metavar="RATE", help="add the probability of a higher rate")
    add("--output", metavar="FILE", help="also write the rates: .csv, .tsv, .xlsx or .json")
    add("--map", metavar="FILE", help="draw the rates: .png, .pdf or .svg")
    add("--boundaries", metavar="FILE", help="the areas' outlines (default: --graph)")
    add("--id", metavar="COLUMN", help="the boundaries' IDs; seldom needed")
    add("--layer", metavar="NAME", help="the boundaries' layer; seldom needed")


def _add_file_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading the file (seldom needed)").add_argument
    add("--sheet", metavar="NAME", help="which sheet of a workbook, or file of a zip archive")
    add("--header", type=int, metavar="LINE", help="the line where the column names end, from 1")
    add("--delimiter", type=_delimiter, metavar="CHAR", help="what separates cells, or 'tab'")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark, . or ,")
    add("--encoding", metavar="NAME", help="if not UTF-8, UTF-16 or Windows-1252")
    add("--totals", choices=("raise", "drop", "keep"), help="rows that sum others")


def _range(text: str) -> tuple[float, float] | None:
    """From 1-9, 1 to 9, 1,9, 10+ or 10-."""
    match = re.fullmatch(rf"({_END})? *(?:[-\u2013,:]|to) *({_END})?|({_END})\+", text.lower())
    if not match or not any(match.groups()):
        return None
    return float(match[1] or match[3] or -math.inf), float(match[2] or math.inf)


def _marker(argument: str) -> tuple[str, Meaning]:
    text, equals, meaning = argument.rpartition("=")
    meaning = meaning.strip()
    if equals and meaning.lower() in ("missing", "exact"):
        return text, "exact" if meaning.lower() == "exact" else None
    ends = _range(f"{meaning},{meaning}" if re.fullmatch(_END, meaning.lower()) else meaning)
    if equals and ends and ends[0] <= ends[1]:
        return text, ends
    # An end may name a column, and the name may hold a dash.
    named = re.fullmatch(rf"({_END}|)-(.+)|(.+)-({_END})|(.+?)-(.+)", meaning)
    if not equals or ends or not named or {"LOW", "HIGH"} & set(named.groups()):
        raise ArgumentTypeError(
            f"{argument!r} is not TEXT=LOW-HIGH, TEXT=missing or TEXT=exact, as in Suppressed=1-9"
        )
    words = (end.strip(" `") or "-inf" for end in named.groups() if end is not None)
    low, high = (float(end) if re.fullmatch(_END, end) else end for end in words)
    return text, (low, high)


def _window(argument: str) -> tuple[float, float]:
    ends = (float(argument), math.inf) if re.fullmatch(_END, argument) else _range(argument)
    if not ends or ends[0] > ends[1]:
        raise ArgumentTypeError(f"{argument!r} is not LOW-HIGH, as in 10-inf")
    return ends


def _condition(argument: str) -> tuple[str, str]:
    column, equals, value = argument.partition("=")
    if not equals:
        raise ArgumentTypeError(f"{argument!r} is not COLUMN=VALUE, as in Sex=Female")
    return column, value


def _prior(argument: str) -> tuple[str, str, list[float]]:
    name, _, law = argument.rpartition("=")
    pattern = rf"(Normal|StudentT|Beta|Gamma)\(({_END}(?:,{_END})*)\)"
    if not (match := re.fullmatch(pattern, law.replace(" ", ""))):
        raise ArgumentTypeError(
            f"{argument!r} is not a Normal, StudentT, Beta or Gamma prior, as in 'x=Normal(0,2)'"
        )
    name = name.strip() or ("Intercept" if match[1] in ("Beta", "Gamma") else "slopes")
    return name, match[1], [float(number) for number in match[2].split(",")]


def _amount(argument: str) -> float:
    return float(re.sub(r",(?=\d{3}\b)", "", argument))


def _delimiter(argument: str) -> str:
    return "\t" if argument in ("tab", r"\t") else argument
