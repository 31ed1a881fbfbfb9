"""The commands `tenfold` and `tenfold-opt`.

main.py       `tenfold`: its parser, and the subcommands `info` and `cache`
dump.py       `tenfold dump`
run.py        `tenfold run`
opt.py        `tenfold-opt`
files.py      reads inputs and writes outputs
reporting.py  turns errors into short messages
"""
