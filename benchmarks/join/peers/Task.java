import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.PropertyNamingStrategies;
import java.io.File;
import java.io.Serializable;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;

/** One run of the join, as contestants.py describes it. */
public final class Task implements Serializable {
    /** For the RocksDB settings, whose classes the engines create by name. */
    static volatile Task current;

    public String name, broker, featuresTopic, actionsTopic, format, emit, output, state;
    public long[] records;
    public long recordBytes, bytes, windowMs, earlyMs, graceMs;
    public int workers;
    public double negativeRate;
    public Map<String, String> fields, itemFields;
    public Map<String, Object> settings;

    interface Engine {
        void run(Task task) throws Exception;
    }

    /** Runs the tasks in one JVM. All but the last only warm it up. */
    static void runAll(String path, Engine engine) throws Exception {
        Task[] tasks = new ObjectMapper()
                .setPropertyNamingStrategy(PropertyNamingStrategies.SNAKE_CASE)
                .readValue(new File(path), Task[].class);
        for (int n = 0; n < tasks.length - 1; n++) {
            engine.run(current = tasks[n]);
        }
        new ProcessBuilder("sync").start().waitFor();
        Files.createFile(Path.of("warm"));
        engine.run(current = tasks[tasks.length - 1]);
        Runtime.getRuntime().halt(0); // Shutting down is no part of the join.
    }

    boolean flag(String key) {
        return (Boolean) settings.get(key);
    }

    long number(String key) {
        return ((Number) settings.get(key)).longValue();
    }

    Map<String, String> table(String key) {
        Map<String, String> entries = new HashMap<>();
        ((Map<?, ?>) settings.get(key)).forEach((name, value) -> entries.put((String) name, value.toString()));
        return entries;
    }
}
