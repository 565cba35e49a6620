//! Seeded simulation of a whole Bursar cluster.
