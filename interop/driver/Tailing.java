package bursar.interop;

import java.nio.ByteBuffer;
import java.util.Collections;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.LockSupport;
import org.apache.bookkeeper.client.LedgerHandle;
import org.apache.bookkeeper.client.api.LastConfirmedAndEntry;
import org.apache.bookkeeper.client.api.LedgerEntries;
import org.apache.bookkeeper.client.api.LedgerEntry;

/** The commands for following an open ledger, and the benchmark's tailing reader. */
@SuppressWarnings("try") // Nothing interrupts these threads.
final class Tailing {
    /** Short, since a bookie that is behind the reader may not wake a poll before it runs out. */
    private static final long POLL_MILLIS = 50;

    private Tailing() {
    }

    static void run(LedgerHandle handle, Message request, Message reply) throws Exception {
        String command = request.nextText();
        switch (command) {
            case "known-lac" -> reply.add(handle.getLastAddConfirmed());
            case "explicit-lac" -> reply.add(handle.readExplicitLastConfirmed());
            case "poll" -> poll(handle, request.nextLong(), request.nextLong(), reply);
            case "unconfirmed" -> Collections
                    .list(handle.readUnconfirmedEntries(request.nextLong(), request.nextLong()))
                    .forEach(entry -> reply.add(entry.getEntry()));
            default -> throw new IllegalArgumentException("unknown command " + command);
        }
    }

    private static void poll(LedgerHandle handle, long entry, long millis, Message reply) throws Exception {
        try (LastConfirmedAndEntry found = handle.readLastAddConfirmedAndEntry(entry, millis, false)) {
            reply.add(found.getLastAddConfirmed());
            if (found.hasEntry()) {
                reply.add(found.getEntry().getEntryBytes());
            }
        }
    }

    /**
     * Appends entries that carry their time of sending, at a steady pace, and returns how many
     * nanoseconds each took to reach the reader.
     */
    static long[] latencies(LedgerHandle writer, LedgerHandle reader, byte[] payload, Message request)
            throws Exception {
        long[] latencies = new long[request.nextInt()];
        long gapNanos = request.nextLong();
        boolean parallel = request.nextInt() != 0;
        // A poll fails on a ledger that bookies have not heard of.
        long first = writer.append(payload) + 1;
        CompletableFuture<Void> sent = CompletableFuture.runAsync(
                () -> send(writer, payload, latencies.length, gapNanos), work -> new Thread(work).start());
        for (long next = first; next < first + latencies.length;) {
            if (next <= reader.getLastAddConfirmed()) {
                try (LedgerEntries entries = reader.read(next, reader.getLastAddConfirmed())) {
                    for (LedgerEntry entry : entries) {
                        latencies[(int) (next++ - first)] = age(entry);
                    }
                }
                continue;
            }
            try (LastConfirmedAndEntry found = reader.readLastAddConfirmedAndEntry(next, POLL_MILLIS, parallel)) {
                if (found.hasEntry()) {
                    latencies[(int) (next++ - first)] = age(found.getEntry());
                }
            }
        }
        sent.join();
        return latencies;
    }

    private static void send(LedgerHandle writer, byte[] payload, int count, long gapNanos) {
        long due = System.nanoTime();
        for (int left = count; left > 0; left--) {
            due += gapNanos;
            LockSupport.parkNanos(due - System.nanoTime());
            writer.appendAsync(ByteBuffer.wrap(payload.clone()).putLong(System.nanoTime()).array());
        }
    }

    private static long age(LedgerEntry entry) {
        return System.nanoTime() - entry.getEntryBuffer().readLong();
    }
}
