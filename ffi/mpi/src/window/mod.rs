//! A window as MPI sees it: the runtime's window, and all that MPI attaches to one.

mod attachment;
pub mod attribute;
mod create;
pub mod handler;
mod hints;
mod query;
pub mod table;

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use onesided::raw::{self, Shelf};
use onesided_c::onesided_window;
use parking_lot::Mutex;

use crate::group::Translations;
use crate::host::sys::MPI_Aint;
use crate::team::Team;

pub struct Window {
    raw: onesided_window,
    pub team: Arc<Team>,
    pub posted: Mutex<Translations>,
    pub started: Mutex<Translations>,
    /// An access epoch that is open beside the runtime's.
    pub shelf: Mutex<Shelf>,
    facts: Facts,
    attachments: Mutex<attachment::Attachments>,
    name: Mutex<Vec<u8>>,
    hints: Mutex<hints::Hints>,
    handler: Mutex<Arc<handler::Handler>>,
    /// In the order in which they were set.
    attributes: Mutex<Vec<attribute::Attribute>>,
}

/// The predefined attributes, to which the program gets pointers.
struct Facts {
    base: *mut c_void,
    size: MPI_Aint,
    unit: c_int,
    flavor: c_int,
    model: c_int,
}

impl Window {
    /// The handle as `libonesided` takes it.
    #[inline(always)]
    pub fn raw(&self) -> Option<&onesided_window> {
        Some(&self.raw)
    }

    /// The runtime's window, for the calls that `libonesided` lacks.
    pub fn core(&self) -> &raw::Window {
        self.raw.raw()
    }
}
