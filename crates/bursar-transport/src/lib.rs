//! Connections to bookies: framing, pooling, reply matching and timeouts.
