"""The systems that race."""

from benchmarks.race.systems.entrant import Entrant
from benchmarks.race.systems.flink import Flink
from benchmarks.race.systems.kafka_streams import KafkaStreams
from benchmarks.race.systems.ours import Rowtide
from benchmarks.race.systems.pythons import Faust, Quix

SYSTEMS: dict[str, type[Entrant]] = {
    "rowtide": Rowtide,
    "kafka-streams": KafkaStreams,
    "flink": Flink,
    "quix": Quix,
    "faust": Faust,
}
