package bursar.interop;

import java.util.List;
import org.apache.bookkeeper.net.DNSToSwitchMapping;

/** A rack for each advertised host. A script gets only addresses, and all bookies here share one. */
public final class Racks implements DNSToSwitchMapping {
    @Override
    public List<String> resolve(List<String> hosts) {
        return hosts.stream().map(host -> "/" + host).toList();
    }

    @Override
    public void reloadCachedMappings() {
        // Nothing is cached.
    }
}
