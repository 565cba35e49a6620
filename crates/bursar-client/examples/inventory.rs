//! Prints a cluster's bookies and ledgers, from a program without an async runtime.
//!
//!     cargo run -p bursar-client --example inventory -- METADATA_URI

use bursar_client::Error;
use bursar_client::blocking::Client;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let uri = std::env::args().nth(1).ok_or("give a URI, such as zk://zk1:2181/ledgers")?;
    let client = Client::connect(&uri)?;

    for bookie in client.bookies()?.writable {
        let info = client.bookie_info(&bookie)?;
        println!("bookie {bookie}: {} of {} bytes free", info.free_bytes, info.total_bytes);
    }
    for id in client.list_ledgers().ids()? {
        match client.ledger_metadata(id?) {
            Ok(ledger) => println!("ledger {}: {:?}", ledger.id, ledger.state),
            // Deleted since it was listed.
            Err(Error::NoSuchLedger { .. }) => {}
            Err(error) => return Err(error.into()),
        }
    }

    client.close();
    Ok(())
}
