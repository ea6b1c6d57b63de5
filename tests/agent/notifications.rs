//! Notifications with a payload.

use std::thread;

use harness::process::stop;
use onesided::{Agent, ErrorKind, Result};

use crate::support::{Child, Way, assert_fails, on_every_way};
use crate::transfers::{BRIEFLY, NOW, Whole};

#[test]
fn they_arrive_whole_and_in_order_with_the_name_of_their_sender() {
    on_every_way(|way| {
        let (receiver, sender) = (way.agent(), Agent::start(&way.config().name("decode 1"))?);
        let peer = sender.connect(&receiver.metadata()?, NOW)?;
        let payload = |len: usize| Vec::from_iter((0..len).map(|index| (index % 251) as u8));
        let payloads = [0, 1, 8 << 10, (8 << 10) + 1, 1 << 20].map(payload);
        payloads.iter().try_for_each(|payload| peer.notify(payload, NOW))?;
        peer.flush(NOW)?;
        let heard = receiver.notifications()?;
        assert!(heard.iter().map(|it| &it.payload).eq(&payloads));
        assert!(heard.iter().all(|it| it.sender == "decode 1"));
        assert_fails(receiver.wait_notifications(BRIEFLY), ErrorKind::Timeout, "a peer");

        assert_fails(peer.notify(&vec![0; (16 << 20) + 1], NOW), ErrorKind::Argument, "16 MiB");
        // A sender that is merely dropped still delivers.
        peer.notify(&vec![1; 16 << 20], NOW)?;
        drop((peer, sender));
        assert_eq!(receiver.wait_notifications(NOW)?[0].payload.len(), 16 << 20);
        Ok(())
    });
}

#[test]
fn a_full_inbox_holds_up_its_sender_and_loses_nothing() {
    on_every_way(|way| {
        let (receiver, sender) = (Agent::start(&way.config().in_flight(64 << 10))?, way.agent());
        let peer = sender.connect(&receiver.metadata()?, NOW)?;
        (0..4).try_for_each(|index| peer.notify(&[index; 16 << 10], NOW))?;
        assert_fails(peer.notify(b"refused", BRIEFLY), ErrorKind::Timeout, "to take earlier");
        let mut firsts = Vec::new();
        thread::scope(|scope| {
            let sending =
                scope.spawn(|| (4..60).try_for_each(|it| peer.notify(&[it; 16 << 10], NOW)));
            let executor = tokio::runtime::Builder::new_current_thread().build().unwrap();
            while firsts.len() < 60 {
                let heard = executor.block_on(receiver.next_notifications())?;
                firsts.extend(heard.iter().map(|it| it.payload[0]));
            }
            sending.join().unwrap()
        })?;
        assert_eq!(firsts, Vec::from_iter(0..60));
        Ok(())
    });
}

#[test]
fn a_full_inbox_holds_up_only_the_transfers_that_notify() -> Result<()> {
    let (_child, metadata) = Child::peer(Way::Tcp);
    let whole = Whole::new(Way::Tcp, &metadata)?;
    whole.peer.notify(&vec![0; 8 << 20], NOW)?;
    let (held, free) = (whole.read()?, whole.read()?);
    held.post_and_notify(b"read")?;
    free.post()?;
    free.wait(NOW)?;
    assert!(!held.test()? && held.cancel(NOW)?);
    whole.peer.abort();
    assert_fails(held.wait(NOW), ErrorKind::Cancelled, "given up");
    Ok(())
}

#[test]
fn the_loss_of_one_is_reported_once() -> Result<()> {
    let (child, metadata) = Child::peer(Way::Tcp);
    let (first, second) = (Way::Tcp.agent(), Way::Tcp.agent());
    let peer = first.connect(&metadata, NOW)?;
    let forgotten = second.connect(&metadata, NOW)?;
    stop(child.id());
    peer.notify(b"lost", NOW)?;
    forgotten.notify(b"lost", NOW)?;
    drop((forgotten, child));
    assert_fails(peer.flush(NOW), ErrorKind::PeerFailed, "flush");
    assert_fails(second.close(NOW), ErrorKind::PeerFailed, "close");
    first.close(NOW)
}

#[test]
fn a_close_ends_the_wait_for_one() -> Result<()> {
    let agent = Way::Mapped.agent();
    thread::scope(|scope| {
        let waiting = scope.spawn(|| agent.wait_notifications(NOW));
        agent.close(NOW)?;
        assert_fails(waiting.join().unwrap(), ErrorKind::Argument, "closed");
        Ok(())
    })
}
