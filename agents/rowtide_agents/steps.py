"""What an agent is: a step from batches and its state to output and state changes, with no I/O in it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, NoReturn, Protocol, TypeVar, runtime_checkable

from rowtide.arrays import Integers
from rowtide.catalog import Table
from rowtide.coordination.heartbeats import Status
from rowtide.log import Batch, Partition, Positions, Records, Topic
from rowtide.state import State

_FULL_BYTES = 32 * 2**20


class Delivery(NamedTuple):
    batch: Batch
    """It is never empty."""
    arrivals: Integers
    """The running maximum of the partition's append times: a clock that never steps back."""
    vouch: Callable[[bool], None]
    """Having read it as tuples, a step may say whether all were valid: see rowtide_agents.vouching."""


class Moment(NamedTuple):
    """Where and when a step happens."""

    task: int
    now: int
    """The log's time, in milliseconds."""
    drained: frozenset[Partition]
    """The inputs that, after this step, have been read to an end taken after `now`. Only ticks name any."""


class Hosted(Protocol):
    """It runs as one task for each partition of its changelog."""

    @property
    def id(self) -> str:
        """Never reused. It names the agent's group, its writers and its cache files."""

    @property
    def name(self) -> str:
        """For people."""

    @property
    def owner_id(self) -> str:
        """The id of the table, or of the view's generation, whose dropping ends the agent."""

    @property
    def inputs(self) -> Sequence[Topic]:
        """They may have any number of partitions, which `inputs_of` shares out."""

    @property
    def changelog(self) -> Topic: ...

    @property
    def tick_seconds(self) -> float | None:
        """If set, there is a step this often, with or without deliveries."""

    @property
    def rest_seconds(self) -> float:
        """The least time between steps while it keeps up. It saves commits, and costs latency."""

    @property
    def is_halted(self) -> bool:
        """Such an agent takes no steps, and still holds back retention."""

    async def start(self, partition: Partition) -> int:
        """Where an input is read from, until its task's first commit."""


class SelfDriven(ABC):
    """An agent of one task, which works with something outside the log and so has a loop of its own."""

    id: str
    name: str
    owner_id: str
    inputs: Sequence[Topic]
    changelog: Topic
    tick_seconds = None
    rest_seconds = 0.0
    is_halted = False

    async def start(self, partition: Partition) -> int:
        return 0

    @abstractmethod
    async def run(self, report: Callable[[Status], None]) -> NoReturn:
        """It is called again after any error."""


class Agent(Hosted, Protocol):
    def step(self, deliveries: Sequence[Delivery], state: State, moment: Moment) -> Iterable[Records]:
        """All of its effects are committed together. A partition may have several deliveries, in order.

        It runs on a worker's thread, beside the agent's other tasks, with the catalog refreshed since the
        batches were read. After a failure the same records come again, perhaps cut differently, with the
        state as it was, so a step must have no other effect.
        """


class Gathering(Protocol):
    """What one step has been given so far."""

    @property
    def is_full(self) -> bool:
        """Whether the step would take too much memory with more."""

    def add(self, deliveries: Sequence[Delivery]) -> None:
        """One read's worth, under the same terms as a step."""


Gathered = TypeVar("Gathered", bound=Gathering)


@runtime_checkable
class Gatherer(Hosted, Protocol[Gathered]):
    """An agent that keeps of each read only what its step needs, so that a step can cover many more."""

    def gathering(self) -> Gathered: ...

    def step(self, gathered: Gathered, state: State, moment: Moment) -> Iterable[Records]: ...


class Deliveries(list[Delivery]):
    """The gathering of an agent that takes them as they are."""

    @property
    def is_full(self) -> bool:
        return bool(sum(each.batch.values.nbytes for each in self) >= _FULL_BYTES)

    def add(self, deliveries: Sequence[Delivery]) -> None:
        self.extend(deliveries)


@runtime_checkable
class Backfiller(Protocol):
    """An agent that can also be given rows from archives: see rowtide_agents.backfill."""

    @property
    def archived(self) -> Mapping[Table, str]:
        """The tables whose tuples it reads from before the log's start, each with its archive's id."""


@runtime_checkable
class Consultant(Protocol):
    async def consult(self) -> None:
        """Look up what the next step needs. This comes after its records have been read."""


@runtime_checkable
class Inspector(Protocol):
    @property
    def ignores_valid_records(self) -> bool:
        """If so, it has one input, of which it need not be given what others have vouched for."""


class Export(Protocol):
    """One task's work since it was last started. Its methods run on a worker's thread, one at a time."""

    @property
    def due_at(self) -> float:
        """When, by `time.monotonic`, to write and commit what has been added."""

    def add(self, deliveries: Sequence[Delivery]) -> None:
        """Only hold them. It is called with none when just a position has moved."""

    def write(self, positions: Positions) -> None:
        """Write outside, and note that in the state. Only what a commit has noted may count."""

    def committed(self) -> None: ...


@runtime_checkable
class Exporter(Hosted, Protocol):
    """In place of a step, it gathers its input and writes it somewhere other than the log."""

    def export(self, task: int, state: State) -> Export: ...


def inputs_of(agent: Hosted, task: int) -> list[Partition]:
    """The input partitions that a task owns."""
    return [
        each for topic in agent.inputs for each in topic.partitions[task :: agent.changelog.partition_count]
    ]
