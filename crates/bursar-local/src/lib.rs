//! A Bursar cluster inside one process.
