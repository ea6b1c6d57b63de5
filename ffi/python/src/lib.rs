//! The native half of the Python package `onesided`. `onesided/_native.pyi` gives its types.

mod agent;
mod array;
mod awaiting;
mod batch;
mod buffer;
mod closing;
mod codes;
mod collective;
mod distributed;
mod dlpack;
mod element;
mod epoch;
mod error;
mod exit;
mod exposure;
mod layout;
mod list;
mod map;
mod operation;
mod peer;
mod remote;
mod request;
mod settings;
mod slot;
mod torch;
mod transfer;
mod unfreed;
mod values;
mod wait;
mod whole;
mod window;
mod world;

#[pyo3::pymodule]
mod _native {
    use std::path::PathBuf;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        agent::{Agent, Exposed},
        awaiting::{Bell, Pending},
        batch::Batch,
        codes::{Access, Distribution, Lock, Op},
        distributed::Array,
        dlpack::retype,
        epoch::Epoch,
        error::Error,
        layout::{Layout, Place},
        map::Map,
        peer::Peer,
        remote::Remote,
        request::Request,
        transfer::{Blocks, Transfer, TransferStats},
        whole::WholeCall,
        window::Window,
        world::{World, init, init_with},
    };

    /// Offers the UCX of the package `libucx`, without loading it.
    #[pymodule_init]
    fn find_ucx(module: &Bound<'_, PyModule>) -> PyResult<()> {
        let spec = module.py().import("importlib.util")?.call_method1("find_spec", ("libucx",))?;
        if let Ok(file) = spec.getattr("origin").and_then(|file| file.extract::<PathBuf>()) {
            ucx_sys::fall_back_on(file.with_file_name(""));
        }
        Ok(())
    }

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
