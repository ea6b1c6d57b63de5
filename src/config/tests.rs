use super::*;
use crate::ErrorKind;

fn resolve(config: &Config, variables: &[(&str, &str)]) -> Result<Settings> {
    config.over(
        &variables.iter().map(|&(name, value)| (name.into(), value.into())).collect::<Vec<_>>(),
    )
}

#[test]
fn code_wins_over_the_environment_which_wins_over_the_default() {
    let variables = [("ROUTE", " RDMA "), ("WAIT", "Spin"), ("TIMEOUT", "5s"), ("SHM", "")];
    let settings = resolve(&Config::new().wait(WaitMode::Block).timeout(None), &variables).unwrap();
    assert_eq!(settings.route, Some(Route::Rdma));
    assert_eq!((settings.wait, settings.timeout), (WaitMode::Block, None));
    assert_eq!((settings.shm, settings.in_flight), (true, 8 << 20));
}

#[test]
fn sizes_and_durations_take_units() {
    for size in ["65536", "64k", "64KiB", " 64 kib "] {
        assert_eq!(text::size(size).unwrap(), 65536);
    }
    for duration in ["90", "90s", "1.5min", "90000 MS"] {
        assert_eq!(text::timeout(duration).unwrap(), Some(Duration::from_secs(90)));
    }
}

#[test]
fn a_bad_value_names_its_variable_and_the_remedy() {
    for (name, value, remedy) in [
        ("ROUTE", "mapped", "auto, rdma or framed"),
        ("SHM", "maybe", "on or off"),
        ("COMPLETION", "fence", "flush or atomic"),
        ("PROGRESS", "é", "auto, thread or manual"),
        ("WAIT", "busy", "adaptive, spin or block"),
        ("TIMEOUT", "-1s", "30s"),
        ("TIMEOUT", "99999999999999999999h", "30s"),
        ("TIMEOUT", "0", "none"),
        ("WATCHDOG", "soon", "30s"),
        ("WATCHDOG", "0s", "none"),
        ("IN_FLIGHT", "1k", "64KiB"),
        ("IN_FLIGHT", "99999999999g", "8MiB"),
        ("ROUT", "rdma", "ROUTE, SHM"),
    ] {
        let mut config = Config::new();
        let error = config.set(name, value).unwrap_err();
        let text = error.to_string();
        assert_eq!(error.kind(), ErrorKind::Setting);
        assert!(text.starts_with(&format!("ONESIDED_{name}")) && text.contains(remedy), "{text}");
        assert_eq!(resolve(&config, &[]).unwrap(), resolve(&Config::new(), &[]).unwrap());
    }
    assert!(resolve(&Config::new().route(Route::Mapped), &[]).is_err());
}

#[test]
fn what_settings_display_can_be_set_again() {
    let config = Config::new().route(Route::Framed).shm(false).in_flight(100_000).stats(true);
    let config = config.watchdog(Duration::from_secs(10)).profile("My profiles/1");
    for config in [Config::new(), config.timeout(Duration::from_micros(1500))] {
        let settings = resolve(&config, &[]).unwrap();
        let text = settings.to_string();
        let lines: Vec<_> = text.lines().filter_map(|line| line.split_once('=')).collect();
        assert_eq!(resolve(&Config::new(), &lines).unwrap(), settings);
    }
}
