//! Binds the `mpi.h` of the wrapper named by `MPICC`, and turns what it offers into `cfg`s.

use std::{env, fs, path::Path, process::Command};

/// Each `cfg`, and the declaration whose presence turns it on. The first three are the ABIs. One shim
/// serves all of MPICH's family, so that has the others whatever its header offers.
const OFFERS: [(&str, &str); 6] = [
    ("standard_abi", "const MPI_ABI_VERSION:"),
    ("open_mpi", "const OMPI_MAJOR_VERSION:"),
    ("mpich", "const MPICH_NUMVERSION:"),
    ("large_counts", "fn MPI_Put_c("),
    ("sessions", "fn MPI_Session_init("),
    ("status_arrays", "fn MPI_Request_get_status_all("),
];

fn main() {
    println!("cargo::rerun-if-env-changed=MPICC");
    let wrapper = env::var("MPICC").unwrap_or_else(|_| "mpicc".into());
    let shown = Command::new(&wrapper).arg("-show").output().unwrap_or_else(|cause| {
        panic!("cannot run {wrapper}: {cause}; set MPICC to the C wrapper of an MPI")
    });
    let words = shlex::split(&String::from_utf8_lossy(&shown.stdout)).unwrap_or_default();
    let flags = words.iter().filter(|flag| flag.starts_with("-I") || flag.starts_with("-D"));

    println!("cargo::rerun-if-changed=src/host/handles.c");
    cc::Build::new()
        .file("src/host/handles.c")
        .flags(flags.clone())
        .warnings_into_errors(true)
        .compile("handles");
    // With `defs`, a call of MPI that does not go through `host!` fails to link.
    println!(
        "cargo::rustc-cdylib-link-arg=-Wl,-z,defs,-z,nodelete,-Bsymbolic-functions,-soname,libonesided_mpi.so"
    );

    let bindings = bindgen::builder()
        .header("src/host/handles.h")
        .clang_args(flags)
        .allowlist_item("P?MPIX?_.*|MPIR_(Combiner_enum|Win_flavor|Win_model)|OMPI_MAJOR_VERSION|MPICH_NUMVERSION")
        .allowlist_function("onesided_handles")
        .rustified_enum("Family")
        .blocklist_function("P?MPI_(File|T)_.*")
        .default_macro_constant_type(bindgen::MacroTypeVariation::Signed)
        .prepend_enum_name(false)
        .layout_tests(false)
        .generate_comments(false)
        .formatter(bindgen::Formatter::None)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()
        .unwrap_or_else(|cause| panic!("cannot read the mpi.h of {wrapper}: {cause}"))
        .to_string();

    let packed = bindings.replace(' ', "");
    let declares = |declaration: &str| packed.contains(&declaration.replace(' ', ""));
    let hosts = &OFFERS[..3];
    let host = hosts.iter().find(|(_, declaration)| declares(declaration)).unwrap_or_else(|| {
        panic!("{wrapper} has neither Open MPI's ABI, nor MPICH's, nor the standard one")
    });
    for offer @ (cfg, declaration) in OFFERS {
        println!("cargo::rustc-check-cfg=cfg({cfg})");
        let is_offered = declares(declaration) || host.0 == "mpich";
        if offer == *host || (is_offered && !hosts.contains(&offer)) {
            println!("cargo::rustc-cfg={cfg}");
        }
    }
    // The constants of the standard ABI are in nameless enums. C makes them `int`, and bindgen not.
    let signed = |item: &str| match item.replace(' ', "").starts_with("pubtype_bindgen_ty_") {
        true => item.replace("c_uint", "c_int"),
        false => item.into(),
    };
    let bindings: String = bindings.split_inclusive(';').map(signed).collect();
    let out = env::var("OUT_DIR").expect("cargo sets OUT_DIR");
    fs::write(Path::new(&out).join("mpi.rs"), bindings).expect("OUT_DIR is writable");
}
