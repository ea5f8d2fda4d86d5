import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Set;
import java.util.stream.IntStream;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.BinaryEncoder;
import org.apache.avro.io.DatumReader;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.EncoderFactory;
import org.apache.flink.api.common.serialization.DeserializationSchema;
import org.apache.flink.api.common.serialization.SerializationSchema;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.configuration.ConfigOptions;
import org.apache.flink.configuration.ReadableConfig;
import org.apache.flink.formats.avro.AvroToRowDataConverters;
import org.apache.flink.formats.avro.AvroToRowDataConverters.AvroToRowDataConverter;
import org.apache.flink.formats.avro.RowDataToAvroConverters;
import org.apache.flink.formats.avro.RowDataToAvroConverters.RowDataToAvroConverter;
import org.apache.flink.formats.avro.typeutils.AvroSchemaConverter;
import org.apache.flink.table.connector.ChangelogMode;
import org.apache.flink.table.connector.format.DecodingFormat;
import org.apache.flink.table.connector.format.EncodingFormat;
import org.apache.flink.table.connector.sink.DynamicTableSink;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.factories.DeserializationFormatFactory;
import org.apache.flink.table.factories.DynamicTableFactory;
import org.apache.flink.table.factories.SerializationFormatFactory;
import org.apache.flink.table.types.DataType;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.table.types.logical.TimestampType;

/**
 * Confluent's wire format with fixed schemas, through Flink's own Avro converters. Flink's format for it
 * needs a library that is not on Maven Central. Times are microseconds on the wire, and milliseconds inside.
 */
public final class FramedAvro implements DeserializationFormatFactory, SerializationFormatFactory {
  private static final byte[] HEADER = {0, 0, 0, 0, 1};
  private static final ConfigOption<String> WRITER_SCHEMA =
      ConfigOptions.key("writer-schema").stringType().noDefaultValue();

  @Override
  public String factoryIdentifier() {
    return "framed-avro";
  }

  @Override
  public Set<ConfigOption<?>> requiredOptions() {
    return Set.of();
  }

  @Override
  public Set<ConfigOption<?>> optionalOptions() {
    return Set.of(WRITER_SCHEMA);
  }

  @Override
  public DecodingFormat<DeserializationSchema<RowData>> createDecodingFormat(
      DynamicTableFactory.Context table, ReadableConfig options) {
    String written = options.get(WRITER_SCHEMA);
    return new DecodingFormat<>() {
      @Override
      public DeserializationSchema<RowData> createRuntimeDecoder(DynamicTableSource.Context source, DataType type) {
        return new Reader(written, (RowType) type.getLogicalType(), source.createTypeInformation(type));
      }

      @Override
      public ChangelogMode getChangelogMode() {
        return ChangelogMode.insertOnly();
      }
    };
  }

  @Override
  public EncodingFormat<SerializationSchema<RowData>> createEncodingFormat(
      DynamicTableFactory.Context table, ReadableConfig options) {
    return new EncodingFormat<>() {
      @Override
      public SerializationSchema<RowData> createRuntimeEncoder(DynamicTableSink.Context sink, DataType type) {
        return new Writer((RowType) type.getLogicalType());
      }

      @Override
      public ChangelogMode getChangelogMode() {
        return ChangelogMode.insertOnly();
      }
    };
  }

  private static Schema schemaOf(RowType row) {
    return AvroSchemaConverter.convertToSchema(row.copy(false), "row");
  }

  private static int[] timesOf(RowType row) {
    return IntStream.range(0, row.getFieldCount()).filter(place -> row.getTypeAt(place) instanceof TimestampType).toArray();
  }

  private static final class Reader implements DeserializationSchema<RowData> {
    private final String written;
    private final RowType row;
    private final TypeInformation<RowData> produced;
    private final AvroToRowDataConverter converter;
    private final int[] times;
    private transient DatumReader<GenericRecord> reader;
    private transient BinaryDecoder decoder;
    private transient GenericRecord record;

    Reader(String written, RowType row, TypeInformation<RowData> produced) {
      this.written = written;
      this.row = row;
      this.produced = produced;
      this.converter = AvroToRowDataConverters.createRowConverter(row);
      this.times = timesOf(row);
    }

    @Override
    @SuppressWarnings("unchecked")
    public void open(InitializationContext context) {
      reader = new GenericData().setFastReaderEnabled(true).createDatumReader(new Schema.Parser().parse(written), schemaOf(row));
    }

    @Override
    public RowData deserialize(byte[] bytes) throws IOException {
      decoder = DecoderFactory.get().binaryDecoder(bytes, HEADER.length, bytes.length - HEADER.length, decoder);
      record = reader.read(record, decoder);
      for (int place : times) record.put(place, (Long) record.get(place) / 1000);
      return (RowData) converter.convert(record);
    }

    @Override
    public boolean isEndOfStream(RowData next) {
      return false;
    }

    @Override
    public TypeInformation<RowData> getProducedType() {
      return produced;
    }
  }

  private static final class Writer implements SerializationSchema<RowData> {
    private final RowType row;
    private final RowDataToAvroConverter converter;
    private final int[] times;
    private transient Schema schema;
    private transient GenericDatumWriter<GenericRecord> writer;
    private transient ByteArrayOutputStream bytes;
    private transient BinaryEncoder encoder;

    /** Every system's output has only nullable fields, its key's included. */
    Writer(RowType declared) {
      LogicalType[] types = declared.getChildren().stream().map(type -> type.copy(true)).toArray(LogicalType[]::new);
      this.row = RowType.of(types, declared.getFieldNames().toArray(String[]::new));
      this.converter = RowDataToAvroConverters.createConverter(row);
      this.times = timesOf(row);
    }

    @Override
    public void open(InitializationContext context) {
      schema = schemaOf(row);
      writer = new GenericDatumWriter<>(schema);
      bytes = new ByteArrayOutputStream();
      encoder = EncoderFactory.get().binaryEncoder(bytes, null);
    }

    @Override
    public byte[] serialize(RowData cells) {
      var record = (GenericRecord) converter.convert(schema, cells);
      for (int place : times) record.put(place, (Long) record.get(place) * 1000);
      try {
        bytes.reset();
        encoder.writeFixed(HEADER);
        writer.write(record, encoder);
        encoder.flush();
        return bytes.toByteArray();
      } catch (IOException error) {
        throw new UncheckedIOException(error);
      }
    }
  }
}
