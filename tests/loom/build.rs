//! Makes the runtime's files in this package use loom's primitives.

fn main() {
    println!("cargo::rustc-cfg=loom");
}
