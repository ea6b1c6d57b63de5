//! Clients that connect and are killed cost a server nothing. `CLIENTS` sets their number.

use std::{env, thread};

use crate::support::{Child, Role, Way, eventually};

const WARM_UP: usize = 4;

fn stays_flat(way: Way) {
    let clients = env::var("CLIENTS").map_or(12, |clients| clients.parse().unwrap());
    let (server, handle) = Child::owner(way);
    let kill = |count: usize| {
        let role = |client: usize| if client % 4 == 3 { Role::Writer } else { Role::Reader };
        thread::scope(|threads| {
            for first in 0..2 {
                let handle = &handle;
                let one = move |client| drop(Child::at_work(role(client), way, handle));
                threads.spawn(move || (first..count).step_by(2).for_each(one));
            }
        })
    };
    // UCX makes a timer for its first peer.
    let descriptors = server.descriptors() + usize::from(way == Way::Rdma);
    let settle = || {
        eventually("the descriptors are as before", || server.descriptors() <= descriptors);
        (server.mappings(), server.resident_kib())
    };
    kill(WARM_UP);
    let before = settle();
    kill(clients);
    let after = settle();
    println!(
        "{way:?}, {clients} clients: {descriptors} descriptors, and mappings and KiB from {before:?} to {after:?}"
    );
    // The allocators keep what the busiest moment needed. A client's buffers alone are 500 KiB.
    assert!(after.0 <= before.0 + 8 && after.1 <= before.1 + 2048, "{before:?} to {after:?}");
}

#[test]
fn killed_clients_leave_nothing_behind_when_mapped() {
    stays_flat(Way::Mapped);
}

#[test]
fn killed_clients_leave_nothing_behind_on_rings() {
    stays_flat(Way::Rings);
}

#[test]
fn killed_clients_leave_nothing_behind_over_tcp() {
    stays_flat(Way::Tcp);
}

#[test]
fn killed_clients_leave_nothing_behind_on_rdma() {
    stays_flat(Way::Rdma);
}
