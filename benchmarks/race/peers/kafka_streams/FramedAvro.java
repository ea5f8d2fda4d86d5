import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.BinaryEncoder;
import org.apache.avro.io.DatumReader;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.common.serialization.Deserializer;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serializer;

/** Confluent's wire format with fixed schemas. Confluent's own serde is not on Maven Central. */
final class FramedAvro implements Serde<GenericRecord> {
  private static final byte[] HEADER = {0, 0, 0, 0, 1};

  private final Schema written;
  private final Schema wanted;

  FramedAvro(Schema written, Schema wanted) {
    this.written = written;
    this.wanted = wanted;
  }

  FramedAvro(Schema schema) {
    this(schema, schema);
  }

  // Threads share these, and each reuses buffers of its own.
  @Override
  public Serializer<GenericRecord> serializer() {
    var own = ThreadLocal.withInitial(this::writer);
    return (topic, record) -> own.get().serialize(topic, record);
  }

  @Override
  public Deserializer<GenericRecord> deserializer() {
    var own = ThreadLocal.withInitial(this::reader);
    return (topic, bytes) -> own.get().deserialize(topic, bytes);
  }

  private Serializer<GenericRecord> writer() {
    var writer = new GenericDatumWriter<GenericRecord>(wanted);
    var bytes = new ByteArrayOutputStream();
    BinaryEncoder encoder = EncoderFactory.get().binaryEncoder(bytes, null);
    return (topic, record) -> {
      if (record == null) return null;
      try {
        bytes.reset();
        encoder.writeFixed(HEADER);
        writer.write(record, encoder);
        encoder.flush();
        return bytes.toByteArray();
      } catch (IOException error) {
        throw new UncheckedIOException(error);
      }
    };
  }

  @SuppressWarnings("unchecked")
  private Deserializer<GenericRecord> reader() {
    DatumReader<GenericRecord> reader = new GenericData().setFastReaderEnabled(true).createDatumReader(written, wanted);
    BinaryDecoder decoder = DecoderFactory.get().binaryDecoder(HEADER, null);
    return (topic, bytes) -> {
      if (bytes == null) return null;
      try {
        int length = bytes.length - HEADER.length;
        return reader.read(null, DecoderFactory.get().binaryDecoder(bytes, HEADER.length, length, decoder));
      } catch (IOException error) {
        throw new UncheckedIOException(error);
      }
    };
  }
}
