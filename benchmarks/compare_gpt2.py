"""Time examples/gpt2.py under NumPy and tenfold, and print a Markdown table.

    compare_gpt2.py [--model NAME_OR_FOLDER] [--tokens N] [--rounds N]

Each system gets a process of its own, and both must choose the same tokens. A figure is the best
round's median of 5 runs, after a first run that compiles. It needs the `gpt2` extra.
"""

import argparse
import json
import runpy
import statistics
import sys
from pathlib import Path
from types import SimpleNamespace

from compare import collect, markdown_table

gpt2 = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples" / "gpt2.py")))

SYSTEMS = ["numpy", "tenfold"]
PROMPT = (
    "The first computers were people, who sat in long rows and passed sheets of figures from desk"
    " to desk. Each did one small step of a large calculation, again and again, and the results"
    " were printed as tables for sailors, gunners and astronomers. When machines took over the"
    " work, the hardest part turned out to be"
)


def measure(system: str, source: str, count: int) -> None:
    model, tokenizer = gpt2.load(source)
    prompt = tokenizer.encode(PROMPT).ids
    step = gpt2.forward if system == "numpy" else gpt2.tenfold.compile(gpt2.forward)
    first, *runs = (gpt2.generate(step, model, prompt, count) for _ in range(6))
    for name, tokens in ("prompt", prompt), ("generation", runs[-1].tokens[1:]):
        row = {
            "name": name,
            "tokens": tokens,
            "first": getattr(first, f"{name}_seconds"),
            "run": statistics.median(getattr(run, f"{name}_seconds") for run in runs),
        }
        print(json.dumps(row), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default=gpt2.DEFAULT_MODEL)
    parser.add_argument("--tokens", type=int, default=33, help="the prompt's pass gives the first")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return measure(options.worker, options.model, options.tokens)

    rows = collect(SYSTEMS, options.rounds)
    if missing := [system for system in SYSTEMS if not rows[system]]:
        sys.exit(f"no result from {missing[0]}; --worker {missing[0]} shows why")
    lines = []
    for name, theirs in rows["numpy"].items():
        ours = rows["tenfold"][name]
        if ours["tokens"] != theirs["tokens"]:
            sys.exit("tenfold chose other tokens than NumPy")
        times = (f"{row['run'] * 1e3:.1f}" for row in (theirs, ours))
        ratio, first = f"{theirs['run'] / ours['run']:.2f}", f"{ours['first']:.1f}"
        lines.append([f"{name}, {len(ours['tokens'])} tokens", *times, ratio, first])
    header = [options.model, "NumPy, ms", "tenfold, ms", "NumPy / tenfold", "First run, s"]
    print(markdown_table(header, lines))


if __name__ == "__main__":
    main()
