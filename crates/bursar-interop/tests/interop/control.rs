//! `INTEROP_CONTROL=1` puts Java bookies in the place of ours, to check what a test expects.

use bursar_interop::Kind;

pub fn kind_under_test() -> Kind {
    if std::env::var_os("INTEROP_CONTROL").is_some() { Kind::Java } else { Kind::Bursar }
}
