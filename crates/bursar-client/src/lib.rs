//! An async client for Bursar and Apache BookKeeper clusters.
