//! The report's advice, on figures that are added to a real profile of about 210 ms.

use serde_json::{Value, json};

use crate::report::{assert_says, edit, fixture, report};

const MS: u64 = 1_000_000;

fn tally(count: u64, time: u64) -> Value {
    json!({ "count": count, "time": time, "longest": 1 })
}

/// Each rank has so many operations of 8 bytes on it, by frames.
fn window(operations: u64, mappable: bool, calls: Value, locks: Value) -> Value {
    let traffic = json!({
        "route": "framed", "reason": "", "mappable": mappable,
        "operations": operations, "bytes": 8 * operations,
    });
    json!({ "window": {
        "id": 9, "name": "w", "kind": "exposed", "windows": 1,
        "calls": calls, "sizes": {}, "traffic": [traffic], "locks": locks,
    } })
}

/// The advice once ranks 0, 1 and 3 have these records, and rank 0's header has `more`.
fn advice_with(more: &str, records: &[Value]) -> String {
    let (folder, files) = fixture();
    let lines = String::from_iter(records.iter().map(|record| format!("{record}\n")));
    for rank in [0, 1, 3] {
        edit(&files[rank], |text| text.replace("\"end\"", &format!("{lines}\"end\"")));
    }
    edit(&files[0], |text| text.replacen("\"host\"", &format!("{more}\"host\""), 1));
    let summary = report(folder.path(), &[]).unwrap();
    summary.split("\n\n").find(|part| part.starts_with("Advice")).unwrap_or_default().into()
}

fn advice(records: &[Value]) -> String {
    advice_with("", records)
}

#[test]
fn it_follows_from_the_figures() {
    let flushes = json!({ "flush": tally(900, 200 * MS) });
    let puts = json!({ "put": tally(900, 200 * MS) });
    let locks = json!([[3, tally(1, 200 * MS)]]);
    let calls = |name: &str, count| json!({ "calls": { name: tally(count, 200 * MS) } });
    for (record, expected) in [
        (window(900, true, puts, json!([])), "2,700 operations (21.1 KiB) between ranks of one"),
        (window(900, false, flushes, json!([])), "of 8 B on average were mostly waited for one by"),
        (window(1, false, json!({}), locks), "Ranks waited 600 ms for the lock of rank 3 in \"w\""),
        (calls("barrier", 1), "Rank 2 comes last"),
        (calls("window creation", 400), "Each rank made and freed 303 windows"),
    ] {
        assert!(!advice(&[]).contains(expected));
        assert_says(&advice(&[record]), &[expected]);
    }
}

#[test]
fn the_larger_saving_comes_first() {
    for (flushing, waiting, first) in [(160, 120, "waited 360 ms"), (160, 40, "one by one")] {
        let (calls, lock) = (tally(900, flushing * MS), tally(1, waiting * MS));
        let advice = advice(&[window(900, false, json!({ "flush": calls }), json!([[3, lock]]))]);
        // The wait for the lock is part of the flushes' time, and no batching would save it.
        let savings = ["about 90.0 ms for each rank", "about 30.0 ms for each rank"];
        let lines = Vec::from_iter(advice.lines());
        assert!(lines[1].contains(savings[0]) && lines[2].contains(first), "{advice}");
        assert_says(&advice, &savings);
    }
}

#[test]
fn a_wait_for_a_late_rank_is_not_blamed_on_the_route_or_on_creating_windows() {
    let fences = window(900, true, json!({ "fence": tally(900, 200 * MS) }), json!([]));
    let advice_on_fences = advice(&[fences]);
    assert!(!advice_on_fences.contains("could not be mapped"), "{advice_on_fences}");
    assert_says(&advice_on_fences, &["Rank 2 comes last"]);

    let creations = json!({ "calls": { "window creation": tally(400, 200 * MS) } });
    let usual = json!({ "usual": { "window creation": 5000, "free": 5000 } });
    let advice = advice(&[creations, usual]);
    assert!(!advice.contains("made and freed"), "{advice}");
}

#[test]
fn nor_is_a_rank_called_late_that_only_the_profile_has_slowed() {
    let (folder, files) = fixture();
    let add = |rank: usize, record: Value| {
        edit(&files[rank], |text| text.replace("\"end\"", &format!("{record}\n\"end\"")))
    };
    for rank in [0, 1, 3] {
        add(rank, json!({ "calls": { "barrier": tally(1, 100 * MS) } }));
    }
    assert_says(&report(folder.path(), &[]).unwrap(), &["Rank 2 comes last"]);
    add(2, json!({ "overhead": { "clock": 25, "stacks": 190 * MS } }));
    let summary = report(folder.path(), &[]).unwrap();
    assert_says(&summary, &["The profile itself added about 190 ms"]);
    assert!(!summary.contains("comes last"), "{summary}");
}

#[test]
fn the_shared_heap_is_named_unless_it_was_on() {
    let puts = [window(900, true, json!({ "put": tally(900, 200 * MS) }), json!([]))];
    assert_says(&advice(&puts), &["`onesided run --share-heap`"]);
    let with_it = advice_with("\"shares_heap\":true,", &puts);
    assert!(with_it.contains("MPI_Alloc_mem") && !with_it.contains("--share-heap"), "{with_it}");
}
