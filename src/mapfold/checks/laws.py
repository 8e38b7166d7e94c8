"""Tries a merge on cuts of some values, and shrinks the first cut that refutes it."""

import dataclasses
import itertools
import random
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from mapfold import context
from mapfold.checks import compare
from mapfold.checks.subjects import Combiner, KeyChanged, Subject, copied
from mapfold.pickling import dumps
from mapfold.settings import MB

_FEWEST_VALUES, _MOST_REPEATS = 6, 256
_SIGNS = (lambda x: 1, lambda x: -1, lambda x: hash(x) % 3 - 1, lambda x: 1 - hash(x) % 7 // 3)


class Trial(NamedTuple):
    """Each of `parts` is combined, and the partials then meet as `plan` says:

    once: all at the end. left, right: joined two at a time from that side. raw: the first part is
    not combined at all. `earlier` may hold a real partial of the job, which comes before the parts.
    """

    parts: tuple[Sequence[Any], ...]
    plan: str = "once"
    earlier: Sequence[Any] = ()

    @property
    def values(self) -> list[Any]:
        return [value for part in self.parts for value in part]


@dataclasses.dataclass
class Counterexample:
    """`cause` is set when the fault is not a difference between `expected` and `found`."""

    subject: Subject
    key: Any
    trial: Trial
    expected: Any = None
    found: Any = None
    cause: str = ""


def _merged(subject: Subject, key: Any, trial: Trial) -> Any:
    raw = trial.plan == "raw"
    parts = [[copied(value) for value in part] for part in trial.parts]
    partials = [*copied(trial.earlier), *parts[:raw], *(subject.partial(key, part) for part in parts[raw:])]
    if trial.plan in ("left", "right"):
        partials = partials if len(partials) > 1 or not isinstance(subject, Combiner) else [*partials, []]
        while len(partials) > 1:
            at = 0 if trial.plan == "left" else len(partials) - 2
            partials[at : at + 2] = [subject.join(key, *map(copied, partials[at : at + 2]))]
    return subject.finish(key, list(map(copied, partials)))


def _plain(subject: Subject, key: Any, values: Sequence[Any], earlier: Sequence[Any]) -> Any:
    return subject.plain(key, [copied(value) for value in values], copied(earlier))


def attempt(subject: Subject, key: Any, trial: Trial) -> Counterexample | None:
    """Code that raises on a sample is inconclusive, as the sample may be one that the job never forms."""
    try:
        try:
            found = _merged(subject, key, trial)
        except KeyChanged as change:
            return Counterexample(subject, key, trial, cause=str(change))
        expected = _plain(subject, key, trial.values, trial.earlier)
        if compare.differ(expected, found) and not _excused(subject, key, trial, expected, found):
            return Counterexample(subject, key, trial, expected, found)
    except Exception:
        pass
    return None


def _excused(subject: Subject, key: Any, trial: Trial, expected: Any, found: Any) -> bool:
    """Whether rounding, or the arbitrary order of a set, can explain a difference."""
    values, earlier = trial.values, trial.earlier

    def moved(sign: Callable[[float], int], size: float) -> Any:
        return _plain(subject, key, *compare.nudge((values, earlier), lambda number: sign(number) * size))

    nudged = [moved(sign, 1) for sign in _SIGNS]
    # Rounding inside the merge may be too coarse for those to show. Large opposite moves cancel, but for it.
    nudged += [
        compare.midway(moved(sign, size), moved(sign, -size)) for sign in _SIGNS[1:] for size in (1e4, 1e5)
    ]
    if not compare.differ(expected, found, nudged, sum(compare.magnitudes((values, earlier)))):
        return True
    return compare.is_rearranged(expected, found) and (
        subject.one_pass or compare.is_rearranged(expected, _plain(subject, key, values * 2, earlier))
    )


def _repeats(example: Counterexample) -> bool:
    """Whether it comes out the same each time. A function that draws random numbers cannot be judged."""
    again = (attempt(example.subject, example.key, example.trial) for _ in range(16))
    return all(
        other and not compare.differ((example.expected, example.found), (other.expected, other.found))
        for other in again
    )


def _drops_all(subject: Subject, key: Any, values: Sequence[Any]) -> bool:
    with suppress(Exception):
        return isinstance(subject, Combiner) and not subject.partial(key, list(map(copied, values)))
    return False


def _trials(
    subject: Subject, key: Any, values: Sequence[Any], earlier: Sequence[Any], rng: random.Random
) -> Iterator[Trial]:
    values = list(itertools.islice(itertools.cycle(values), max(len(values), _FEWEST_VALUES)))
    if earlier:
        yield Trial((values,), "once", earlier)
        yield Trial((values[:1], values[1:]), "left", earlier)
        return
    if subject.one_pass:
        yield Trial((values[: len(values) * 3 // 7], values[len(values) * 3 // 7 :]))
    if subject.one_pass or _drops_all(subject, key, values):  # a threshold or a cap shows only on many values
        many = values * max(1, min(_MOST_REPEATS, MB // len(dumps(values))))
        yield Trial((values[:1], many, many))
    yield Trial((values[:2], values[2:3]))
    yield Trial((values[:1], values[1:]))
    yield Trial((values[:-2], values[-2:]))
    yield Trial((values,))
    if subject.has_start:
        yield Trial(([], values))
        yield Trial((values, []))
    for plan in ("left", "right", "once", *["raw"] * isinstance(subject, Combiner)):
        first, second = sorted(rng.sample(range(1, len(values)), 2))
        yield Trial((values[:first], values[first:second], values[second:]), plan)
    yield Trial(tuple([value] for value in values[: 8 if subject.one_pass else None]), "right")


def _smaller(trial: Trial) -> Iterator[Trial]:
    if trial.earlier:
        yield trial._replace(earlier=())
    if trial.plan != "once":
        yield trial._replace(plan="once")
    parts = trial.parts
    for at, part in enumerate(parts):
        if len(parts) > 1:
            yield trial._replace(parts=(*parts[:at], *parts[at + 1 :]))
        for half in (part[: len(part) // 2], part[len(part) // 2 :]) if len(part) > 8 else ():
            yield trial._replace(parts=(*parts[:at], half, *parts[at + 1 :]))
        for index in range(len(part) if len(part) > 1 else 0):
            yield trial._replace(parts=(*parts[:at], [*part[:index], *part[index + 1 :]], *parts[at + 1 :]))


def _shrunk(example: Counterexample, deadline: float) -> Counterexample:
    while time.monotonic() < deadline:
        attempts = (
            attempt(example.subject, example.key, trial)
            for trial in _smaller(example.trial)
            if time.monotonic() < deadline
        )
        smaller = next(filter(None, attempts), None)
        if smaller is None:
            break
        example = smaller
    return example


def refute(
    subject: Subject,
    key: Any,
    values: Sequence[Any],
    earlier: Sequence[Any] = (),
    seed: int = 0,
    deadline: float = float("inf"),
) -> Counterexample | None:
    """A small cut of the values, in their order, on which merging changes the result.

    Too few values are repeated. After `deadline`, on the monotonic clock, only the first two cuts
    are tried. What the user's code counts meanwhile is dropped.
    """
    with context.counting(), warnings.catch_warnings(action="ignore"):
        for number, trial in enumerate(
            _trials(subject, key, values, earlier, random.Random(seed)) if values else ()
        ):
            if number >= 2 and time.monotonic() > deadline:
                break
            if example := attempt(subject, key, trial):
                return _shrunk(example, time.monotonic() + 2) if _repeats(example) else None
    return None
