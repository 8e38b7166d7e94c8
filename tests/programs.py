"""Seeded programs and data for the differential test of lifting."""

import math

VALUES = {
    "int": [0, 1, -1, 2, 3, 7, -7, 100, 12345, -98765],
    "wide": [0, 4, -1, 2**31, 2**53, 2**53 + 1, 2**62, -(2**62), 2**63 - 1, -(2**63)],
    "float": [0.0, -0.0, 0.1, 0.5, 1.005, 2.5, -2.5, 2.675, 19.99, 1e-320, 2.0**53, 1e300, math.inf, -math.inf,
        math.nan],
    "str": ["", " ", "a", "ab", "A b  c ", "a,b,,c", "12", "-3", "007", "4.5", "1e3", "x-1 y-22", "été À",
        "a\nb\n", "-", "."],
    "odd": ["ß", "a\xa0b\x1fc", " 1_0 ", "İ", "ΟΔΟΣ", "ǅ", "😀 é", "\u2003x\x85", "٣", "\0", "ſK", "0x1", "+1",
        "nan", "ÿ"],
    "bool": [True, False],
    "none": [None],
    "other": [2**70, "\ud800", b"a", [1, 2], (1, "a"), {"k": 1}],
}  # fmt: skip
FIELDS = {
    "n": ["int", "int", "wide"],
    "m": ["int", "wide", "bool"],
    "x": ["float"],
    "s": ["str", "str", "odd"],
    "t": ["str", "odd"],
}
PRELUDE = """
import math, re
from operator import itemgetter
STOP, RATES, LIMIT = {"a", "12", 1, None}, {"a": 2, "ab": 0.5, "": None, 1: "one"}, 5
def clipped(value, top=LIMIT):
    if value > top:
        return top
    return value
"""
NUMBERS = [
    *(f"({{N}} {sign} {{N}})" for sign in ["+", "-", "*", "/", "//", "%"] * 2),
    "-{N}", "abs({N})", "min({N}, {N})", "max({N}, {N}, {N})", "int({N})", "float({N})", "round({N})",
        "round({N}, 2)",
    "({N}) ** 2", "math.floor({N})", "math.sqrt({N})", "len({S})", "len({L})", "int({S})", "float({S})",
        "{S}.count('a')",
    "RATES.get({S}, {N})", "RATES[{S}]", "clipped({N})", "clipped(top={N}, value={N})", "({N} if {B} else {N})",
    "({N} or {N})", "({N} and 1 / {N})", "{B}", "r.get('m', 3)", "r.get('z', {N})", "itemgetter('n')(r)",
]  # fmt: skip
PATTERNS = [r"\w+", r"[a-z]+", r"(?i)[a-zé]+", r"\b\w+\b", r"[^\w\s]", r"\s+", r"\d"]
MATCHES = [
    r"(\w)-(\d+)",
    r"^(a*?)(b|,)",
    r"(?P<w>\S+) (.*)$",
    r"\b(\w+)\b",
    r"(?i)(k|é+)(?:,|\s){0,2}",
    r"(a)?(b)",
    r"(?s)(.)\Z",
]
STRINGS = [
    *(f"{{S}}.{call}" for call in ["lower()", "upper()", "strip()", "lstrip()", "rstrip('é a')", "title()",
        "replace('a', 'é')"]),
    *(f"{{S}}[{cut}]" for cut in ["0", "-1", "2", ":2", "1:", "-3:-1", "2:1", "::-1", "-9:9"]),
    *(f"re.sub({pattern!r}, '', {{S}})" for pattern in PATTERNS[3:]),
    "({S} + {S})", "str({N})", "{L}[0]", "{L}[-1]", "{L}[1]", "'-'.join({L})", "({S} or {S})",
        "({S} if {B} else {S})",
    "f'{{r[\"n\"]}}/{{r[\"s\"]!r}}/{{r[\"x\"]:.1f}}{{r[\"m\"]}}'", "{M}.group(1)", "{M}[0]",
        "{S}.partition(',')[2]", "({N} or {S})",
]  # fmt: skip
LISTS = [
    "{S}.split()", "{S}.split()", "{S}.split(',')", "{S}.split(' ', 1)", "{S}.rsplit(' ', 1)", "{L}[1:]",
        "{L}[:-1]", "[{S}, {S}]",
    "[w.upper() for w in {L} if w not in STOP]", "[w + v for w in {L} if {B} for v in w.split('-')]",
    *(f"re.findall({pattern!r}, {{S}})" for pattern in PATTERNS[:5]),
]  # fmt: skip
TESTS = [
    *(f"({{{kind}}} {sign} {{{kind}}})" for sign in ["==", "!=", "<", "<=", ">", ">="] for kind in "NS"),
    "({N} < {N} <= {N})", "({A} == {A})", "({A} is None)", "({A} is not None)", "({A} in STOP)",
        "({S} not in ['a', 'ab'])",
    "('a' in {S})", "({S} in {L})", "('s' in r)", "{S}.startswith('a')", "{S}.endswith(('c', ''))", "{S}.isdigit()",
    "(not {A})", "({B} and {A})", "({A} or {B})", "bool({M})",
]  # fmt: skip
GRAMMAR = {
    "N": (NUMBERS, ["r['n']", "r['m']", "r['x']", "r['n']", "r['x']", "a", "2", "-2", "4", "100", "0.1", "LIMIT",
        "2**62", "2.0**53"]),
    "S": (STRINGS, ["r['s']", "r['t']", "r['s']", "b", "'a'", "'é '"]),
    "L": (LISTS, ["r['s'].split()", "b.split(',')"]),
    "B": (TESTS, ["(r['n'] > 1)", "r['m']", "(r['s'] < 'a')"]),
    "M": ([f"re.{call}({pattern!r}, {{S}})".replace("{0,2}", "{{0,2}}") for call in ("match", "search",
        "fullmatch") for pattern in MATCHES], None),
    "A": (["{N}", "{S}", "{N}", "{S}", "{B}", "({A}, {A})", "{{'k': {A}, 'v': {A}}}", "{{**r, 's': {A}}}", "None"],
        ["r['n']", "r['s']"]),
}  # fmt: skip


