package bursar.interop;

import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.LongFunction;
import org.apache.bookkeeper.client.AsyncCallback.AddCallback;
import org.apache.bookkeeper.client.BKException;
import org.apache.bookkeeper.client.BookKeeper;
import org.apache.bookkeeper.client.LedgerHandle;
import org.apache.bookkeeper.client.api.DigestType;
import org.apache.bookkeeper.client.api.LedgerEntries;
import org.apache.bookkeeper.client.api.LedgerEntry;
import org.apache.bookkeeper.client.api.LedgersIterator;
import org.apache.bookkeeper.client.api.ListLedgersResult;
import org.apache.bookkeeper.client.api.WriteHandle;

/** The benchmark's loads for the Java client. Each replies with the nanoseconds it took, and what it did. */
@SuppressWarnings("try") // Nothing interrupts these threads.
final class Loads {
    private static final byte[] PASSWORD = {};
    private static final int BATCH_ENTRIES = 1000;
    private static final int BATCHES_IN_FLIGHT = 8;

    private final BookKeeper client;
    private final Message request;
    private final Message reply;
    private long start;

    Loads(BookKeeper client, Message request, Message reply) {
        this.client = client;
        this.request = request;
        this.reply = reply;
    }

    void run() throws Exception {
        String load = request.nextText();
        switch (load) {
            case "append" -> append(request.nextInt(), request.nextLong(), payload(), request.nextInt());
            case "read" -> read();
            case "churn" -> churn(request.nextLong(), payload(), request.nextInt());
            case "recover" -> recover(request.nextLong());
            case "list" -> list();
            case "tail" -> tail();
            default -> throw new IllegalArgumentException("unknown load " + load);
        }
    }

    private void append(int ledgers, long count, byte[] payload, int window) throws Exception {
        List<LedgerHandle> handles = new ArrayList<>();
        while (handles.size() < ledgers) {
            handles.add((LedgerHandle) create().join());
        }
        Semaphore room = new Semaphore(window);
        AtomicInteger failure = new AtomicInteger(BKException.Code.OK);
        AddCallback done = (code, handle, entry, context) -> {
            if (code != BKException.Code.OK) {
                failure.set(code);
            }
            room.release();
        };
        startClock();
        for (long sent = 0; sent < count; sent++) {
            room.acquire();
            handles.get((int) (sent % ledgers)).asyncAddEntry(payload, done, null);
        }
        room.acquire(window);
        stopClock();
        if (failure.get() != BKException.Code.OK) {
            throw BKException.create(failure.get());
        }
        for (LedgerHandle handle : handles) {
            handle.close();
            reply.add(handle.getId());
        }
    }

    private void read() throws Exception {
        AtomicLong bytes = new AtomicLong();
        startClock();
        while (request.hasNext()) {
            try (LedgerHandle handle = open(request.nextLong())) {
                long end = handle.getLastAddConfirmed() + 1;
                pipeline((end + BATCH_ENTRIES - 1) / BATCH_ENTRIES, BATCHES_IN_FLIGHT, batch ->
                        readRange(handle, batch * BATCH_ENTRIES, Math.min(end, (batch + 1) * BATCH_ENTRIES), bytes));
            }
        }
        stopClock().add(bytes.get());
    }

    /** A bookie may answer with fewer entries than were asked for. */
    private static CompletableFuture<Void> readRange(LedgerHandle handle, long first, long end, AtomicLong bytes) {
        return handle.batchReadAsync(first, (int) (end - first), 0).thenCompose(batch -> {
            long next = first;
            long batchBytes = 0;
            try (LedgerEntries entries = batch) {
                for (LedgerEntry entry : entries) {
                    batchBytes += entry.getEntryBuffer().readableBytes();
                    next++;
                }
            }
            bytes.addAndGet(batchBytes);
            return next < end ? readRange(handle, next, end, bytes) : CompletableFuture.completedFuture(null);
        });
    }

    private void churn(long count, byte[] payload, int window) throws Exception {
        startClock();
        pipeline(count, window, number -> create().thenCompose(handle ->
                handle.appendAsync(payload).thenCompose(entry -> handle.closeAsync())));
        stopClock();
    }

    private void recover(long ledger) throws Exception {
        startClock();
        try (LedgerHandle handle = open(ledger)) {
            stopClock().add(handle.getLastAddConfirmed() + 1);
        }
    }

    private void list() throws Exception {
        long count = 0;
        startClock();
        try (ListLedgersResult listing = client.newListLedgersOp().execute().join()) {
            for (LedgersIterator ids = listing.iterator(); ids.hasNext(); ids.next()) {
                count++;
            }
        }
        stopClock().add(count);
    }

    private void tail() throws Exception {
        try (LedgerHandle writer = (LedgerHandle) create().join();
                LedgerHandle reader = client.openLedgerNoRecovery(
                        writer.getId(), BookKeeper.DigestType.CRC32C, PASSWORD)) {
            startClock();
            long[] latencies = Tailing.latencies(writer, reader, payload(), request);
            stopClock();
            for (long nanos : latencies) {
                reply.add(nanos);
            }
        }
    }

    private static void pipeline(long count, int window, LongFunction<CompletableFuture<Void>> begin)
            throws InterruptedException {
        Semaphore room = new Semaphore(window);
        List<CompletableFuture<Void>> all = new ArrayList<>();
        for (long number = 0; number < count; number++) {
            room.acquire();
            all.add(begin.apply(number).whenComplete((result, error) -> room.release()));
        }
        all.forEach(CompletableFuture::join);
    }

    private CompletableFuture<WriteHandle> create() {
        return client.newCreateLedgerOp().withEnsembleSize(3).withWriteQuorumSize(3).withAckQuorumSize(2)
                .withDigestType(DigestType.CRC32C).withPassword(PASSWORD).execute();
    }

    private LedgerHandle open(long ledger) throws Exception {
        return client.openLedger(ledger, BookKeeper.DigestType.CRC32C, PASSWORD);
    }

    private byte[] payload() {
        byte[] payload = new byte[request.nextInt()];
        new Random(0).nextBytes(payload);
        return payload;
    }

    private void startClock() {
        start = System.nanoTime();
    }

    private Message stopClock() {
        return reply.add(System.nanoTime() - start);
    }
}
