import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Arrays;
import java.util.Properties;
import org.apache.avro.Schema;
import org.apache.avro.SchemaBuilder;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.TopologyConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.state.BuiltInDslStoreSuppliers.InMemoryDslStoreSuppliers;

/** The five workloads in the Kafka Streams DSL. */
public final class Race {
  private static final Schema OUTPUT = schema("OUTPUT");
  private static final Serde<String> KEYS = Serdes.String();

  private record Totals(long count, long cpus) {
    static final Serde<Totals> SERDE =
        Serdes.serdeFrom(
            (topic, totals) -> ByteBuffer.allocate(16).putLong(totals.count).putLong(totals.cpus).array(),
            (topic, bytes) -> bytes == null ? null : of(ByteBuffer.wrap(bytes)));

    static Totals of(ByteBuffer bytes) {
      return new Totals(bytes.getLong(), bytes.getLong());
    }

    static Totals none() {
      return new Totals(0, 0);
    }

    static Totals add(String account, GenericRecord event, Totals totals) {
      return new Totals(totals.count + 1, totals.cpus + (Integer) event.get("cpus"));
    }
  }

  public static void main(String[] arguments) {
    var builder = new StreamsBuilder(new TopologyConfig(new StreamsConfig(properties())));
    if (setting("JOB").equals("latest")) {
      latest(builder).to(setting("OUTPUT_TOPIC"), Produced.with(KEYS, Serdes.ByteArray()));
    } else {
      answer(builder).to(setting("OUTPUT_TOPIC"), Produced.with(KEYS, new FramedAvro(OUTPUT)));
    }
    var streams = new KafkaStreams(builder.build(properties()), properties());
    streams.setUncaughtExceptionHandler(Race::giveUp);
    streams.start();
  }

  private static KStream<String, GenericRecord> answer(StreamsBuilder builder) {
    var events = builder.stream(setting("EVENTS_TOPIC"), consumed("EVENTS", "happened_at"));
    return switch (setting("JOB")) {
      case "filter" -> events
          .filter((account, event) -> "refund".contentEquals((CharSequence) event.get("kind")))
          .mapValues(event -> row(event.get("account"), event.get("event_id"), event.get("amount")));
      case "aggregate" -> events
          .groupByKey()
          .aggregate(Totals::none, Totals::add, Materialized.with(KEYS, Totals.SERDE))
          .toStream()
          .mapValues((account, totals) -> row(Long.valueOf(account), totals.count, totals.cpus));
      case "window" -> events
          .groupByKey()
          .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofHours(1), grace()))
          .aggregate(Totals::none, Totals::add, Materialized.with(KEYS, Totals.SERDE))
          .toStream()
          .map((hour, totals) -> KeyValue.pair(
              hour.key() + "|" + hour.window().start(),
              row(Long.valueOf(hour.key()), hour.window().start() * 1000, totals.count, totals.cpus)));
      case "join" -> events.join(accounts(builder), (event, account) -> row(
          event.get("account"), event.get("event_id"), event.get("amount"),
          account.get("owner"), account.get("tier")));
      default -> throw new IllegalArgumentException(setting("JOB"));
    };
  }

  /** A task takes its inputs in the order of their times, so the table is as of each event's. */
  private static KTable<String, GenericRecord> accounts(StreamsBuilder builder) {
    return builder.table(setting("ACCOUNTS_TOPIC"), consumed("ACCOUNTS", "changed_at"));
  }

  /** Only the time is decoded. It is kept before the event's own bytes, which are passed on as they came. */
  private static KStream<String, byte[]> latest(StreamsBuilder builder) {
    Schema time = SchemaBuilder.record("row").fields().optionalLong("happened_at").endRecord();
    var times = new FramedAvro(schema("EVENTS"), time).deserializer();
    return builder
        .stream(setting("EVENTS_TOPIC"), Consumed.with(KEYS, Serdes.ByteArray()))
        .mapValues(event -> ByteBuffer.allocate(Long.BYTES + event.length)
            .putLong((Long) times.deserialize(null, event).get(0)).put(event).array())
        .groupByKey()
        .reduce(
            (held, next) -> ByteBuffer.wrap(next).getLong() >= ByteBuffer.wrap(held).getLong() ? next : held,
            Materialized.with(KEYS, Serdes.ByteArray()))
        .toStream()
        .mapValues(held -> Arrays.copyOfRange(held, Long.BYTES, held.length));
  }

  private static Consumed<String, GenericRecord> consumed(String table, String time) {
    Schema used = schema(table + "_USED");
    Consumed<String, GenericRecord> consumed = Consumed.with(KEYS, new FramedAvro(schema(table), used));
    if (grace().isZero()) return consumed;
    return consumed.withTimestampExtractor((record, last) -> (Long) ((GenericRecord) record.value()).get(time) / 1000);
  }

  private static GenericRecord row(Object... cells) {
    var row = new GenericData.Record(OUTPUT);
    for (int place = 0; place < cells.length; place++) row.put(place, cells[place]);
    return row;
  }

  private static Properties properties() {
    var properties = new Properties();
    properties.put("application.id", setting("ID"));
    properties.put("bootstrap.servers", setting("BROKER"));
    properties.put("state.dir", setting("FOLDER"));
    properties.put("processing.guarantee", "exactly_once_v2");
    properties.put("commit.interval.ms", setting("COMMIT_MS"));
    properties.put("num.stream.threads", setting("PARALLELISM"));
    properties.put("statestore.cache.max.bytes", 256 << 20);
    properties.put("dsl.store.suppliers.class", InMemoryDslStoreSuppliers.class);
    properties.put("topology.optimization", "all");
    properties.put("max.poll.records", 10_000);
    properties.put("max.partition.fetch.bytes", 4 << 20);
    properties.put("batch.size", 512 << 10);
    properties.put("compression.type", setting("COMPRESSION"));
    return properties;
  }

  private static <T> T giveUp(Throwable error) {
    error.printStackTrace();
    Runtime.getRuntime().halt(1);
    return null;
  }

  private static Duration grace() {
    return Duration.ofSeconds(Long.parseLong(setting("GRACE_SECONDS")));
  }

  private static Schema schema(String name) {
    return new Schema.Parser().parse(setting(name + "_SCHEMA"));
  }

  private static String setting(String name) {
    return System.getenv("RACE_" + name);
  }
}
