package bursar.interop;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.util.ArrayDeque;
import java.util.Queue;

/** A queue of byte strings. On the wire: their count, then each one's length and bytes. */
final class Message {
    private final Queue<byte[]> fields = new ArrayDeque<>();

    static Message read(DataInputStream in) throws IOException {
        Message message = new Message();
        for (int left = in.readInt(); left > 0; left--) {
            byte[] field = new byte[in.readInt()];
            in.readFully(field);
            message.add(field);
        }
        return message;
    }

    void write(DataOutputStream out) throws IOException {
        out.writeInt(fields.size());
        for (byte[] field : fields) {
            out.writeInt(field.length);
            out.write(field);
        }
        out.flush();
    }

    Message add(byte[] field) {
        fields.add(field);
        return this;
    }

    Message add(Object text) {
        return add(text.toString().getBytes(UTF_8));
    }

    boolean hasNext() {
        return !fields.isEmpty();
    }

    byte[] nextBytes() {
        return fields.remove();
    }

    String nextText() {
        return new String(nextBytes(), UTF_8);
    }

    int nextInt() {
        return Integer.parseInt(nextText());
    }

    long nextLong() {
        return Long.parseLong(nextText());
    }
}
