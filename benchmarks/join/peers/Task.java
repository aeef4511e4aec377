import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.PropertyNamingStrategies;
import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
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

    /** Runs each task whose file is named on standard input, and then puts a file `done` beside it. */
    static void serve(Engine engine) {
        var json = new ObjectMapper().setPropertyNamingStrategy(PropertyNamingStrategies.SNAKE_CASE);
        try (var paths = new BufferedReader(new InputStreamReader(System.in))) {
            for (String path; (path = paths.readLine()) != null; ) {
                engine.run(current = json.readValue(new File(path), Task.class));
                Files.createFile(Path.of(path).resolveSibling("done"));
            }
        } catch (Throwable error) {
            error.printStackTrace();
            Runtime.getRuntime().halt(1); // The engine's threads would keep it alive.
        }
        Runtime.getRuntime().halt(0);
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
