"""Formula text to terms. patsy parses; this module adds quoted names, ``^`` and random parts."""

import ast
import keyword
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from math import comb
from typing import Any

from patsy import ModelDesc, PatsyError
from patsy.parse_formula import parse_formula

from ascakit._checks import InputError

_STRING = r"\"(?:[^\"\\]|\\.)*\"|'(?:[^'\\]|\\.)*'"
_QUOTED = re.compile(rf"`([^`]*)`|(?<![\w.])Q\(\s*({_STRING})\s*\)")
_PLACEHOLDER = re.compile(r"_quoted_([0-9a-f]*)_")
_CARET = re.compile(rf"({_STRING})|\^")
_NO_BAR = r"(?:[^()|]|\((?:[^()]|\([^()]*\))*\))*"
# A bracket that opens no function call, with one bar or two outside any inner bracket.
_RANDOM_PART = re.compile(rf"(?<![\w.])\(({_NO_BAR})(\|\|?)({_NO_BAR})\)")
_ERROR = re.compile(rf"(?<![\w.])Error ?\(({_NO_BAR})\)")
_MOST_TERMS = 1024

Codes = tuple[str, ...]


@dataclass(frozen=True)
class RandomPart:
    """A bracket such as ``(1|unit)``, ``(x|unit)``, ``(x||unit)`` or ``(0 + x|unit)``."""

    left: str
    right: str
    intercept: bool
    slopes: Codes
    correlated: bool
    """Whether its effects may be correlated, as they are with a single bar."""
    units: tuple[frozenset[str], ...]
    """The terms on the right of the bar."""

    def __str__(self) -> str:
        return requoted(f"({self.left}{'|' if self.correlated else '||'}{self.right})")


@dataclass(frozen=True)
class Formula:
    """A parsed formula. A term is a tuple of *codes*: a name or an expression each."""

    text: str
    """The formula with placeholders for its quoted names."""
    terms: tuple[Codes, ...]
    random_parts: tuple[RandomPart, ...]
    """With ``Error(unit)`` as ``(1|unit)``."""
    strata: frozenset[frozenset[str]]
    """The terms written in ``Error(...)``."""
    slashed: tuple[tuple[frozenset[str], frozenset[str]], ...]
    """Each term that a ``/`` made, with the codes on the right of the slash."""

    @property
    def codes(self) -> Codes:
        """Every code, in the written order."""
        return tuple(dict.fromkeys(code for term in self.terms for code in term))

    @property
    def barred(self) -> frozenset[frozenset[str]]:
        """The terms that have a random intercept."""
        return frozenset(u for part in self.random_parts if part.intercept for u in part.units)

    @property
    def slopes(self) -> list[tuple[frozenset[str], str]]:
        """Each random slope, as the codes of its units and the code of its variable."""
        return [(u, code) for part in self.random_parts for u in part.units for code in part.slopes]


