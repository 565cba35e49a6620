//! A bookie: serves one store over BookKeeper's wire protocol.
