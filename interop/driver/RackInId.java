package bursar.interop;

import org.apache.bookkeeper.client.RackawareEnsemblePlacementPolicy;
import org.apache.bookkeeper.net.BookieId;

/** The rack-aware policy, for bookies that share one host: the one with the id r1-a is in /r1. */
public final class RackInId extends RackawareEnsemblePlacementPolicy {
    @Override
    protected String resolveNetworkLocation(BookieId bookie) {
        return "/" + bookie.getId().split("-")[0];
    }
}
