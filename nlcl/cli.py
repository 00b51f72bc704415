"""The command line. Results go to stdout and progress to stderr."""

import gc
import io
import json
import os
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

import nlcl
from nlcl.core.names import VERSION
from nlcl.core.progress import is_first_process
from nlcl.errors import Interrupted, NlclError, WaitingForLabels
from nlcl.evaluation import tables
from nlcl.evaluation.advice import advice, passes

app = typer.Typer(
    help="Align language models under explicit constraints.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Keys = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Dotted keys reach inside.")]
_results: TextIO = sys.stdout
Check = Annotated[bool, typer.Option("--check", help="Exit with 1 unless everything is certified.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]
TrustCode = Annotated[bool, typer.Option("--trust-code", help="Run the plug-ins that a run's recipe names.")]
Output = Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")]


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"nlcl {VERSION}")
        raise typer.Exit


Version = Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")]


@app.callback()
def _keep_stdout_for_results(context: typer.Context, _: Version = False) -> None:
    global _results
    _results = sys.stdout if is_first_process() else io.StringIO()
    if "--help" not in sys.argv:
        context.with_resource(redirect_stdout(sys.stderr))  # libraries and plug-ins print too


@app.command()
def train(
    recipe: str,
    keys: Keys = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show its data, costs, memory and time.")
    ] = False,
) -> None:
    """Run RECIPE, a YAML file or a shipped name. Run again, it resumes."""
    if dry_run:
        _print_tables(tables.dry_run_tables(nlcl.dry_run(recipe, **_parsed(keys))))
        return
    try:
        summary = nlcl.train(recipe, **_parsed(keys))
    except Interrupted as stop:
        print(f"nlcl: {stop}", file=sys.stderr)
        raise typer.Exit(128 + stop.signal_number) from None
    if summary["after"]:
        examples = tables.example_table(summary["examples"])
        _print_tables([*tables.evaluation_tables(tables.phases_of(summary), summary["changes"]), examples])
    _print_warnings([*summary["warnings"], *summary.get("advice", ())])
    print(f"Report: {Path(summary['output'], 'report.html')}", file=_results)


@app.command()
def recipes() -> None:
    """List the shipped recipes."""
    _print_table([["recipe", "what"], *map(list, nlcl.recipes().items())])


@app.command()
def copy(name: str, output: Output) -> None:
    """Copy a shipped recipe and its data, to edit. The name `accelerate` gives the launch configs."""
    print(nlcl.copy(name, output), file=_results)


@app.command()
def fit(demos: str, output: Output, keys: Keys = None) -> None:
    """Fit a reward head and cost heads on the demonstrations in DEMOS."""
    _print_table(tables.head_table(nlcl.fit(demos, output, **_parsed(keys)).manifest.quality))


@app.command()
def score(heads: Path, file: str, keys: Keys = None) -> None:
    """Print the reward and costs of each row of FILE, as JSON lines."""
    from nlcl.commands.score import stream_scores

    _print_lines(stream_scores(heads, file, **_parsed(keys)))


@app.command()
def verify(verifier: str, file: str, keys: Keys = None) -> None:
    """Check each row of FILE with math, code, steps, logic or FILE.py:FUNCTION."""
    from nlcl.commands.verify import stream_verdicts

    _print_lines(stream_verdicts(verifier, file, **_parsed(keys)))


@app.command("eval")
def evaluate(
    run_or_recipe: str,
    keys: Keys = None,
    check: Check = False,
    as_json: AsJson = False,
    transcripts: Annotated[Path | None, typer.Option(metavar="FILE", help="Keep every sample.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a report as HTML.")] = None,
    trust_code: TrustCode = False,
) -> None:
    """Certify a run, or any model=NAME against a recipe's constraints."""
    options: dict[str, Any] = {"transcripts": transcripts, "report": report, "trust_code": trust_code}
    _conclude(nlcl.eval(run_or_recipe, **options | _parsed(keys)), check, as_json)


