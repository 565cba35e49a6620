//! A bookie's admin routes, metrics and status page.
