//! Each of an operator's tasks as one typed function.
