"""Turns a plan into tasks, step by step, and keeps the report."""

import copy
import dataclasses
import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple, Protocol

import pyarrow as pa

from mapfold import plan, ranges, splits, storage
from mapfold.columns import packing
from mapfold.columns.blocks import Block
from mapfold.errors import Error, OutputError
from mapfold.formats.records import check_same_names
from mapfold.output import Output
from mapfold.pickling import class_definitions
from mapfold.report import HeavyKey, Report, Step, TaskReport
from mapfold.scheduler import Scheduler
from mapfold.settings import MB, Settings
from mapfold.tasks import runs
from mapfold.tasks.merging import MergeTask
from mapfold.tasks.pipeline import Op
from mapfold.tasks.shuffles import Shuffle
from mapfold.tasks.sinks import HeavyKeys, Shuffled, ShuffleSink, StoreSink
from mapfold.tasks.sources import Range, Stored
from mapfold.tasks.task import Outcome, RecordTask, Setup, Sink, Source, Task
from mapfold.workspace import work_folder

_RANGE_SIZE = 128 * MB
_SAMPLES_PER_PARTITION = 128


class Progress(Protocol):
    def phase(self, name: str, tasks: int) -> Callable[[], None]:
        """Announce some tasks. The function is called as each ends."""


class _Input(NamedTuple):
    """What a task will read and apply. `step` is the one whose reduce phase that is, if any."""

    source: Source
    ops: tuple[Op, ...] = ()
    step: Step | None = None


