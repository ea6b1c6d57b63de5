//! Generates the bindings from the installed UCX headers.

use std::env;
use std::path::PathBuf;

/// Everything here exists in UCX 1.13, so bindings made from any later headers run on any other.
const FUNCTIONS: &[&str] = &[
    "ucp_am_send_nbx",
    "ucp_atomic_op_nbx",
    "ucp_cleanup",
    "ucp_config_(read|modify|print|release)",
    "ucp_context_(print_info|query)",
    "ucp_ep_(create|close_nbx|flush_nbx|rkey_unpack)",
    "ucp_get_version(_string)?",
    "ucp_init_version",
    "ucp_mem_(map|unmap)",
    "ucp_(put|get)_nbx",
    "ucp_request_(check_status|free)",
    "ucp_rkey_(pack|buffer_release|destroy)",
    "ucp_worker_(create|destroy|progress|arm|get_efd|set_am_recv_handler)",
    "ucp_worker_(get|release)_address",
    "ucs_status_string",
];

/// Enums that the functions take as plain integers.
const FLAGS: &str = "ucp_(.*_field|feature|op_attr_t|am_cb_flags|send_am_flags|dt_type)\
                     |ucp_(worker_flags_t|am_recv_attr_t|send_callback_t)";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let bindings = bindgen::builder()
        .header_contents("ucx.h", "#include <ucp/api/ucp.h>")
        .clang_args(include_dirs()?.iter().map(|dir| format!("-I{}", dir.display())))
        .allowlist_function(FUNCTIONS.join("|"))
        .allowlist_type(FLAGS)
        .allowlist_var("UCP_API_(MAJOR|MINOR)|UCP_MEM_MAP_PROT_.*")
        // A newer library returns values that these headers lack, so enums stay integers.
        .default_enum_style(bindgen::EnumVariation::Consts)
        .prepend_enum_name(false)
        .derive_default(true)
        .generate_comments(false)
        .opaque_type("_IO_FILE")
        .dynamic_library_name("Ucp")
        .dynamic_link_require_all(true)
        .wrap_unsafe_ops(true)
        .formatter(bindgen::Formatter::None)
        .generate()?
        .to_string();
    let call = "{ unsafe { (self . ";
    assert!(bindings.contains(call), "bindgen writes its calls in a new way");
    let bindings = bindings
        .replace(call, "{ let _traps = crate::traps::Masked::new(); unsafe { (self . ")
        .replace("pub unsafe fn uc", "#[inline] pub unsafe fn uc");

    let constant = |name| {
        let value = bindings.split_once(name).and_then(|(_, rest)| rest.split(['=', ';']).nth(1));
        value.map(str::trim).ok_or(format!("the UCX headers do not define {name}"))
    };
    println!(
        "cargo::metadata=version={}.{}",
        constant("UCP_API_MAJOR")?,
        constant("UCP_API_MINOR")?
    );
    Ok(std::fs::write(PathBuf::from(env::var("OUT_DIR")?).join("ucp.rs"), &bindings)?)
}

/// A change of `UCX_DIR` asks for no rebuild: it chooses the library when the program runs.
fn include_dirs() -> Result<Vec<PathBuf>, String> {
    if let Some(prefix) = env::var_os("UCX_DIR").filter(|prefix| !prefix.is_empty()) {
        let include = PathBuf::from(prefix).join("include");
        if include.join("ucp/api/ucp.h").exists() {
            return Ok(vec![include]);
        }
    }
    match pkg_config::Config::new().atleast_version("1.13").cargo_metadata(false).probe("ucx") {
        Ok(ucx) => Ok(ucx.include_paths),
        Err(cause) => {
            eprintln!("{cause}");
            Err("no headers of UCX 1.13 or later: install libucx-dev, or set UCX_DIR".into())
        }
    }
}
