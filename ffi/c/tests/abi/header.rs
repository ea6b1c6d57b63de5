//! The committed header is what the source generates, and its codes mean what they are named.

use std::path::Path;
use std::{env, fs};

use onesided::raw::{Element, Op};

use crate::ROOT;

fn generate() -> String {
    let root = Path::new(ROOT);
    let bindings = cbindgen::Builder::new()
        .with_config(cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap())
        .with_src(root.join("src/lib.rs"))
        .generate()
        .unwrap();
    let mut header = Vec::new();
    bindings.write(&mut header);
    String::from_utf8(header).unwrap()
}

#[test]
fn the_header_is_current() {
    let path = Path::new(ROOT).join("include/onesided.h");
    if env::var_os("UPDATE_HEADER").is_some() {
        fs::write(&path, generate()).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == generate(), "stale header: run `make header`");
}

/// The codes are converted by number, so reordering the runtime's enums would break the ABI.
#[test]
fn every_element_and_op_has_its_constant() {
    let header = generate().replace('_', "");
    let elements =
        (0..=u8::MAX).filter_map(|code| Some(format!("{:?} {code}", Element::from_code(code)?)));
    let ops = (0..=u8::MAX).filter_map(|code| Some(format!("{:?} {code}", Op::from_code(code)?)));
    for constant in elements.chain(ops) {
        let line = format!("#define ONESIDED{}\n", constant.to_uppercase());
        assert!(header.contains(&line), "the header lacks {constant}");
    }
}
