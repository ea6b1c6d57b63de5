//! `onesided info`

use std::process::ExitCode;

use onesided::{Route, World};
use serde_json::{Map, Value, json};

use crate::{Result, say};

#[derive(clap::Args)]
pub struct Options {
    /// The rank whose view is shown
    #[arg(long, default_value_t = 0)]
    rank: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    onesided::run(|world| {
        let (rank, size) = (options.rank, world.size());
        if rank >= size {
            return Err(format!("--rank {rank}: the job's last rank is {}", size - 1).into());
        }
        if world.rank() == rank {
            let routes = (0..size).map(|peer| world.route_to(peer));
            let routes = routes.collect::<Result<Vec<_>, _>>()?;
            say(if options.json { as_json(world, &routes) } else { as_text(world, &routes) })?;
        }
        Ok(ExitCode::SUCCESS)
    })
}

/// What `info` and `bench` both say of the job in JSON.
pub fn describe(world: &World) -> Value {
    let (info, settings) = (world.info(), world.settings().to_string());
    let settings = settings.lines().filter_map(|line| line.split_once('='));
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "ucx_version": info.ucx_version,
        "ucx_path": info.ucx_path,
        "transports": info.transports,
        "launcher": info.launcher,
        "ranks": world.size(),
        "settings": settings.map(|(name, value)| (name.into(), value.into())).collect::<Map<_, _>>(),
    })
}

fn as_json(world: &World, routes: &[(Route, &str)]) -> String {
    let route = |(rank, (route, reason)): (usize, &(Route, &str))| json!({ "rank": rank, "route": route.to_string(), "reason": reason });
    let mut report = describe(world);
    report["rank"] = world.rank().into();
    report["routes"] = routes.iter().enumerate().map(route).collect();
    format!("{report:#}")
}

fn as_text(world: &World, routes: &[(Route, &str)]) -> String {
    let info = world.info();
    let mut lines = vec![
        format!("onesided    {}", env!("CARGO_PKG_VERSION")),
        format!("UCX         {} ({})", info.ucx_version, info.ucx_path),
        format!("transports  {}", info.transports.join(" ")),
        format!("launcher    {}", info.launcher),
        format!("ranks       {}", world.size()),
        "\nsettings".into(),
    ];
    lines.extend(world.settings().to_string().lines().map(|setting| format!("  {setting}")));
    lines.push(format!("\nroutes from rank {}, for an allocated window", world.rank()));
    let mut first = 0;
    for alike in routes.chunk_by(|a, b| a == b) {
        let ((route, reason), last) = (alike[0], first + alike.len() - 1);
        let ranks = if first == last { first.to_string() } else { format!("{first}-{last}") };
        lines.push(format!("  to {ranks:<6} {:<7} {reason}", route.to_string()));
        first = last + 1;
    }
    lines.join("\n")
}
