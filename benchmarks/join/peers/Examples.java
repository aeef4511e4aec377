import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import com.fasterxml.jackson.core.StreamReadFeature;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.function.Predicate;
import java.util.zip.CRC32C;

/**
 * Makes TFRecords. JSON streams straight into protobuf's wire format, with no objects between.
 * Serialized Examples merge when concatenated, so a record is a list of pieces, and none is copied.
 */
final class Examples {
    record Subject(String item, byte[] requestFields, byte[] itemFields) {}

    private static final JsonFactory JSON =
            JsonFactory.builder().enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER).build();
    private static final byte[] NONE = {};
    private static final int BYTES = 1, FLOATS = 2, INTS = 3;

    private final Task task;
    private final ByteBuffer values, request, item, labels = buffer(4096);

    Examples(Task task) {
        this.task = task;
        int most = (int) task.recordBytes * 4;
        values = buffer(most);
        request = buffer(most);
        item = buffer(most);
    }

    /** The item of a click, empty where there are no items. Null for any other action. */
    String clickedItem(byte[] action) throws IOException {
        String event = "", id = "";
        try (JsonParser json = JSON.createParser(action)) {
            json.nextToken();
            for (String name; (name = json.nextFieldName()) != null; json.skipChildren()) {
                json.nextToken();
                if (name.equals("event")) event = json.getText();
                if (name.equals("item")) id = json.getText();
            }
        }
        return event.equals("click") ? id : null;
    }

    List<Subject> subjects(byte[] features, Predicate<String> wanted) throws IOException {
        if (task.format.equals("example")) return List.of(new Subject("", features, NONE));
        List<Subject> items = new ArrayList<>();
        try (JsonParser json = JSON.createParser(features)) {
            json.nextToken();
            for (String name; (name = json.nextFieldName()) != null; ) {
                json.nextToken();
                if (name.equals("items")) readItems(json, wanted, items);
                else readField(json, name, task.fields, request);
            }
        }
        byte[] shared = example(request);
        if (task.itemFields.isEmpty()) return List.of(new Subject("", shared, NONE));
        items.replaceAll(subject -> new Subject(subject.item, shared, subject.itemFields));
        return items;
    }

    byte[][] record(Subject subject, String key, long time, boolean clicked, float weight, Long actionTime) {
        addText("join_key", key);
        addInt("join_time_ms", time);
        addInt("click", clicked ? 1 : 0);
        values.putFloat(weight);
        addFeature(labels, "sample_weight", FLOATS);
        if (!subject.item.isEmpty()) addText("join_item", subject.item);
        if (actionTime != null) addInt("join_action_time_ms", actionTime);
        byte[][] data = {subject.requestFields, subject.itemFields, example(labels)};
        byte[] length = buffer(8).putLong(data[0].length + data[1].length + data[2].length).array();
        byte[] header = buffer(12).put(length).put(checksum(length)).array();
        return new byte[][] {header, data[0], data[1], data[2], checksum(data)};
    }

    private void readItems(JsonParser json, Predicate<String> wanted, List<Subject> items) throws IOException {
        while (json.nextToken() == JsonToken.START_OBJECT) {
            String id = null;
            boolean skip = false;
            for (String name; (name = json.nextFieldName()) != null; ) {
                json.nextToken();
                if (name.equals("id")) skip = !wanted.test(id = json.getText());
                else if (skip) json.skipChildren();
                else readField(json, name, task.itemFields, item);
            }
            if (!skip) items.add(new Subject(id, null, example(item)));
            item.clear();
        }
    }

    private void readField(JsonParser json, String name, Map<String, String> types, ByteBuffer out)
            throws IOException {
        String type = types.get(name);
        if (type == null) {
            json.skipChildren();
            return;
        }
        int kind = type.equals("int") ? INTS : type.equals("float") ? FLOATS : BYTES;
        if (json.isExpectedStartArrayToken()) {
            while (json.nextToken() != JsonToken.END_ARRAY) readValue(json, kind);
        } else {
            readValue(json, kind);
        }
        addFeature(out, name, kind);
    }

    private void readValue(JsonParser json, int kind) throws IOException {
        if (kind == INTS) varint(values, json.getLongValue());
        else if (kind == FLOATS) values.putFloat((float) json.getDoubleValue());
        else text(values, json.getText());
    }

    private void addText(String name, String value) {
        text(values, value);
        addFeature(labels, name, BYTES);
    }

    private void addInt(String name, long value) {
        varint(values, value);
        addFeature(labels, name, INTS);
    }

    /** Moves the values into a map entry: name, then Feature, list and, for numbers, the packed field. */
    private void addFeature(ByteBuffer out, String name, int kind) {
        int size = values.position();
        int list = kind == BYTES ? size : fieldSize(size);
        field(out, 1, fieldSize(name.length()) + fieldSize(fieldSize(list)));
        text(out, name);
        field(out, 2, fieldSize(list));
        field(out, kind, list);
        if (kind != BYTES) field(out, 1, size);
        out.put(values.array(), 0, size);
        values.clear();
    }

    private static byte[] example(ByteBuffer entries) {
        ByteBuffer out = buffer(fieldSize(entries.position()));
        field(out, 1, entries.position());
        out.put(entries.flip());
        entries.clear();
        return out.array();
    }

    private static void text(ByteBuffer out, String text) {
        byte[] bytes = text.getBytes(StandardCharsets.UTF_8);
        field(out, 1, bytes.length);
        out.put(bytes);
    }

    private static void field(ByteBuffer out, int number, int size) {
        out.put((byte) (number << 3 | 2));
        varint(out, size);
    }

    private static int fieldSize(int size) {
        return 1 + (38 - Integer.numberOfLeadingZeros(size | 1)) / 7 + size;
    }

    private static void varint(ByteBuffer out, long number) {
        for (; (number & ~0x7fL) != 0; number >>>= 7) out.put((byte) (number | 0x80));
        out.put((byte) number);
    }

    private static byte[] checksum(byte[]... pieces) {
        CRC32C crc = new CRC32C();
        for (byte[] piece : pieces) crc.update(piece);
        return buffer(4).putInt(Integer.rotateRight((int) crc.getValue(), 15) + 0xa282ead8).array();
    }

    private static ByteBuffer buffer(int size) {
        return ByteBuffer.allocate(size).order(ByteOrder.LITTLE_ENDIAN);
    }
}
