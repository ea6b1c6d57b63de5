//! The timeline, in the JSON format of trace events that Perfetto opens.

use std::io::Write;

use onesided::raw::profile::{Event, Record};
use serde_json::{Map, Value, json};

use super::rank_file::RankFile;
use super::summary::{Activity, Summary, first_start};
use crate::Result;

/// Each rank is a process. Only one rank's events are in memory at a time.
pub fn write(summary: &Summary, out: &mut dyn Write) -> Result<()> {
    let (files, origin) = (&summary.job.files, first_start(&summary.job.files));
    let about = json!({ "job": summary.header().job, "shortest_call_ns": summary.shortest_event });
    write!(out, r#"{{"displayTimeUnit":"ns","otherData":{about},"traceEvents":["#)?;
    let mut separator = "\n";
    for file in files {
        let rank = file.rank();
        // Perfetto keeps process 0 for the kernel's idle task.
        let (pid, name) = (rank + 1, format!("rank {rank} on {}", file.header.host));
        let mut events = vec![
            json!({ "ph": "M", "pid": pid, "name": "process_name", "args": { "name": name } }),
            json!({ "ph": "M", "pid": pid, "name": "process_sort_index", "args": { "sort_index": rank } }),
        ];
        file.scan(|record| {
            if let Record::Events(calls) | Record::Unfinished(calls) = record {
                let offset = file.header.start - origin;
                events.extend(calls.iter().map(|call| slice(summary, (file, offset), call)));
            }
        });
        for event in events {
            write!(out, "{}{event}", std::mem::replace(&mut separator, ",\n"))?;
        }
    }
    Ok(writeln!(out, "\n]}}")?)
}

fn slice(summary: &Summary, (file, offset): (&RankFile, u64), call: &Event) -> Value {
    let (rank, label) = (file.rank(), |id| summary.label(file.runtime, id));
    let details = [
        ("window", call.window.map(label).map(Value::from)),
        ("target", call.rank.map(Value::from)),
        ("bytes", call.bytes.map(Value::from)),
    ];
    let details = details.into_iter().filter_map(|(name, value)| Some((name.into(), value?)));
    // Thread ids are the whole trace's, and a process's first thread has the process's.
    let thread = u64::from(call.thread).saturating_mul(summary.job.size as u64) + rank as u64 + 1;
    json!({
        "ph": "X",
        "name": call.call,
        "cat": Activity::of(&call.call).name().replace(',', ""),
        "pid": rank + 1,
        "tid": thread,
        "ts": call.start.saturating_add(offset) as f64 / 1e3,
        "dur": call.time as f64 / 1e3,
        "args": Map::from_iter(details),
    })
}
