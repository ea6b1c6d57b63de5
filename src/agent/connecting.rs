//! The start and the end of a contact.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::contact::Contact;
use super::imports::closed;
use super::message::Message;
use super::metadata::Metadata;
use super::running::Running;
use crate::error::{ErrorKind, Result};
use crate::wait::{Awaited, Wait};

impl Running {
    /// Opens an agent's door, and gives it this one's name.
    pub fn connect(self: &Arc<Self>, metadata: &Metadata, wait: Wait) -> Result<Arc<Contact>> {
        let door = self.open(&metadata.door, &metadata.elsewhere, wait)?.pass_on();
        let (runtime, contact) = (&self.runtime, Arc::new(Contact::new(door)));
        runtime.imports.lock().add_contact(&contact);
        // A close that has begun may have missed it.
        self.check_open()?;
        let (door, hello) = (&contact.door, Message::Hello { name: &runtime.name });
        // The lock keeps the door's grant from being given back in between.
        let imports = runtime.imports.lock();
        contact.check().map(|()| hello.send(door.name().id, &door.peer, &runtime.transport))?;
        drop(imports);
        runtime.send_queued();
        Ok(contact)
    }

    /// Waits for the transfers and notifications of contacts, and hangs up. If only reads are left at
    /// a timeout, they fail instead.
    pub(super) fn see_off(&self, contacts: &[Arc<Contact>], wait: Wait) -> Result<()> {
        let runtime = self.runtime()?;
        contacts.iter().for_each(|contact| contact.is_closing.store(true, SeqCst));
        let is_busy = |contact: &&Arc<Contact>| contact.flights.load(SeqCst) > 0 || contact.owes();
        if let Some(slowest) = contacts.iter().find(is_busy) {
            let others = &slowest.door.peer.name;
            let awaited = Awaited { others, silent: true, ..Awaited::call("close") };
            match runtime
                .wait(awaited, wait, || contacts.iter().find(is_busy).is_none().then_some(()))
            {
                Err(late)
                    if late.kind() == ErrorKind::Timeout
                        && !contacts.iter().any(|it| it.owes()) => {}
                outcome => outcome?,
            }
        }
        contacts.iter().for_each(|contact| contact.hang_up(&closed(), &runtime.transport));
        Ok(())
    }
}
