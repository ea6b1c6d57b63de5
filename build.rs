//! Compiles the little C that the crate needs, and records which UCX headers the bindings came from.

fn main() {
    println!("cargo::rerun-if-changed=src/data/long_double.c");
    cc::Build::new().file("src/data/long_double.c").compile("onesided_long_double");

    let version = std::env::var("DEP_ONESIDED_UCX_VERSION").expect("ucx-sys reports its headers");
    println!("cargo::rustc-env=HEADERS_OF_UCX={version}");
}
