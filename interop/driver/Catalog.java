package bursar.interop;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.bookkeeper.client.BookKeeper;
import org.apache.bookkeeper.client.LedgerMetadataBuilder;
import org.apache.bookkeeper.client.api.DigestType;
import org.apache.bookkeeper.client.api.LedgerMetadata;
import org.apache.bookkeeper.client.api.LedgersIterator;
import org.apache.bookkeeper.client.api.ListLedgersResult;
import org.apache.bookkeeper.meta.LedgerUnderreplicationManager;
import org.apache.bookkeeper.net.BookieId;

/** Commands that concern only the metadata store. */
final class Catalog {
    private Catalog() {
    }

    static void run(BookKeeper client, Message request, Message reply) throws Exception {
        String command = request.nextText();
        switch (command) {
            case "list" -> list(client, reply);
            case "store" -> store(client, request);
            case "describe" -> describe(client.getLedgerMetadata(request.nextLong()).join(), reply);
            case "mark", "try-lock" -> repair(client, command, request, reply);
            default -> throw new IllegalArgumentException("unknown command " + command);
        }
    }

    @SuppressWarnings("try") // BookKeeper declares that closing a listing may throw anything.
    private static void list(BookKeeper client, Message reply) throws Exception {
        try (ListLedgersResult result = client.newListLedgersOp().execute().join()) {
            for (LedgersIterator ids = result.iterator(); ids.hasNext();) {
                reply.add(ids.next());
            }
        }
    }

    private static void store(BookKeeper client, Message request) {
        long id = request.nextLong();
        LedgerMetadataBuilder ledger = LedgerMetadataBuilder.create().withId(id)
                .withMetadataFormatVersion(request.nextInt())
                .withEnsembleSize(1).withWriteQuorumSize(1).withAckQuorumSize(1)
                .withDigestType(DigestType.CRC32C).withPassword(new byte[0])
                .newEnsembleEntry(0, List.of(BookieId.parse(request.nextText())))
                .withClosedState().withLastEntryId(request.nextLong()).withLength(request.nextLong());
        Map<String, byte[]> custom = new HashMap<>();
        while (request.hasNext()) {
            custom.put(request.nextText(), request.nextBytes());
        }
        client.getLedgerManager().createLedgerMetadata(id, ledger.withCustomMetadata(custom).build()).join();
    }

    /** Replies with what {@link #store} takes after the id. */
    private static void describe(LedgerMetadata ledger, Message reply) {
        reply.add(ledger.getMetadataFormatVersion()).add(ledger.getEnsembleAt(0).get(0))
                .add(ledger.getLastEntryId()).add(ledger.getLength());
        new TreeMap<>(ledger.getCustomMetadata()).forEach((key, value) -> reply.add(key).add(value));
    }

    private static void repair(BookKeeper client, String command, Message request, Message reply) throws Exception {
        try (LedgerUnderreplicationManager queue =
                client.getLedgerManagerFactory().newLedgerUnderreplicationManager()) {
            if (command.equals("mark")) {
                queue.markLedgerUnderreplicated(request.nextLong(), request.nextText());
            } else {
                reply.add(queue.pollLedgerToRereplicate());
            }
        }
    }
}