@app.command()
def audit(
    run: Path, keys: Keys = None, check: Check = False, as_json: AsJson = False, trust_code: TrustCode = False
) -> None:
    """Write fresh replies to RUN/audit.csv for you to label. Run again, it certifies by your labels."""
    _conclude(nlcl.audit(run, **{"trust_code": trust_code} | _parsed(keys)), check, as_json)


@app.command()
def compare(first: Path, second: Path, confidence: float = 0.95) -> None:
    """Compare two runs, or files of transcripts, on the same prompts or episodes."""
    _print_table(tables.comparison_table(nlcl.compare(first, second, confidence)))


@app.command()
def export(run: Path, output: Output, keys: Keys = None) -> None:
    """Write merged weights, tokenizer, generation config and a model card with the certificate."""
    if unknown := _parsed(keys).keys() - {"model"}:
        raise NlclError(f"{min(unknown)}: export takes only model=, for a base model that has moved")
    print(nlcl.export(run, output, **_parsed(keys)), file=_results)


@app.command()
def generate(run_or_recipe: str, prompt: str, keys: Keys = None, trust_code: TrustCode = False) -> None:
    """Sample a reply to PROMPT from a trained policy, or a recipe's model, under its guards."""
    print(
        _printable(nlcl.generate(run_or_recipe, prompt, **{"trust_code": trust_code} | _parsed(keys))),
        file=_results,
    )


@app.command("check")
def check_machine(keys: Keys = None) -> None:
    """Try this machine, alone or under accelerate launch, on a tiny random model. Downloads nothing."""
    if unknown := _parsed(keys).keys() - {"dtype"}:
        raise NlclError(f"{min(unknown)}: check takes only dtype=")
    result = nlcl.check(**_parsed(keys))
    rows = [[name, "", value] for name, value in result["machine"].items()]
    rows += [[name, outcome["status"], outcome["detail"]] for name, outcome in result["checks"].items()]
    _print_table([["check", "status", "detail"], *rows])
    if any(outcome["status"] == "failed" for outcome in result["checks"].values()):
        raise typer.Exit(1)


def main() -> None:
    # torch reads this when it first allocates. Large CPU tensors then cost a fraction of the page faults.
    os.environ.setdefault(
        "THP_MEM_ALLOC_ENABLE", str(int(Path("/sys/kernel/mm/transparent_hugepage").exists()))
    )
    gc.set_threshold(100_000)  # or importing torch and transformers spends a quarter of its time collecting
    try:
        app(prog_name="nlcl")
    except (NlclError, OSError) as error:
        print(f"nlcl: {_printable(str(error))}", file=sys.stderr)
        sys.exit(3 if isinstance(error, WaitingForLabels) else 2)


def _parsed(keys: list[str] | None) -> dict[str, Any]:
    from nlcl.config.overrides import parse_overrides

    return parse_overrides(keys or [])


def _printable(text: str) -> str:
    """Control characters are spelled out, so that a model's text cannot drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def _print_lines(records: Iterable[Mapping[str, Any]]) -> None:
    for record in records:
        print(json.dumps(record), file=_results)


def _conclude(evaluation: Mapping[str, Any], check: bool, as_json: bool) -> None:
    if as_json:
        _print_lines([evaluation])
    else:
        _print_tables([*tables.evaluation_tables({"measured": evaluation}), tables.tested_table(evaluation)])
    _print_warnings(advice(evaluation), sys.stderr if as_json else None)
    if check and not passes(evaluation):
        raise typer.Exit(1)


def _print_warnings(warnings: Iterable[str], file: TextIO | None = None) -> None:
    for warning in warnings:
        print(f"Warning: {_printable(warning)}", file=file or _results)


def _print_tables(all_tables: Iterable[tables.Table]) -> None:
    for table in filter(None, all_tables):
        _print_table(table)


def _print_table(rows: tables.Table) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(title, overflow="fold") for title in rows[0]), box=box.SIMPLE_HEAD)
    for row in rows[1:]:
        table.add_row(*map(_printable, row))
    Console(file=_results, markup=False, emoji=False, width=None if _results.isatty() else 160).print(table)
