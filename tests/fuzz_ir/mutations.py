"""Small edits of IR text, from those that a person might make to those that damage a file."""

import re

NUMBER = r"(?<![\w%#.^])-?\d+(?![\w.])|(?<=[<x])\d+(?=x)"
EXTENT = r"(?<=[<x])(?:\d+|\?)(?=x)"
VALUE = r"%[\w#]+"
USE = r"%[\w#]+\b(?!(?:, %\w+)* =)(?!: )"
ELEMENT = r"(?:(?<=[\dx?]x)|\b)(?:u?i\d+|b?f\d+|index)\b"
TYPE = r"(?:tensor|memref|vector)<(?:[^<>]|<[^<>]*>)*>|\b(?:u?i\d+|b?f\d+|index)\b"
OP = r"\b[a-z]+\.[a-z_.]+\b"
WORD = r"\b[a-zA-Z_]\w*\b"
TOKEN = r'"[^"\n]*"|[%@^]?[\w.]+|->|\S'

NUMBERS = [0, 1, -1, 2, 3, 5, 17, 64, 4097, 2**31, 2**32 + 1, 2**52, 2**62, 2**63, -(2**63), 10**30]
ELEMENTS = [
    *("i1", "i8", "i16", "i32", "i64", "ui8", "ui32", "ui64", "f16", "bf16", "f32", "f64"),
    *("index", "i7", "si32", "f80"),
]
TYPES = [
    *("tensor<*xf32>", "memref<*xf32>", "tensor<4xcomplex<f32>>", "vector<4xf64>", "none"),
    *("tensor<0x4xf64>", "memref<0xf64>", "memref<?xf64>", "tensor<?xf64>", "tensor<f64>"),
    *('tensor<4xf64, "encoded">', "memref<4xf64, 1>", "memref<4xf64, affine_map<(d0) -> (d0)>>"),
    *("memref<2xmemref<2xf64>>", "memref<4xf64, strided<[0]>>", "(f64) -> f64"),
]
TOKENS = [*'()[]{}<>,:=*+-?#!^%@"\\\0é²', "->", "//", "loc(", "dense<1>", "1e999", "0x7FC0", "d9"]


def _splice(random, text, pattern, replacements):
    """Replace one match. `replacements` takes it, and gives the choices."""
    if not (matches := list(re.finditer(pattern, text))):
        return text
    match = random.choice(matches)
    return text[: match.start()] + str(random.choice(replacements(match))) + text[match.end() :]


def _everywhere(random, text, pattern, replacements):
    """All equal matches change alike, which is likelier to verify."""
    if not (found := re.findall(pattern, text)):
        return text
    old, new = random.choice(found), str(random.choice(replacements))
    return re.sub(pattern, lambda match: new if match[0] == old else match[0], text)


def nudge_number(random, text):
    return _splice(random, text, NUMBER, lambda m: [int(m[0]) + d for d in (-9, -1, 1, 2, 1000)])


def replace_number(random, text):
    return _splice(random, text, NUMBER, lambda match: [*NUMBERS, "?"])


def change_size(random, text):
    """A number that no type repeats, so that only a check at run time can object."""
    line = r'(?m)tenfold\.(?:size|constant -?\d+ |reindex|load|store|library "[^"]*" "[^"]*").*'
    return _splice(random, text, line, lambda match: [_changed_before_types(random, match[0])])


def _changed_before_types(random, line):
    operands, colon, types = line.partition(" : ")
    return random.choice([nudge_number, replace_number])(random, operands) + colon + types


def resize(random, text):
    return _everywhere(random, text, EXTENT, [0, 1, 1, 2, 3, 7, 40, 300, "?", 2**31, 2**62])


def renumber(random, text):
    return _everywhere(random, text, NUMBER, NUMBERS)


def change_dtype(random, text):
    return _everywhere(random, text, ELEMENT, ELEMENTS)


def change_type(random, text):
    choices = re.findall(TYPE, text) or TYPES
    return _everywhere(random, text, TYPE, random.choice([choices, TYPES]))


def replace_type(random, text):
    return _splice(random, text, TYPE, lambda match: re.findall(TYPE, text) + TYPES)


def use_similar_value(random, text):
    """One whose definition ends in the same word, which is most often its type."""
    ends = {
        name: "size" if op == "tenfold.size" else rest.split(" ")[-1]
        for name, op, rest in re.findall(r'(%\w+) = "?([\w.]+)(.*?)(?: loc.*)?$', text, re.M)
    }

    def similar(match):
        earlier = re.findall(VALUE, text[: match.start()])
        return [name for name in earlier if ends.get(name) == ends.get(match[0])] or [match[0]]

    return _splice(random, text, USE, similar)


def use_any_value(random, text):
    return _splice(random, text, VALUE, lambda match: re.findall(VALUE, text))


def replace_op(random, text):
    return _splice(random, text, OP, lambda match: re.findall(OP, text))


def replace_word(random, text):
    return _splice(random, text, WORD, lambda match: re.findall(WORD, text))


def edit_token(random, text):
    other = random.choice(TOKENS)
    return _splice(random, text, TOKEN, lambda m: ["", f"{m[0]} {m[0]}", other, other + m[0]])


def edit_list(random, text):
    """Drop or repeat an item, in a list of operands, types, extents or terms."""
    item = r"(?:, | [+*] )(?:[\w%#-]+(?:<(?:[^<>]|<[^<>]*>)*>)?)|(?<=[<x])(?:\d+|\?)x"
    return _splice(random, text, item, lambda match: ["", match[0] * 2])


def delete_line(random, text):
    return _splice(random, text, r"(?m)^.*\n", lambda match: [""])


def delete_effect(random, text):
    """Such as the check that made a later op safe."""
    return _splice(random, text, r"(?m)^ *tenfold\.\w+ .*[^{]\n", lambda match: [""])


def move_line(random, text):
    lines = text.splitlines(keepends=True) or [""]
    place = random.randrange(len(lines))
    line = lines.pop(place) if random.random() < 0.7 else lines[place]
    lines.insert(place + random.choice([-20, -5, -1, 1, 2, 5, 20]), line)
    return "".join(lines)


def cut_short(random, text):
    return text[: random.randint(0, len(text))]


# Those that often leave valid IR come several times, since only that reaches the passes.
MUTATIONS = [
    *[change_size, use_similar_value] * 5,
    *[resize, nudge_number, replace_number, change_dtype, move_line] * 2,
    *(renumber, change_type, replace_type, use_any_value, replace_op, replace_word),
    *(edit_token, edit_list, delete_line, delete_effect, cut_short),
]


def mutated(random, text):
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        text = random.choice(MUTATIONS)(random, text)
    return text
