//! Maps: generated programs against `HashMap`, and what those leave out.

use harness::Setup;
use onesided::{ErrorKind, Op};

use crate::model::map;
use crate::support::{Stopped, assert_all, impatient, meet, on, refused, setting, within};

#[test]
fn a_map_behaves_as_a_hash_map_does() {
    on(3, |world| (0..setting("CASES", 3)).try_for_each(|seed| map::check(world, seed, 8_000)));
    within(harness::job(1).only(&[Setup::AUTO]), |world| {
        (0..setting("CASES", 100)).try_for_each(|seed| map::check(world, seed, 100))
    });
}

#[test]
fn a_write_needs_no_owner_and_the_map_grows_and_shrinks() {
    within(harness::job(2).only(&[Setup::AUTO, Setup::AUTO_TCP]), |world| {
        let (mut map, keys) = (world.map::<u64, u64>()?, Vec::from_iter(0..80_000));
        if world.rank() == 0 {
            map.insert(&keys, &keys)?;
        }
        world.barrier()?;
        map.sync()?;
        assert_all(&map.get(&keys)?, |key| Some(key as u64));
        map.remove(&Vec::from_iter(map.local().map(|(key, _)| key).filter(|&key| key >= 3)))?;
        map.sync()?;
        assert_eq!((map.len(), map.get(&[0, 2, 3])?), (3, vec![Some(0), Some(2), None]));
        map.free()
    });
}

#[test]
fn a_lookup_needs_no_call_from_the_owner() {
    on(2, |world| {
        let (mut set, keys) = (world.map::<u32, ()>()?, Vec::from_iter(0..200));
        set.insert(&keys[..100], &[(); 100])?;
        set.sync()?;
        // Through a mapping it needs not even the owner's process.
        let stopped =
            Stopped::by_rank_0(world, if crate::support::is_mapped() { &[1] } else { &[] })?;
        if world.rank() == 0 {
            assert_all(&set.get(&keys)?, |key| (key < 100).then_some(()));
        }
        drop(stopped);
        meet(world.rank(), "looked up")?;
        set.free()
    });
}

#[test]
fn a_nan_hides_no_later_minimum() {
    within(harness::job(1).only(&[Setup::AUTO]), |world| {
        let mut least = world.map::<u8, f64>()?;
        least.insert(&[1], &[5.0])?;
        least.update(&[1; 100], &[f64::NAN, 3.0].repeat(50), Op::Min)?;
        least.sync()?;
        assert_eq!(least.get(&[1])?, [Some(3.0)]);
        least.free()
    });
}

#[test]
fn a_sync_that_timed_out_is_repeated() {
    within(impatient(2).only(&[Setup::AUTO]), |world| {
        let mut map = world.map::<u64, u64>()?;
        map.update(&[1, 2, 3, 4], &[1; 4], Op::Sum)?;
        if world.rank() == 0 {
            refused(map.sync(), ErrorKind::Timeout, &["sync", "rank 1"]);
            refused(map.get(&[1]), ErrorKind::Epoch, &["get", "earlier sync"]);
            refused(map.remove(&[1]), ErrorKind::Epoch, &["remove", "earlier sync"]);
        }
        meet(world.rank(), "timed out")?;
        map.sync()?;
        assert_eq!(map.get(&[1, 2, 3, 4])?, [Some(2); 4]);
        map.free()
    });
}

#[test]
fn bad_input_and_mismatched_calls_are_refused() {
    within(harness::job(2).only(&[Setup::AUTO]), |world| {
        refused(world.map::<(), u8>(), ErrorKind::Type, &["keys"]);
        let unlike = if world.rank() == 0 {
            world.map::<u8, u8>().map(drop)
        } else {
            world.map::<u8, i8>().map(drop)
        };
        refused(unlike, ErrorKind::Argument, &["to u8", "to i8"]);

        let mut map = world.map::<u64, f64>()?;
        refused(map.insert(&[1, 2], &[1.0]), ErrorKind::Layout, &["2 keys", "1 values"]);
        refused(map.update(&[1], &[1.0], Op::BitOr), ErrorKind::Op, &["BitOr", "F64"]);
        map.sync()?;
        assert!(map.is_empty());
        let mismatch = if world.rank() == 0 { map.sync() } else { map.free() };
        refused(mismatch, ErrorKind::Argument, &["free", "sync"]);
        Ok(())
    });
}
