//! Tests of the header, and of the C programs in `tests/c` and `examples`.

mod header;
mod programs;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
