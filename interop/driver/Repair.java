package bursar.interop;

import org.apache.bookkeeper.client.BookKeeper;
import org.apache.bookkeeper.conf.ClientConfiguration;
import org.apache.bookkeeper.conf.ServerConfiguration;
import org.apache.bookkeeper.meta.LedgerUnderreplicationManager;
import org.apache.bookkeeper.replication.AuditorElector;
import org.apache.bookkeeper.replication.ReplicationWorker;

/** The two halves of BookKeeper's autorecovery, each by itself, and a worker's lock. */
final class Repair {
    private final BookKeeper client;
    private final ServerConfiguration settings;
    private AuditorElector elector;
    private LedgerUnderreplicationManager queue;

    Repair(BookKeeper client, ClientConfiguration conf) {
        this.client = client;
        settings = new ServerConfiguration(conf);
        settings.setRwRereplicateBackoffMs(10);
        settings.setAuditorPeriodicCheckInterval(0);
    }

    void run(Message request, Message reply) throws Exception {
        String command = request.nextText();
        switch (command) {
            case "stand" -> {
                elector = new AuditorElector(request.nextText(), settings);
                elector.start();
            }
            case "auditor" -> reply.add(elector.getCurrentAuditor());
            case "resign" -> elector.shutdown();
            case "start-worker" -> new ReplicationWorker(settings).start();
            case "lock" -> {
                queue = client.getLedgerManagerFactory().newLedgerUnderreplicationManager();
                reply.add(queue.getLedgerToRereplicate());
            }
            case "unlock" -> queue.releaseUnderreplicatedLedger(request.nextLong());
            default -> throw new IllegalArgumentException("unknown command " + command);
        }
    }
}
