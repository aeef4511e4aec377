import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.SplittableRandom;
import java.util.function.Consumer;
import java.util.function.Predicate;

/** The join's rules for one key. The features are written once, and read only for an example. */
final class Join {
    /** What an engine keeps for the current key. */
    interface State {
        byte[] note() throws IOException;

        void setNote(byte[] note) throws IOException;

        byte[] features(long time) throws IOException;

        void setFeatures(long time, byte[] features) throws IOException;

        void clear() throws IOException;

        /** Asks for onTimer once both logs have passed this time by the grace. */
        void wakeAt(long time);
    }

    record Click(long time, String item) {}

    /** The small part of a key's state: the request's time, and the clicks. */
    static final class Note {
        static final long NO_REQUEST = -1;
        long time = NO_REQUEST;
        final List<Click> clicks = new ArrayList<>(1);

        Note(byte[] bytes) {
            if (bytes == null) return;
            ByteBuffer in = ByteBuffer.wrap(bytes);
            time = in.getLong();
            while (in.hasRemaining()) {
                long clickTime = in.getLong();
                byte[] item = new byte[in.getInt()];
                in.get(item);
                clicks.add(new Click(clickTime, new String(item, StandardCharsets.UTF_8)));
            }
        }

        byte[] bytes() {
            int most = 8;
            for (Click click : clicks) most += 12 + 3 * click.item.length();
            ByteBuffer out = ByteBuffer.allocate(most).putLong(time);
            for (Click click : clicks) {
                byte[] item = click.item.getBytes(StandardCharsets.UTF_8);
                out.putLong(click.time).putInt(item.length).put(item);
            }
            return Arrays.copyOf(out.array(), out.position());
        }
    }

    private final Task task;
    private final State state;
    private final Examples examples;
    private final boolean onAction;

    Join(Task task, State state) {
        this.task = task;
        this.state = state;
        examples = new Examples(task);
        onAction = task.emit.equals("on_action");
    }

    void onFeatures(String key, long time, byte[] features, Consumer<byte[][]> out) throws IOException {
        Note note = new Note(state.note());
        if (note.time != Note.NO_REQUEST) return; // A duplicate.
        note.time = time;
        state.setNote(note.bytes());
        state.setFeatures(time, features);
        state.wakeAt(dueAt(note));
        if (!onAction) return;
        for (Click click : note.clicks) {
            if (inWindow(time, click)) writeClick(key, time, features, click, out);
        }
    }

    void onAction(String key, long time, byte[] action, Consumer<byte[][]> out) throws IOException {
        String item = examples.clickedItem(action);
        if (item == null) return;
        Click click = new Click(time, item);
        Note note = new Note(state.note());
        if (onAction && note.time != Note.NO_REQUEST) {
            if (inWindow(note.time, click)) writeClick(key, note.time, state.features(note.time), click, out);
            return;
        }
        note.clicks.add(click);
        state.setNote(note.bytes());
        if (note.time == Note.NO_REQUEST) state.wakeAt(dueAt(note));
    }

    void onTimer(String key, long now, Consumer<byte[][]> out) throws IOException {
        byte[] stored = state.note();
        if (stored == null) return;
        Note note = new Note(stored);
        if (now < dueAt(note)) return;
        if (!onAction && note.time != Note.NO_REQUEST) close(key, note, out);
        state.clear();
    }

    /** When the window closes or, with no request yet, when none can come for the clicks. */
    long dueAt(Note note) {
        if (note.time != Note.NO_REQUEST) return note.time + task.windowMs;
        return note.clicks.stream().mapToLong(Click::time).max().orElseThrow() + task.earlyMs;
    }

    private boolean inWindow(long time, Click click) {
        return time - task.earlyMs <= click.time && click.time <= time + task.windowMs;
    }

    private void writeClick(String key, long time, byte[] features, Click click, Consumer<byte[][]> out)
            throws IOException {
        for (Examples.Subject subject : examples.subjects(features, click.item::equals)) {
            out.accept(examples.record(subject, key, time, true, 1, click.time));
        }
    }

    private void close(String key, Note note, Consumer<byte[][]> out) throws IOException {
        Set<String> clicked = new HashSet<>();
        for (Click click : note.clicks) {
            if (inWindow(note.time, click)) clicked.add(click.item);
        }
        Predicate<String> wanted = item -> clicked.contains(item) || sampled(key, item);
        if (task.itemFields.isEmpty() && !wanted.test("")) return;
        for (Examples.Subject subject : examples.subjects(state.features(note.time), wanted)) {
            boolean positive = clicked.contains(subject.item());
            float weight = positive ? 1 : (float) (1 / task.negativeRate);
            out.accept(examples.record(subject, key, note.time, positive, weight, null));
        }
    }

    private boolean sampled(String key, String item) {
        long ids = (long) key.hashCode() << 32 ^ item.hashCode() & 0xffffffffL;
        return new SplittableRandom(ids).nextDouble() < task.negativeRate;
    }
}
