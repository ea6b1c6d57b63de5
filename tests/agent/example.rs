//! The example, as its users run it.

use std::process::Command;

use crate::support::patience;

#[test]
fn kv_cache_runs_on_shared_memory_and_over_tcp() {
    let program = harness::example("kv_cache");
    for shm in ["on", "off"] {
        let mut command = Command::new("timeout");
        command.arg(patience().as_secs().to_string()).arg(&program).env("ONESIDED_SHM", shm);
        let output = command.output().unwrap();
        assert!(
            output.status.success() && output.stdout.ends_with(b"blocks right\n"),
            "{output:?}"
        );
    }
}
