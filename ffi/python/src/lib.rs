//! The native half of the Python package `onesided`. `onesided/_native.pyi` gives its types.

mod array;
mod awaiting;
mod batch;
mod buffer;
mod codes;
mod collective;
mod distributed;
mod dlpack;
mod element;
mod epoch;
mod error;
mod exposure;
mod layout;
mod operation;
mod request;
mod values;
mod wait;
mod window;
mod world;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        awaiting::Bell,
        batch::Batch,
        codes::{Distribution, Lock, Op},
        distributed::Array,
        epoch::Epoch,
        error::Error,
        layout::{Layout, Place},
        request::Request,
        window::Window,
        world::{World, init, init_with},
    };

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
