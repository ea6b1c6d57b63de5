//! A window as MPI sees it: the runtime's window, and all that MPI attaches to one.

use std::ffi::c_int;
use std::sync::Arc;

use onesided::raw::{self, SuspendedEpoch};
use parking_lot::Mutex;

use super::attachment::Attachments;
use super::attribute::Attributes;
use super::handler::Handler;
use super::hints::Hints;
use crate::blame::Blame;
use crate::group::Translations;
use crate::host::sys::MPI_Win;
use crate::team::Team;

pub struct Window {
    pub core: raw::Window,
    pub handle: MPI_Win,
    pub team: Arc<Team>,
    pub posted: Mutex<Translations>,
    pub started: Mutex<Translations>,
    pub attributes: Attributes,
    /// An access epoch that is open beside the runtime's.
    pub(super) suspended: Mutex<SuspendedEpoch>,
    pub(super) attachments: Mutex<Attachments>,
    pub(super) name: Mutex<Vec<u8>>,
    pub(super) hints: Mutex<Hints>,
    pub(super) handler: Mutex<Arc<Handler>>,
}

impl Blame for Window {
    fn has_default_handler(&self) -> bool {
        self.handler.lock().is_default()
    }

    fn call_handler(&self, code: c_int, text: &str) {
        let handler = Arc::clone(&self.handler.lock());
        handler.call(self.handle, code, text);
    }
}