class Filler(dict):
    def __init__(self, rng, depth):
        self.rng, self.depth = rng, depth

    def __missing__(self, kind):
        branches, leaves = GRAMMAR[kind]
        if leaves and (self.depth <= 0 or self.rng.random() < 0.25):
            return self.rng.choice(leaves)
        return self.rng.choice(branches).format_map(
            Filler(self.rng, self.depth - (kind != "A" or self.rng.random() < 0.5))
        )


def block(rng, ending, depth, in_loop=False):
    lines = []
    for _ in range(rng.randint(0 if depth == 2 else 1, 2)):
        roll, fill = rng.randrange(9 if depth else 5), Filler(rng, rng.randint(1, 2))
        if roll < 3:
            lines.append(
                rng.choice(
                    [
                        "a = {N}",
                        "b = {S}",
                        "a += {N}",
                        "c = {A}",
                        "a, b = {N}, {S}",
                        "b, c = {L}",
                        "b, *c = {L}",
                    ]
                ).format_map(fill)
            )
        elif roll < 5:
            lines.append(
                rng.choice(
                    [ending] * 4
                    + ["continue"] * 2 * in_loop
                    + ["return", "raise KeyError(a)"][: 2 * (depth < 2)]
                ).format_map(fill)
            )
        else:
            heads = [
                ["if {B}:"],
                ["if {B}:", "else:"],
                ["if {B}:", "elif {B}:", "else:"],
                ["try:", "except Exception:"],
            ]
            for head in rng.choice(
                heads
                + [["for b in {L}:"], ["for b in {L}:"], ["for a in (a, {N}):"]] * ending.startswith("yield")
            ):
                inner = block(rng, ending, depth - 1, in_loop or head.startswith("for"))
                lines += [head.format_map(fill), *(f"    {line}" for line in inner)]
    return lines


def program(rng, name):
    """The dataset's method, and the source of a function for it."""
    method = rng.choice(["map", "map", "flat_map", "filter"])
    ending = {"map": "return {A}", "flat_map": "yield {A}", "filter": "return {B}"}[method]
    last = rng.choice([ending, ending, ending.replace("{A}", "c")])
    body = [
        "a, b, c = r['n'], r['s'], None",
        *block(rng, ending, 2),
        last.format_map(Filler(rng, rng.randint(1, 3))),
    ]
    return method, "\n    ".join([f"def {name}(r):", *body])


def records(rng):
    pools = {name: VALUES[rng.choice(kinds)] for name, kinds in FIELDS.items()}
    if rng.random() < 0.3:
        pools[name] = pools[name := rng.choice(list(pools))] * 3 + VALUES[rng.choice(list(VALUES))]
    return [{name: rng.choice(pool) for name, pool in pools.items()} for _ in range(rng.choice([1, 12, 40]))]
