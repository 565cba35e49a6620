package bursar.interop;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Enumeration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.stream.Collectors;
import org.apache.bookkeeper.client.BKException;
import org.apache.bookkeeper.client.BookKeeper;
import org.apache.bookkeeper.client.BookKeeper.DigestType;
import org.apache.bookkeeper.client.BookKeeperAdmin;
import org.apache.bookkeeper.client.LedgerEntry;
import org.apache.bookkeeper.client.LedgerHandle;
import org.apache.bookkeeper.client.api.LedgerMetadata;
import org.apache.bookkeeper.conf.ClientConfiguration;
import org.apache.bookkeeper.conf.ServerConfiguration;
import org.apache.bookkeeper.meta.zk.ZKMetadataDriverBase;
import org.apache.bookkeeper.net.BookieId;
import org.apache.bookkeeper.proto.BookieProtocol;
import org.apache.bookkeeper.proto.checksum.DigestManager;
import org.apache.zookeeper.KeeperException.NoNodeException;
import org.apache.zookeeper.ZooKeeper;
import org.apache.zookeeper.data.Stat;

/** What one connection can ask for, and the client and ledger handles that it holds. */
final class Commands implements AutoCloseable {
    private final Map<Long, LedgerHandle> handles = new HashMap<>();
    private BookKeeper client;
    private Repair repair;

    void run(Message request, Message reply) throws Exception {
        String command = request.nextText();
        switch (command) {
            case "init-cluster" -> initCluster(request.nextText());
            case "connect" -> connect(request);
            case "node-owner" -> reply.add(nodeOwner(request.nextText()));
            case "delete-node" -> deleteNode(request.nextText());
            case "create" -> reply.add(create(request));
            case "open" -> open(request);
            case "fence-on" -> fenceOn(BookieId.parse(request.nextText()), request.nextLong(), request.nextBytes());
            case "catalog" -> Catalog.run(client, request, reply);
            case "metadata" -> metadata(request.nextLong(), reply);
            case "append" -> append(handle(request), request, reply);
            case "close" -> handle(request).close();
            case "read-lac" -> reply.add(handle(request).readLastConfirmed());
            case "read" -> addAll(reply, handle(request).readEntries(request.nextLong(), request.nextLong()));
            case "batch-read" -> addAll(reply,
                    handle(request).batchReadEntries(request.nextLong(), request.nextInt(), request.nextLong()));
            case "create-with" -> reply.add(Writing.create(client, request, handles));
            case "write" -> Writing.write(handle(request), request);
            case "force" -> reply.add(Writing.force(handle(request)));
            case "custom" -> Writing.custom(client, request.nextLong(), reply);
            case "bookie-info" -> Writing.bookieInfo(client, reply);
            case "entries-on" -> Writing.entriesOn(client, request, reply);
            case "tailing" -> Tailing.run(handle(request), request, reply);
            case "repair" -> repair.run(request, reply);
            case "load" -> new Loads(client, request, reply).run();
            default -> throw new IllegalArgumentException("unknown command " + command);
        }
    }

    @Override
    public void close() throws IOException {
        try {
            if (client != null) {
                client.close();
            }
        } catch (BKException | InterruptedException error) {
            throw new IOException(error);
        }
    }

    private static void initCluster(String uri) throws Exception {
        if (!BookKeeperAdmin.initNewCluster(new ServerConfiguration().setMetadataServiceUri(uri))) {
            throw new IllegalStateException(uri + " exists already");
        }
    }

    /** The ZooKeeper session that owns an ephemeral node, or 0 if there is no such node. */
    private long nodeOwner(String path) throws Exception {
        Stat stat = zooKeeper().exists(path, false);
        return stat == null ? 0 : stat.getEphemeralOwner();
    }

    private void deleteNode(String path) throws Exception {
        try {
            zooKeeper().delete(path, -1);
        } catch (NoNodeException gone) {
            // Its session has expired already.
        }
    }

    private ZooKeeper zooKeeper() {
        return ((ZKMetadataDriverBase) client.getMetadataClientDriver()).getZk();
    }

    private void connect(Message settings) throws Exception {
        ClientConfiguration conf = new ClientConfiguration();
        while (settings.hasNext()) {
            conf.setProperty(settings.nextText(), settings.nextText());
        }
        close();
        client = new BookKeeper(conf);
        repair = new Repair(client, conf);
    }

    private long create(Message request) throws Exception {
        LedgerHandle handle = client.createLedger(request.nextInt(), request.nextInt(), request.nextInt(),
                DigestType.valueOf(request.nextText()), request.nextBytes());
        handles.put(handle.getId(), handle);
        return handle.getId();
    }

    /** The digest named here is only a fallback: the client takes it from the metadata. */
    private void open(Message request) throws Exception {
        long ledger = request.nextLong();
        byte[] password = request.nextBytes();
        boolean recover = Boolean.parseBoolean(request.nextText());
        handles.put(ledger, recover
                ? client.openLedger(ledger, DigestType.CRC32, password)
                : client.openLedgerNoRecovery(ledger, DigestType.CRC32, password));
    }

    private void fenceOn(BookieId bookie, long ledger, byte[] password) throws Exception {
        CompletableFuture<Integer> code = new CompletableFuture<>();
        client.getClientCtx().getBookieClient().readEntry(bookie, ledger, BookieProtocol.LAST_ADD_CONFIRMED,
                (result, ledgerId, entryId, body, context) -> code.complete(result), null,
                BookieProtocol.FLAG_DO_FENCING, DigestManager.generateMasterKey(password));
        if (code.join() != BKException.Code.OK) {
            throw BKException.create(code.join());
        }
    }

    private void metadata(long ledger, Message reply) {
        LedgerMetadata metadata = client.getLedgerMetadata(ledger).join();
        reply.add(metadata.isClosed()).add(metadata.getLastEntryId()).add(metadata.getLength());
        metadata.getAllEnsembles().forEach((firstEntry, bookies) -> reply.add(firstEntry)
                .add(bookies.stream().map(BookieId::toString).collect(Collectors.joining(","))));
    }

    /** Pipelines the payloads. Replies with how many were acknowledged, then any first error. */
    private static void append(LedgerHandle handle, Message payloads, Message reply) {
        List<CompletableFuture<Long>> receipts = new ArrayList<>();
        while (payloads.hasNext()) {
            receipts.add(handle.appendAsync(payloads.nextBytes()));
        }
        int acknowledged = 0;
        List<String> errors = new ArrayList<>();
        for (CompletableFuture<Long> receipt : receipts) {
            try {
                receipt.join();
                acknowledged++;
            } catch (CompletionException error) {
                errors.add(Driver.describe(error));
            }
        }
        reply.add(acknowledged);
        errors.stream().limit(1).forEach(reply::add);
    }

    private LedgerHandle handle(Message request) {
        return handles.get(request.nextLong());
    }

    private static void addAll(Message reply, Enumeration<LedgerEntry> entries) {
        Collections.list(entries).forEach(entry -> reply.add(entry.getEntry()));
    }
}
