//! The runtime among real processes: launchers, hosts, failures and limits.

mod launching;
