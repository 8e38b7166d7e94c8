"""One run of a plan."""

import copy
import dataclasses
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import pyarrow as pa

from mapfold import plan
from mapfold.driver import joining, limits, shuffling, splits
from mapfold.driver.scheduler import Scheduler
from mapfold.driver.session import Input, Logged, Progress, Session, stored
from mapfold.errors import OutputError
from mapfold.formats.records import check_same_names
from mapfold.listing import list_files
from mapfold.output import Output
from mapfold.pickling import class_definitions
from mapfold.report import Report
from mapfold.settings import Settings
from mapfold.tasks.joins import LEFT, RIGHT, MixedKeys
from mapfold.tasks.pipeline import Op
from mapfold.tasks.shuffles import Aggregation, Shuffle, Sorting
from mapfold.tasks.sinks import StoreSink
from mapfold.tasks.task import Setup
from mapfold.tasks.writing import Fragment, PartTask
from mapfold.workspace import WorkFolder


class Job:
    session: Session

    def __init__(self, node: plan.Node, settings: Settings, progress: Progress | None = None) -> None:
        self._node, self.settings, self._progress = node, settings, progress or Logged()
        self._nodes = list(node.ancestry())
        self.files = {
            read: list_files(read.paths, read.encoding, settings.work_dir)
            for read in self._nodes
            if isinstance(read, plan.Read)
        }
        self._children: dict[plan.Node, list[plan.Node]] = defaultdict(list)
        for child in self._nodes:
            for parent in child.parents:
                self._children[parent].append(child)
        self._may_reorder = True

    @property
    def report(self) -> Report:
        return self.session.report

    def columns(self) -> list[pa.Array]:
        """Run the job, and bring its records into this process."""
        with self.running():
            outcomes = self.session.finish(self.inputs(), StoreSink())
            return [block.load() for outcome in outcomes for block in outcome.result]

    def write(self, output: Output) -> None:
        output.check(file.path for files in self.files.values() for file in files)
        with self.running() as session, output.staging(session.setup.folder) as sink:
            inputs = self.inputs()
            written = [outcome.result for outcome in session.finish(inputs, sink)]
            names = next((own[0].names for own in written if own), None)
            for index, own in enumerate(written):
                if own and own[0].names != names:  # its columns came in another order
                    check_same_names(names or (), own[0].names)
                    again = session.record_task(inputs[index], dataclasses.replace(sink, names=names))
                    written[index] = session.run_one(again).result

            def join(parts: list[Sequence[Fragment]], schema: pa.Schema | None) -> list[str]:
                tasks = [session.task(PartTask, sink, part, schema) for part in parts]
                return [outcome.result for outcome in session.run("write" * bool(tasks), tasks)]

            output.publish(sink, [fragment for own in written for fragment in own], join)

    @contextmanager
    def running(self) -> Iterator[Session]:
        began, settings = time.perf_counter(), self.settings
        with closing(WorkFolder(settings.work_dir)) as folder, closing(Scheduler(settings)) as scheduler:
            scheduler.expect(
                sum(read.format.weight(file) for read, files in self.files.items() for file in files)
            )
            setup = Setup(folder.path, settings.buffer, class_definitions())
            self.session = Session(settings, setup, scheduler, self._progress)
            yield self.session
            self.session.close()
        self.report.seconds = time.perf_counter() - began
        if path := settings.report:
            try:
                with open(path, "w", encoding="utf-8") as file:
                    file.write(self.report.to_json() + "\n")
            except OSError as error:
                raise OutputError(
                    f"The job ran, but its report {path} was not saved: {error.strerror}."
                ) from None

    def inputs(self) -> list[Input]:
        """Run all that comes before the last phase, and give that phase's inputs."""
        done: dict[plan.Node, list[Input]] = {}
        try:
            for node in self._nodes:
                done[node] = self.evaluate(node, [done[parent] for parent in node.parents])
        except (shuffling.OrderMatters, MixedKeys):
            self._may_reorder, self.session.report = False, Report()
            self.session.counters.clear()
            return self.inputs()
        return done[self._node]

    def evaluate(self, node: plan.Node, parents: list[list[Input]]) -> list[Input]:
        inputs = [item for items in parents for item in items]
        match node:
            case plan.Read():
                files = self.files[node]
                return list(map(Input, splits.file_splits(files, node.format.prepared(files), self.settings)))
            case plan.Items():
                return list(map(Input, splits.item_splits(node.splits, node.fixed, self.settings)))
            case plan.Apply():
                return [item.then(node.op) for item in inputs]
            case plan.Keyed():
                return self.shuffle(inputs, self._shuffle_of(node), followed=bool(self._children[node]))
            case plan.Join():
                ordered = node.parents[LEFT].one_per_key_in_order() and not self._any_order(node)
                may_stream = {LEFT} if ordered else {LEFT, RIGHT} if self._any_order(node) else set()
                return joining.join(self.session, parents, node.how, may_stream, ordered)
            case plan.Limit():
                return limits.first_records(self.session, inputs, node.n)
            case plan.Cache():
                return self.cached(node, inputs)
        return inputs

    def shuffle(self, inputs: list[Input], shuffle: Shuffle, followed: bool) -> list[Input]:
        step = self.session.step(shuffle.name)
        written = shuffling.map_side(self.session, inputs, shuffle, step)
        return shuffling.reduce_side(self.session, written, shuffle, step, followed)

    def _shuffle_of(self, node: plan.Keyed) -> Shuffle:
        match node.shuffle, self._children[node]:
            case Sorting(order=order), [plan.Limit(n=n)]:
                return Sorting(order, keep=n, combines=True)
        return copy.copy(node.shuffle)

    def _any_order(self, node: plan.Node) -> bool:
        """Whether the node's records go only to an aggregate whose result does not depend on their order."""
        match self._children[node]:
            case [plan.Apply(op=Op(kind=kind)) as child] if kind != "map_splits":
                return self._any_order(child)
            case [plan.Keyed(shuffle=Aggregation() as shuffle)]:
                return self._may_reorder and shuffle.commutes
        return False

    def cached(self, node: plan.Cache, inputs: list[Input]) -> list[Input]:
        if node.store.folder is None:
            folder = WorkFolder(self.settings.work_dir)
            outcomes = self.session.finish(inputs, StoreSink(folder.path))
            node.fill(folder, [outcome.result for outcome in outcomes])
        return [stored(blocks) for blocks in node.store.splits if blocks]