def _is_plain(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


def _placeholder(match: re.Match[str]) -> str:
    name = match[1] if match[1] is not None else str(ast.literal_eval(match[2]))
    return name if _is_plain(name) else f"_quoted_{name.encode().hex()}_"


def spelling(code: str) -> str:
    """Return a code as the user spelled it, without quotes."""
    return _PLACEHOLDER.sub(lambda match: bytes.fromhex(match[1]).decode(), code)


def quoted(name: str) -> str:
    """Return a column's name as a formula must spell it."""
    return name if _is_plain(name) else f"`{name}`"


def requoted(code: str) -> str:
    """Return a code as a formula must spell it."""
    return _PLACEHOLDER.sub(lambda match: f"`{spelling(match[0])}`", code)


def term_text(codes: frozenset[str]) -> str:
    """Return a term as a formula must spell it."""
    return requoted(":".join(sorted(codes)))


def _with_placeholders(formula: str) -> str:
    return " ".join(_QUOTED.sub(_placeholder, formula).split()).removeprefix("~")


def _too_many_terms() -> ValueError:
    return InputError(
        f"The formula has more than {_MOST_TERMS:,} terms, which is the limit. Leave out the "
        "high-order interactions, as in '(A + B + C)**2'."
    )


def _unparse(node: Any) -> str:
    if not node.args:
        return str(node.token.extra)
    operands = [_unparse(argument) for argument in node.args]
    return f"({node.type} {operands[0]})" if len(operands) == 1 else f"({node.type.join(operands)})"


def _most_terms(node: Any) -> int:
    """Bound the number of terms without listing them, which can take hours."""
    if len(node.args) < 2:
        return sum(map(_most_terms, node.args)) or 1
    left, right = map(_most_terms, node.args)
    if node.type == "**" and (power := _unparse(node.args[1])).isdecimal():
        if not node.args[0].args:
            base = requoted(_unparse(node.args[0]))
            raise InputError(
                f"A power in a formula crosses terms, so {base}^{power} is just {base}. For the "
                f"power of a number, write I({base}^{power}). Put a name that holds ^ in backticks."
            )
        return sum(comb(left, order) for order in range(1, min(int(power), left) + 1))
    counts = {"*": left + right + left * right, ":": left * right, "-": left}
    count: int = counts.get(node.type, left + right)
    return count


def _tree(text: str) -> Any:
    tree = parse_formula(_CARET.sub(lambda match: match[1] or "**", text))
    # The bound is loose: it counts a term as often as it is written.
    if _most_terms(tree) > 16 * _MOST_TERMS:
        raise _too_many_terms()
    return tree


def _terms(tree: Any) -> list[Codes]:
    """List the terms, with ``()`` for the intercept."""
    description = ModelDesc.from_formula(tree)
    return [tuple(factor.code for factor in term.factors) for term in description.rhs_termlist]


def _slashes(node: Any) -> Iterator[tuple[frozenset[str], frozenset[str]]]:
    if node.type == "/":
        outer, inner = (_terms(_tree(_unparse(side)))[1:] for side in node.args)
        parents = frozenset(code for term in outer for code in term)
        yield from ((parents | frozenset(term), frozenset(term)) for term in inner)
    for argument in node.args:
        yield from _slashes(argument)


def _units(text: str) -> tuple[frozenset[str], ...]:
    return tuple(frozenset(term) for term in _terms(_tree(text)) if term)


def _random_part(match: re.Match[str]) -> RandomPart:
    left, bar, right = (group.strip() for group in match.groups())
    effects = _terms(_tree(left)) if left else []
    if not effects:
        raise InputError(f"{requoted(match[0])} has no effect. Write (1|{requoted(right)}).")
    if any(len(term) > 1 for term in effects):
        raise InputError(
            f"Cannot read {requoted(match[0])}: a random slope is of one variable. Put the "
            "product in a column of the design."
        )
    slopes = tuple(code for term in effects for code in term)
    return RandomPart(left, right, () in effects, slopes, bar == "|", _units(right))


def _as_terms(part: RandomPart) -> str:
    """Spell a random part as ordinary terms: the units, and their product with each slope."""
    if part.correlated and part.intercept + len(part.slopes) > 1:
        unit = requoted(part.right)
        raise InputError(
            f"Only rm_asca and limm_pca fit the correlations of {part}. Write "
            f"({requoted(part.left)}||{unit}) for random slopes of numbers, or (1|{unit}/A) for "
            "random effects of a factor A."
        )
    slopes = [f"({part.right}):{code}" for code in part.slopes]
    return f"({' + '.join([part.right] * part.intercept + slopes)})"


@contextmanager
def _reading(formula: str) -> Iterator[str]:
    """Check what patsy would misread, and explain what it refuses. Yield `Formula.text`."""
    text = _with_placeholders(formula)
    if "~" in text:
        raise InputError(
            f"The formula {formula!r} has a left-hand side. The responses are a separate "
            f"argument: write {requoted(text.split('~')[-1]).strip()!r}."
        )
    if "`" in text:
        raise InputError(f"A backtick in the formula {formula!r} is not closed.")
    try:
        yield text
    except PatsyError as error:
        raise InputError(
            f"Cannot read the formula {formula!r}: {spelling(error.message)}. Put names that "
            "hold spaces or signs in backticks, as in `dose-mg`."
        ) from None


@lru_cache(maxsize=256)
def _parse(formula: str) -> Formula:
    with _reading(formula) as text:
        strata = frozenset(unit for match in _ERROR.finditer(text) for unit in _units(match[1]))
        barred = _ERROR.sub(r"(1|\1)", text)
        parts = tuple(map(_random_part, _RANDOM_PART.finditer(barred)))
        spelled = map(_as_terms, parts)
        tree = _tree(_RANDOM_PART.sub(lambda _: next(spelled), barred))
        terms, slashed = _terms(tree), tuple(_slashes(tree))
    if () not in terms:
        raise InputError(
            f"The formula {formula!r} removes the intercept, but effects are deviations from "
            "it. Leave out the '0' or '- 1'."
        )
    terms.remove(())
    if not terms:
        raise InputError(f"The formula {formula!r} has no terms. Write one such as 'A * B'.")
    if len(terms) > _MOST_TERMS:
        raise _too_many_terms()
    return Formula(text, tuple(terms), parts, strata, slashed)


def _check_text(formula: Any) -> None:
    if not isinstance(formula, str):
        raise TypeError(
            f"The formula must be text such as 'A * B', not a {type(formula).__name__}. "
            "The order of the arguments is responses, formula, design."
        )


def parse(formula: str) -> Formula:
    """Parse a formula without evaluating any of it."""
    _check_text(formula)
    return _parse(formula)


def has_random_part(text: str) -> bool:
    """Tell whether a text, which may be a column's name, holds ``(1|...)`` or ``Error(...)``."""
    hidden = _with_placeholders(text)
    return bool(_ERROR.search(hidden)) or any(
        match[1].strip() == "1" for match in _RANDOM_PART.finditer(hidden)
    )


def respelled(formula: str, spell: Callable[[RandomPart], str]) -> str:
    """Return a formula with each bracket that holds a bar written anew."""
    _check_text(formula)
    with _reading(formula) as text:
        return requoted(_RANDOM_PART.sub(lambda match: spell(_random_part(match)), text))
