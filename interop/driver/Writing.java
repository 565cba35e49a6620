package bursar.interop;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.bookkeeper.client.BookKeeper;
import org.apache.bookkeeper.client.LedgerHandle;
import org.apache.bookkeeper.client.api.CreateBuilder;
import org.apache.bookkeeper.client.api.DigestType;
import org.apache.bookkeeper.client.api.WriteAdvHandle;
import org.apache.bookkeeper.client.api.WriteFlag;
import org.apache.bookkeeper.net.BookieId;
import org.apache.bookkeeper.util.AvailabilityOfEntriesOfLedger;

/** The commands for chosen ids, deferred sync, custom metadata and questions to one bookie. */
final class Writing {
    private Writing() {
    }

    /** An id of -1 makes an ordinary writer, and any other an advanced one. */
    static long create(BookKeeper client, Message request, Map<Long, LedgerHandle> handles) {
        CreateBuilder builder = client.newCreateLedgerOp()
                .withEnsembleSize(request.nextInt())
                .withWriteQuorumSize(request.nextInt())
                .withAckQuorumSize(request.nextInt())
                .withDigestType(DigestType.CRC32C)
                .withPassword(request.nextBytes());
        long id = request.nextLong();
        if (Boolean.parseBoolean(request.nextText())) {
            builder.withWriteFlags(WriteFlag.DEFERRED_SYNC);
        }
        Map<String, byte[]> custom = new HashMap<>();
        while (request.hasNext()) {
            custom.put(request.nextText(), request.nextBytes());
        }
        builder.withCustomMetadata(custom);
        LedgerHandle handle = (LedgerHandle) (id < 0 ? builder : builder.makeAdv().withLedgerId(id)).execute().join();
        handles.put(handle.getId(), handle);
        return handle.getId();
    }

    /** Pipelines pairs of an entry id and a payload. */
    static void write(LedgerHandle handle, Message entries) {
        List<CompletableFuture<Long>> receipts = new ArrayList<>();
        while (entries.hasNext()) {
            receipts.add(((WriteAdvHandle) handle).writeAsync(entries.nextLong(), entries.nextBytes()));
        }
        receipts.forEach(CompletableFuture::join);
    }

    static long force(LedgerHandle handle) {
        handle.force().join();
        return handle.getLastAddConfirmed();
    }

    static void custom(BookKeeper client, long ledger, Message reply) {
        client.getLedgerMetadata(ledger).join().getCustomMetadata().forEach((key, value) -> reply.add(key).add(value));
    }

    static void bookieInfo(BookKeeper client, Message reply) throws Exception {
        client.getBookieInfo().forEach((bookie, info) ->
                reply.add(bookie).add(info.getTotalDiskSpace()).add(info.getFreeDiskSpace()));
    }

    /** Java's list can only be probed, so this goes on until it has found as many ids as the list counts. */
    static void entriesOn(BookKeeper client, Message request, Message reply) {
        AvailabilityOfEntriesOfLedger list = client.getClientCtx().getBookieClient()
                .getListOfEntriesOfLedger(BookieId.parse(request.nextText()), request.nextLong()).join();
        long left = list.getTotalNumOfAvailableEntries();
        for (long entry = 0; left > 0; entry++) {
            if (list.isEntryAvailable(entry)) {
                reply.add(entry);
                left--;
            }
        }
    }
}
