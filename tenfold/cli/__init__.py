"""The commands `tenfold` and `tenfold-opt`.

main.py       `tenfold`: its parser, and the subcommands `info` and `cache`
dump.py       `tenfold dump`
run.py        `tenfold run`
opt.py        `tenfold-opt`
console.py    reads inputs, writes outputs, and turns errors into short messages
"""
