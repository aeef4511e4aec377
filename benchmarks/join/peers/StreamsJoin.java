import java.io.BufferedOutputStream;
import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.time.Duration;
import java.util.Arrays;
import java.util.Comparator;
import java.util.Map;
import java.util.PriorityQueue;
import java.util.Properties;
import java.util.UUID;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.RocksDBConfigSetter;
import org.apache.kafka.streams.state.Stores;
import org.apache.kafka.streams.state.WindowStore;
import org.rocksdb.BlockBasedTableConfig;
import org.rocksdb.Cache;
import org.rocksdb.LRUCache;
import org.rocksdb.Options;
import org.rocksdb.WriteBufferManager;

/**
 * The join on a window store, which expires by dropping whole segments. Both stores have changelogs.
 * Streams has no transaction that spans files, so the output is at least once: files first, then offsets.
 */
public final class StreamsJoin {
    public static void main(String[] arguments) throws Exception {
        Task.serve(StreamsJoin::run);
    }

    static void run(Task task) throws Exception {
        Properties config = new Properties();
        task.table("streams").forEach(config::put);
        config.put("application.id", task.name);
        config.put("bootstrap.servers", task.broker);
        config.put("state.dir", task.state);
        config.put("num.stream.threads", Math.max(task.workers, (int) task.number("threads")));
        config.put("rocksdb.config.setter", Tuning.class);
        long buffered = task.number("buffered_bytes") / task.records.length / task.recordBytes;
        config.put("buffered.records.per.partition", (int) Math.max(16, buffered));

        var unfinished = new CountDownLatch((int) Arrays.stream(task.records).filter(n -> n > 0).count());
        var text = Serdes.String();
        var bytes = Serdes.ByteArray();
        Duration retention = Duration.ofMillis(task.windowMs + task.earlyMs + task.graceMs);
        var features = Stores.persistentWindowStore("features", retention, Duration.ofMillis(1), false);
        Topology topology = new Topology()
                .addSource("logs", text.deserializer(), bytes.deserializer(), task.featuresTopic, task.actionsTopic)
                .addProcessor("join", () -> new Partition(task, unfinished), "logs")
                .addStateStore(Stores.windowStoreBuilder(features, text, bytes), "join")
                .addStateStore(Stores.keyValueStoreBuilder(Stores.inMemoryKeyValueStore("notes"), text, bytes), "join");
        try (KafkaStreams streams = new KafkaStreams(topology, config)) {
            streams.setUncaughtExceptionHandler(error -> {
                error.printStackTrace();
                Runtime.getRuntime().halt(1);
                return null;
            });
            streams.start();
            unfinished.await();
        }
    }

    record Timer(long time, String key) {}

    static final class Partition implements Processor<String, byte[], Void, Void>, Join.State {
        private final Task task;
        private final CountDownLatch unfinished;
        private final Join join;
        private final PriorityQueue<Timer> timers = new PriorityQueue<>(Comparator.comparingLong(Timer::time));
        private ProcessorContext<Void, Void> context;
        private WindowStore<String, byte[]> features;
        private KeyValueStore<String, byte[]> notes;
        private String key;
        private long left;
        private File staged;
        private FileOutputStream file;
        private OutputStream output;

        Partition(Task task, CountDownLatch unfinished) {
            this.task = task;
            this.unfinished = unfinished;
            join = new Join(task, this);
        }

        @Override
        public void init(ProcessorContext<Void, Void> context) {
            this.context = context;
            features = context.getStateStore("features");
            notes = context.getStateStore("notes");
            left = task.records[context.taskId().partition()];
            try (var all = notes.all()) {
                all.forEachRemaining(note -> timers.add(new Timer(join.dueAt(new Join.Note(note.value)), note.key)));
            }
            context.schedule(Duration.ofMillis(task.number("commit_ms")), PunctuationType.WALL_CLOCK_TIME, now -> {
                publish();
                context.commit();
            });
        }

        @Override
        public void process(Record<String, byte[]> message) {
            try {
                // Streams hands over the two logs in order of time, so one clock serves for both.
                fireTimers(context.currentStreamTimeMs() - task.graceMs);
                key = message.key();
                if (context.recordMetadata().orElseThrow().topic().equals(task.featuresTopic)) {
                    join.onFeatures(key, message.timestamp(), message.value(), this::write);
                } else {
                    join.onAction(key, message.timestamp(), message.value(), this::write);
                }
                if (--left == 0) {
                    fireTimers(Long.MAX_VALUE);
                    unfinished.countDown();
                }
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }

        @Override
        public void close() {
            publish();
        }

        private void fireTimers(long clock) throws IOException {
            while (!timers.isEmpty() && timers.peek().time < clock) {
                Timer timer = timers.poll();
                key = timer.key;
                join.onTimer(key, timer.time, this::write);
            }
        }

        private void write(byte[][] record) {
            try {
                if (output == null) {
                    staged = new File(task.output + "/examples", UUID.randomUUID().toString());
                    file = new FileOutputStream(staged);
                    output = new BufferedOutputStream(file, 32 << 10);
                }
                for (byte[] piece : record) output.write(piece);
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }

        private void publish() {
            if (output == null) return;
            try (OutputStream closing = output) {
                closing.flush();
                file.getFD().sync();
                Files.move(staged.toPath(), new File(staged + ".tfrecord").toPath());
                output = null;
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }

        @Override
        public byte[] note() {
            return notes.get(key);
        }

        @Override
        public void setNote(byte[] value) {
            notes.put(key, value);
        }

        @Override
        public byte[] features(long time) {
            return features.fetch(key, time);
        }

        @Override
        public void setFeatures(long time, byte[] value) {
            features.put(key, value, time);
        }

        @Override
        public void clear() {
            notes.delete(key);
        }

        @Override
        public void wakeAt(long time) {
            timers.add(new Timer(time, key));
        }
    }

    /** One memory budget for all stores, as the Streams guide to memory advises. */
    public static final class Tuning implements RocksDBConfigSetter {
        private static final long MEMORY = Task.current.number("rocksdb_bytes");
        private static final Cache CACHE = new LRUCache(MEMORY);
        private static final WriteBufferManager MEMTABLES = new WriteBufferManager(MEMORY * 3 / 4, CACHE);

        @Override
        public void setConfig(String store, Options options, Map<String, Object> config) {
            options.setTableFormatConfig(((BlockBasedTableConfig) options.tableFormatConfig()).setBlockCache(CACHE));
            // Each partition has three segments. Once their memtables outgrow the budget, every put flushes a file.
            long share = MEMORY * 3 / 4 / (3 * Task.current.records.length);
            options.setWriteBufferManager(MEMTABLES);
            options.setWriteBufferSize(Math.min(Task.current.number("memtable_bytes"), share));
            options.setEnableBlobFiles(Task.current.flag("blob_files")).setMinBlobSize(1024);
            options.setUseDirectIoForFlushAndCompaction(Task.current.flag("direct_io"));
            options.setDisableAutoCompactions(!Task.current.flag("compaction"));
        }

        @Override
        public void close(String store, Options options) {}
    }
}