class Job:
    """One run of a plan."""

    def __init__(self, node: plan.Node, settings: Settings, progress: Progress | None = None) -> None:
        self._node, self._settings, self._progress = node, settings, progress
        self._files = {
            read: storage.list_files(read.paths, read.encoding)
            for read in node.ancestry()
            if isinstance(read, plan.Read)
        }
        self._names = (f"task-{number}" for number in itertools.count())
        self._counters: Counter[str] = Counter()
        self.report = Report()

    def columns(self) -> list[pa.Array]:
        """Run the job, and bring its records into this process."""
        with self._running():
            outcomes = self._last_phase(self._inputs(), StoreSink())
            return [block.load() for outcome in outcomes for block in outcome.result]

    def write(self, output: Output) -> None:
        output.check(file.path for files in self._files.values() for file in files)
        with self._running(), output.staging(self._setup.folder) as sink:
            inputs = self._inputs()
            fragments = [outcome.result for outcome in self._last_phase(inputs, sink)]
            names = next((fragment.names for fragment in fragments if fragment), None)
            for index, fragment in enumerate(fragments):
                if fragment and fragment.names != names:  # its columns came in another order
                    check_same_names(names or (), fragment.names)
                    again = self._task(inputs[index], dataclasses.replace(sink, names=names))
                    fragments[index] = next(self._scheduler.run([again], lambda: None)).result
            output.publish(sink, [fragment for fragment in fragments if fragment])

    @contextmanager
    def _running(self) -> Iterator[None]:
        began = time.perf_counter()
        with work_folder(self._settings.work_dir) as folder, closing(Scheduler(self._settings)) as scheduler:
            self._scheduler, self._setup = (
                scheduler,
                Setup(folder, self._settings.buffer, class_definitions()),
            )
            scheduler.expect(sum(splits.weight(file) for files in self._files.values() for file in files))
            yield
        self.report.on, self.report.seconds = scheduler.place, time.perf_counter() - began
        self.report.counters = dict(sorted(self._counters.items()))
        if path := self._settings.report:
            try:
                with open(path, "w", encoding="utf-8") as file:
                    file.write(self.report.to_json() + "\n")
            except OSError as error:
                raise OutputError(
                    f"The job ran, but its report {path} was not saved: {error.strerror}."
                ) from None

    def _inputs(self) -> list[_Input]:
        """Run all that comes before the last phase, and give that phase's inputs."""
        done: dict[plan.Node, list[_Input]] = {}
        for node in self._node.ancestry():
            done[node] = self._evaluate(node, [item for parent in node.parents for item in done[parent]])
        return done[self._node]

    def _evaluate(self, node: plan.Node, inputs: list[_Input]) -> list[_Input]:
        match node:
            case plan.Read():
                files = self._files[node]
                return list(
                    map(_Input, splits.file_splits(files, node.format.prepared(files), self._settings))
                )
            case plan.Items():
                return list(map(_Input, splits.item_splits(node.splits, node.fixed, self._settings)))
            case plan.Apply():
                return [item._replace(ops=(*item.ops, node.op)) for item in inputs]
            case plan.Keyed():
                followed = any(node in other.parents for other in self._node.ancestry())
                return self._shuffle(inputs, copy.copy(node.shuffle), followed)
            case plan.Limit():
                return self._limit(inputs, node.n)
        raise AssertionError(node)

    def _task(self, item: _Input, sink: Sink, limit: int | None = None) -> RecordTask:
        return RecordTask(self._setup, next(self._names), item.source, item.ops, sink, limit)

    def _run(
        self, name: str, tasks: Sequence[Task], heaviest_first: bool = False
    ) -> Generator[Outcome, None, None]:
        done = self._progress.phase(name, len(tasks)) if self._progress else lambda: None
        return self._scheduler.run(tasks, done, heaviest_first)

    def _step(self, name: str) -> Step:
        self.report.steps.append(Step(name))
        return self.report.steps[-1]

    def _note(self, item: _Input, outcome: Outcome, step: Step | None) -> None:
        """Count a task in the reduce phase that it ends, and in the map phase of `step`."""
        self._counters.update(outcome.counters)
        if reduced := item.step:
            reduced.tasks.append(
                TaskReport("reduce", outcome.host, outcome.shuffled, outcome.seconds, outcome.attempts)
            )
            reduced.output_records += outcome.records_in if step else outcome.records_out
            load = outcome.shuffled * reduced.partitions / max(1, reduced.shuffled_records)
            reduced.imbalance = max(reduced.imbalance, load)
        if step:
            step.tasks.append(
                TaskReport("map", outcome.host, outcome.records_in, outcome.seconds, outcome.attempts)
            )
            step.input_records += outcome.records_in
            step.map_output_records += outcome.records_out

    def _phase(self, inputs: list[_Input], sink: Sink, step: Step | None) -> list[Outcome]:
        reducing = any(item.step for item in inputs)
        name = " + ".join(["reduce"] * reducing + ["map"] * (step is not None))
        outcomes = list(self._run(name, [self._task(item, sink) for item in inputs], heaviest_first=reducing))
        for item, outcome in zip(inputs, outcomes):
            self._note(item, outcome, step)
        return outcomes

    def _last_phase(self, inputs: list[_Input], sink: Sink) -> list[Outcome]:
        busy = any(not item.step and (item.ops or not isinstance(item.source, Stored)) for item in inputs)
        step = self._step("map") if busy or not self.report.steps else None
        outcomes = self._phase(inputs, sink, step)
        if step:
            step.output_records = step.map_output_records
        return outcomes

    def _limit(self, inputs: list[_Input], n: int) -> list[_Input]:
        """Store the first `n` records. The first task runs alone, as it is often enough."""
        step = None if inputs and all(item.step for item in inputs) else self._step("limit")
        kept: list[_Input] = []
        left, index, width = n, 0, 1
        while left and index < len(inputs):
            tasks = [self._task(item, StoreSink(), left) for item in inputs[index : index + width]]
            asked, width = left, len(inputs)
            with closing(self._run("limit", tasks)) as outcomes:
                try:
                    for outcome in outcomes:
                        if outcome.records_out >= left < asked:  # it went past the limit
                            width = 1
                            break
                        self._note(inputs[index], outcome, step)
                        blocks: list[Block] = outcome.result
                        kept.append(_Input(Stored(blocks, sum(block.size for block in blocks), n - left)))
                        left, index = left - outcome.records_out, index + 1
                        if not left:
                            break
                except Error:
                    if left == asked:
                        raise
                    width = 1  # the record at fault may lie past the limit
        if step:
            step.output_records = n - left
        return kept

    def _shuffle(self, inputs: list[_Input], shuffle: Shuffle, followed: bool) -> list[_Input]:
        settings, step = self._settings, self._step(shuffle.name)
        shuffle.combines &= settings.combine
        expected = self._partitions(sum(item.source.size for item in inputs), busy=True)
        samples = min(_SAMPLES_PER_PARTITION * expected, 1 << 16)
        sink = ShuffleSink(shuffle, max(8, samples // max(1, len(inputs))))
        results: list[Shuffled] = [outcome.result for outcome in self._phase(inputs, sink, step)]
        written = [run for result in results for run in result.runs]

        step.shuffled_records = sum(run.rows for run in written)
        step.shuffled_bytes = sum(run.size for run in written)
        step.spills = sum(max(0, len(result.runs) - 1) for result in results)
        heavy = HeavyKeys()
        for result in results:
            for key, count in packing.unpack(result.heavy):
                heavy.add(key, count)
        step.heavy_keys = [HeavyKey(key, count / step.map_output_records) for key, count in heavy.top(10)]

        written = self._fewer_runs(written, shuffle, samples, step)
        size = sum(run.raw_size for run in written)
        step.partitions = self._partitions(size, busy=followed or shuffle.runs_user_code)
        indexes = [run.footer for run in written]
        return [
            _Input(Range(shuffle, indexes, start, stop, round(share * size)), (), step)
            for start, stop, share in ranges.choose(written, step.partitions, shuffle.cuts)
        ]

    def _partitions(self, size: int, busy: bool) -> int:
        """`busy` says that users' functions follow, which may be slow on however few bytes."""
        workers = self._settings.workers
        if self._settings.partitions or not (busy or size > MB):
            return self._settings.partitions or 1
        return workers * max(2 if workers > 1 else 1, math.ceil(size / workers / _RANGE_SIZE))

    def _fewer_runs(
        self, written: list[runs.Run], shuffle: Shuffle, samples: int, step: Step
    ) -> list[runs.Run]:
        """Merge neighbouring runs until one task can read from them all."""
        buffer = self._settings.buffer
        while len(written) > (most := runs.fan_in(buffer)):
            width = min(most, max(2, len(written) // (2 * self._settings.workers)))
            batches = [
                [run.footer for run in written[at : at + width]] for at in range(0, len(written), width)
            ]
            rate = samples / step.shuffled_records
            tasks = [
                MergeTask(self._setup, next(self._names), batch, shuffle.order, rate) for batch in batches
            ]
            outcomes = list(self._run("merge", tasks))
            step.tasks += [TaskReport("merge", o.host, o.records_in, o.seconds, o.attempts) for o in outcomes]
            written = [outcome.result for outcome in outcomes]
        return written
