//! Makes the runtime's files in this package use the simulated machine.

fn main() {
    println!("cargo::rustc-cfg=simulated");
    println!("cargo::rerun-if-changed=../../src/data/long_double.c");
    cc::Build::new().file("../../src/data/long_double.c").compile("onesided_long_double");
}
