//! Compiles the little C that the crate needs.

fn main() {
    println!("cargo::rerun-if-changed=src/data/long_double.c");
    cc::Build::new().file("src/data/long_double.c").compile("onesided_long_double");
}
