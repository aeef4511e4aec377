import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Collection;
import java.util.Properties;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.serialization.Encoder;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.PrimitiveArrayTypeInfo;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.functions.KeySelector;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.file.sink.FileSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.core.fs.Path;
import org.apache.flink.state.rocksdb.RocksDBOptionsFactory;
import org.apache.flink.streaming.api.TimerService;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamUtils;
import org.apache.flink.streaming.api.datastream.KeyedStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.streaming.api.functions.sink.filesystem.OutputFileConfig;
import org.apache.flink.streaming.api.functions.sink.filesystem.bucketassigners.BasePathBucketAssigner;
import org.apache.flink.streaming.api.functions.sink.filesystem.rollingpolicies.OnCheckpointRollingPolicy;
import org.apache.flink.util.Collector;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.rocksdb.ColumnFamilyOptions;
import org.rocksdb.DBOptions;

/**
 * The join as a keyed process function on RocksDB state, with checkpoints and an exactly-once file sink.
 * Both topics come through one source, because a function with two inputs cannot be chained to it.
 */
public final class FlinkJoin {
    private static final TypeInformation<byte[]> BYTES = PrimitiveArrayTypeInfo.BYTE_PRIMITIVE_ARRAY_TYPE_INFO;

    public static void main(String[] arguments) throws Exception {
        Task.serve(FlinkJoin::run);
    }

    static void run(Task task) throws Exception {
        Configuration config = Configuration.fromMap(task.table("flink"));
        config.setString("execution.checkpointing.dir", "file://" + task.state + "/checkpoints");
        config.setString("state.backend.rocksdb.localdir", task.state + "/rocksdb");
        config.setString("state.backend.rocksdb.options-factory", Tuning.class.getName());
        int parallelism = Math.max(task.workers, (int) task.number(task.format + "_parallelism"));
        var flink = StreamExecutionEnvironment.createLocalEnvironment(parallelism, config);

        var watermarks = WatermarkStrategy.<Tuple3<String, Boolean, byte[]>>forBoundedOutOfOrderness(
                Duration.ofMillis(task.graceMs));
        DataStream<Tuple3<String, Boolean, byte[]>> logs = flink.fromSource(source(task), watermarks, "logs");
        KeySelector<Tuple3<String, Boolean, byte[]>, String> key = message -> message.f0;
        // One subtask holds every key, so it needs no shuffle, and no record is serialized on its way.
        KeyedStream<Tuple3<String, Boolean, byte[]>, String> keyed = parallelism == 1
                ? DataStreamUtils.reinterpretAsKeyedStream(logs, key, Types.STRING)
                : logs.keyBy(key, Types.STRING);
        keyed.process(new Keyed(task), Types.OBJECT_ARRAY(BYTES)).sinkTo(sink(task));
        flink.execute(task.name);
    }

    static KafkaSource<Tuple3<String, Boolean, byte[]>> source(Task task) {
        Properties consumer = new Properties();
        consumer.putAll(task.table("kafka"));
        return KafkaSource.<Tuple3<String, Boolean, byte[]>>builder()
                .setBootstrapServers(task.broker)
                .setGroupId(task.name)
                .setTopics(task.featuresTopic, task.actionsTopic)
                .setStartingOffsets(OffsetsInitializer.earliest())
                .setBounded(OffsetsInitializer.latest())
                .setProperties(consumer)
                .setDeserializer(new Messages(task.featuresTopic))
                .build();
    }

    static FileSink<byte[][]> sink(Task task) {
        Encoder<byte[][]> pieces = (record, file) -> {
            for (byte[] piece : record) file.write(piece);
        };
        return FileSink.forRowFormat(new Path(task.output, "examples"), pieces)
                .withBucketAssigner(new BasePathBucketAssigner<>())
                .withRollingPolicy(OnCheckpointRollingPolicy.build())
                .withOutputFileConfig(OutputFileConfig.builder().withPartSuffix(".tfrecord").build())
                .build();
    }

    /** A message becomes its key, whether it holds features, and its value. */
    record Messages(String featuresTopic) implements KafkaRecordDeserializationSchema<Tuple3<String, Boolean, byte[]>> {
        @Override
        public void deserialize(ConsumerRecord<byte[], byte[]> message, Collector<Tuple3<String, Boolean, byte[]>> out) {
            String key = new String(message.key(), StandardCharsets.UTF_8);
            out.collect(Tuple3.of(key, message.topic().equals(featuresTopic), message.value()));
        }

        @Override
        public TypeInformation<Tuple3<String, Boolean, byte[]>> getProducedType() {
            return Types.TUPLE(Types.STRING, Types.BOOLEAN, BYTES);
        }
    }

    static final class Keyed extends KeyedProcessFunction<String, Tuple3<String, Boolean, byte[]>, byte[][]>
            implements Join.State {
        private final Task task;
        private transient Join join;
        private transient ValueState<byte[]> note, features;
        private transient TimerService timers;

        Keyed(Task task) {
            this.task = task;
        }

        @Override
        public void open(OpenContext context) {
            note = getRuntimeContext().getState(new ValueStateDescriptor<>("note", BYTES));
            features = getRuntimeContext().getState(new ValueStateDescriptor<>("features", BYTES));
            join = new Join(task, this);
        }

        @Override
        public void processElement(Tuple3<String, Boolean, byte[]> message, Context context, Collector<byte[][]> out)
                throws IOException {
            timers = context.timerService();
            if (message.f1) join.onFeatures(message.f0, context.timestamp(), message.f2, out::collect);
            else join.onAction(message.f0, context.timestamp(), message.f2, out::collect);
        }

        @Override
        public void onTimer(long time, OnTimerContext context, Collector<byte[][]> out) throws IOException {
            join.onTimer(context.getCurrentKey(), time, out::collect);
        }

        @Override
        public byte[] note() throws IOException {
            return note.value();
        }

        @Override
        public void setNote(byte[] value) throws IOException {
            note.update(value);
        }

        @Override
        public byte[] features(long time) throws IOException {
            return features.value();
        }

        @Override
        public void setFeatures(long time, byte[] value) throws IOException {
            features.update(value);
        }

        @Override
        public void clear() {
            note.clear();
            features.clear();
        }

        @Override
        public void wakeAt(long time) {
            timers.registerEventTimeTimer(time);
        }
    }

    /** What Flink has no option for. */
    public static final class Tuning implements RocksDBOptionsFactory {
        @Override
        public DBOptions createDBOptions(DBOptions options, Collection<AutoCloseable> handles) {
            return options.setUseDirectIoForFlushAndCompaction(Task.current.flag("direct_io"));
        }

        @Override
        public ColumnFamilyOptions createColumnOptions(ColumnFamilyOptions options, Collection<AutoCloseable> handles) {
            return options.setEnableBlobFiles(Task.current.flag("blob_files")).setMinBlobSize(1024);
        }
    }
}
