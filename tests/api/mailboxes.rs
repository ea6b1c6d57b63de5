//! Mailboxes: generated programs, and how a drain ends.

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};

use harness::Setup;
use onesided::{ErrorKind, Op};

use crate::model::mailbox;
use crate::support::{impatient, meet, on, refused, right, setting, within};

const BOTH_LINKS: &[Setup] = &[Setup::AUTO, Setup::AUTO_TCP];

#[test]
fn each_item_is_handled_once() {
    on(3, |world| {
        (0..setting("CASES", 3)).try_for_each(|seed| mailbox::check(world, seed, 12_000))
    });
}

#[test]
fn a_failure_on_one_rank_ends_the_drain_on_all() {
    within(harness::job(3).only(BOTH_LINKS), |world| {
        // Items go round for ever, so only the failure can end it.
        for panics in [false, true] {
            let (mut mailbox, is_culprit) = (world.mailbox::<u32>()?, world.rank() == 1);
            (0..5000).try_for_each(|_| mailbox.send(right(world), 0))?;
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                mailbox.drain_fallible(|hops, out| -> Result<(), Box<dyn Error>> {
                    if is_culprit && hops == 4 {
                        assert!(!panics);
                        "four".parse::<u8>()?;
                    }
                    Ok(out.send(right(world), hops + 1)?)
                })
            }));
            assert_eq!(outcome.is_err(), panics && is_culprit);
            let words = ["rank 1 gave up", if panics { "panicked" } else { "invalid digit" }];
            if let Ok(outcome) = outcome {
                match outcome.unwrap_err().downcast::<onesided::Error>() {
                    Ok(told) => refused::<()>(Err(*told), ErrorKind::Protocol, &words),
                    Err(own) => assert!(is_culprit && own.is::<std::num::ParseIntError>()),
                }
            }
            refused(mailbox.send(0, 0), ErrorKind::Protocol, &words);
            refused(mailbox.drain(|_, _| Ok(())), ErrorKind::Protocol, &words);
        }
        mailbox::check(world, 0, 100)
    });
}

#[test]
fn a_source_cannot_hide_its_handlers_failure() {
    within(harness::job(2).only(&[Setup::AUTO]), |world| {
        let mut mailbox = world.mailbox::<u64>()?;
        let outcome = mailbox.exchange(
            |out| {
                let _ =
                    catch_unwind(AssertUnwindSafe(|| (0..5000).try_for_each(|n| out.send(0, n))));
                Ok(())
            },
            |_, _| panic!("it is caught"),
        );
        refused(outcome, ErrorKind::Protocol, &["rank 0 gave up", "panicked"]);
        Ok(())
    });
}

#[test]
fn a_timeout_ends_the_drain_on_the_late_rank_too() {
    within(impatient(2).only(&[Setup::AUTO]), |world| {
        let mut mailbox = world.mailbox::<u8>()?;
        if world.rank() == 0 {
            let words = ["rank 1", "has ended a mailbox"];
            refused_for_good(mailbox.drain(|_, _| Ok(())), ErrorKind::Timeout, &words);
        }
        meet(world.rank(), "timed out")?;
        let words = ["rank 0", "timed out"];
        refused_for_good(mailbox.drain(|_, _| Ok(())), ErrorKind::Protocol, &words);
        Ok(())
    });
}

#[test]
fn a_source_is_told_that_its_timeout_is_final() {
    within(impatient(2).only(&[Setup::AUTO]), |world| {
        let mut mailbox = world.mailbox::<[u8; 1024]>()?;
        if world.rank() == 0 {
            let outcome = mailbox.exchange(
                |out| (0..100_000).try_for_each(|_| out.send(1, [0; 1024])),
                |_, _| Ok(()),
            );
            refused_for_good(outcome, ErrorKind::Timeout, &["exchange", "has ended a mailbox"]);
        }
        meet(world.rank(), "timed out")
    });
}

fn refused_for_good(outcome: onesided::Result<()>, kind: ErrorKind, words: &[&str]) {
    assert!(!format!("{outcome:?}").contains("may be repeated"), "{outcome:?}");
    refused(outcome, kind, words);
}

#[test]
fn bad_input_is_refused_and_costs_no_item() {
    within(harness::job(2).only(&[Setup::AUTO]), |world| {
        let unlike = if world.rank() == 0 {
            world.mailbox::<u64>().map(drop)
        } else {
            world.mailbox::<f64>().map(drop)
        };
        refused(unlike, ErrorKind::Argument, &["mailbox of u64", "mailbox of f64"]);

        let reversed = world.subgroup(&[1, 0], 0)?;
        let (mut mailbox, mut sum) = (reversed.mailbox::<[[u8; 1024]; 128]>()?, 0);
        refused(mailbox.send(2, [[9; 1024]; 128]), ErrorKind::Rank, &["rank 2", "2 ranks"]);
        mailbox.send(0, [[3; 1024]; 128])?;
        mailbox.drain(|item, _| {
            sum += item[127][1023];
            Ok(())
        })?;
        assert_eq!((sum, world.allreduce(sum, Op::Sum)?), (6 * world.rank() as u8, 6));
        Ok(())
    });
}
