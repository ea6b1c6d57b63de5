//! Another agent that this one has connected to by its metadata.
//!
//! It does not keep this agent alive, so transfers and notifications can outlast the program's handles.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use super::outbox::Outbox;
use crate::error::{Error, ErrorKind, Result, ensure, error};
use crate::platform::Mutex;
use crate::transport::{Engine, OpenRegion};

pub(crate) struct Contact {
    /// An empty region, whose grant lets this agent send notifications.
    pub door: OpenRegion,
    pub outbox: Mutex<Outbox>,
    /// Only transfers use them.
    pub regions: Mutex<Vec<OpenRegion>>,
    pub(super) is_closing: AtomicBool,
    /// Its transfers under way, and those of them that write or notify.
    pub(super) flights: AtomicUsize,
    pub(super) owed_flights: AtomicUsize,
    /// How many losses no call has reported, and the latest.
    untold: Mutex<(usize, Option<Error>)>,
}

impl Contact {
    pub(super) fn new(door: OpenRegion) -> Self {
        let outbox = Mutex::new(Outbox::new(door.peer.clone(), door.name().id));
        let (regions, is_closing, flights, owed_flights, untold) = Default::default();
        Self { door, outbox, regions, is_closing, flights, owed_flights, untold }
    }

    /// Fails if it takes no more work.
    pub fn check(&self) -> Result<()> {
        ensure!(!self.is_closing.load(SeqCst), Argument, "the peer has been closed");
        self.check_door()
    }

    fn check_door(&self) -> Result<()> {
        self.door.check().map_err(|error| match error.kind() {
            ErrorKind::Revoked => error!(PeerFailed, "{} has ended", self.door.peer.name),
            _ => error,
        })
    }

    /// Whether a write or a notification is on its way.
    pub(super) fn owes(&self) -> bool {
        self.owed_flights.load(SeqCst) > 0 || self.outbox.lock().unconfirmed() > 0
    }

    /// Fails all that is under way, and closes its regions.
    pub fn hang_up(&self, error: &Error, transport: &Engine) {
        self.is_closing.store(true, SeqCst);
        let regions = self.regions.lock().clone();
        regions.iter().chain([&self.door]).for_each(|region| transport.cancel(region, error));
        self.lose_notifications(transport);
    }

    /// For when its door has closed.
    pub(super) fn lose_notifications(&self, transport: &Engine) {
        let Err(error) = self.check_door() else { return };
        // A close that finds the outbox empty has to find the loss too.
        let mut outbox = self.outbox.lock();
        if outbox.fail(&error, transport) {
            self.note_loss(&error);
        }
    }

    /// False for what the program itself has given up.
    pub(super) fn note_loss(&self, error: &Error) -> bool {
        let is_loss = error.kind() != ErrorKind::Cancelled;
        if is_loss {
            let untold = &mut *self.untold.lock();
            *untold = (untold.0 + 1, Some(error.clone()));
        }
        is_loss
    }

    /// Takes note that a call has reported one loss.
    pub(super) fn tell_one(&self) {
        let (count, _) = &mut *self.untold.lock();
        *count = count.saturating_sub(1);
    }

    /// A loss that no call has reported, for a caller that does.
    pub fn tell_all(&self) -> Option<Error> {
        let (count, error) = std::mem::take(&mut *self.untold.lock());
        error.filter(|_| count > 0)
    }
}
