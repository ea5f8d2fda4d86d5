"""What a backup says of itself. Pieces and files are the names of its other members."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel

from rowtide.log import Topic, TopicSpec

FORMAT = 1


def _within_folder(path: str) -> str:
    if path.startswith("/") or ".." in path.split("/"):
        raise ValueError("it leads out of its folder")
    return path


class PartitionCopy(BaseModel):
    start: int
    end: int
    leaps: list[tuple[int, int]]
    pieces: list[str] = []


class TopicCopy(BaseModel):
    topic: Topic
    compacted: bool
    keeps_tombstones: bool = False
    partitions: list[PartitionCopy]

    @property
    def spec(self) -> TopicSpec:
        return TopicSpec(self.topic.name, self.topic.partition_count, self.compacted, self.keeps_tombstones)


class GroupPositions(BaseModel):
    group: str
    topic: Topic
    positions: list[int]


class Contents(BaseModel):
    format: int = FORMAT
    taken_at: int
    """By the log's clock, in milliseconds."""
    topics: list[TopicCopy]
    groups: list[GroupPositions]
    archives: dict[str, dict[Annotated[str, AfterValidator(_within_folder)], str]]
    """By each archive's id and then by path, the members that hold its files."""
    databases: dict[str, list[str]] = {}
    """By each application's id, the members that hold its own database."""
