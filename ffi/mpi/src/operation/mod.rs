//! The ten one-sided operations.

mod exports;
mod issue;
mod plain;
mod shaped;
