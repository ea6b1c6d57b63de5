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
    for size in ["65536", "64k", "64KiB", " 64 kib ", "65536b", "65536.0", "0.0625M"] {
        assert_eq!(text::size(size).unwrap(), 65536, "{size}");
    }
    assert_eq!(["3m", "3g"].map(|size| text::size(size).unwrap()), [3 << 20, 3 << 30]);
    for duration in ["90", "90.0", "9e1", "90s", "1.5min", "1.5M", "90000 MS", "0.025h"] {
        assert_eq!(text::limit(duration).unwrap(), Some(Duration::from_secs(90)), "{duration}");
    }
    for duration in ["1e-5", "1e-05", "0.00001", "10us", "10µs", "10000ns", ".01ms"] {
        assert_eq!(text::limit(duration).unwrap(), Some(Duration::from_micros(10)), "{duration}");
    }
    for endless in ["0s", "0.0", "inf", "99999999999999999999h"] {
        assert_eq!(text::limit(endless).unwrap(), None, "{endless}");
    }
}

#[test]
fn every_way_to_say_off_turns_off_all_that_can_be() {
    let on = Config::new().route(Route::Rdma).shm(true).progress(Progress::Thread).stats(true);
    let on = on.timeout(Duration::from_secs(1)).watchdog(Duration::from_secs(1)).profile("folder");
    let off = resolve(&Config::new().shm(false).progress(Progress::Manual), &[]).unwrap();
    for word in ["off", "OFF", "none", "None", "no", "n", "false", "False", "0", " Disabled "] {
        let mut config = on.clone();
        for name in ["route", "shm", "progress", "stats", "timeout", "watchdog", "profile"] {
            config.set(name, word).unwrap();
        }
        assert_eq!(resolve(&config, &[]).unwrap(), off, "{word}");
    }
    for word in ["on", "Yes", "True", "1", "enabled"] {
        let settings = resolve(&Config::new(), &[("STATS", word), ("PROGRESS", word)]).unwrap();
        assert_eq!((settings.stats, settings.progress), (true, Progress::Thread), "{word}");
    }
}

#[test]
fn a_place_to_listen_is_a_device_a_host_or_an_address() {
    let listen = |place: &str| resolve(&Config::new().listen(place), &[])?.listen_address();
    for (place, address) in [
        ("lo", "127.0.0.1:0"),
        ("lo:7000", "127.0.0.1:7000"),
        ("localhost", "127.0.0.1:0"),
        ("localhost:7000", "127.0.0.1:7000"),
        ("127.0.0.2:7000", "127.0.0.2:7000"),
        ("::1", "[::1]:0"),
        ("0.0.0.0", "0.0.0.0:0"),
        ("[::]:7000", "[::]:7000"),
        ("[::1]", "[::1]:0"),
        ("[::1]:7000", "[::1]:7000"),
        ("fe80::7%lo", "[fe80::7%1]:0"),
        ("[fe80::7%lo]:7000", "[fe80::7%1]:7000"),
        ("[fe80::7%1]:7000", "[fe80::7%1]:7000"),
    ] {
        assert_eq!(listen(place).unwrap().to_string(), address);
    }
    // None of these is a name that a name server would be asked for.
    for (place, cause) in
        [("no/such", "no device with an address: "), ("fe80::7", "no device has the address")]
    {
        let text = listen(place).unwrap_err().to_string();
        assert!(text.starts_with("ONESIDED_LISTEN") && text.contains(cause), "{text}");
    }
}

#[test]
fn an_agent_on_all_devices_advertises_those_that_lead_to_other_hosts() {
    let device = |name: &str, ip: &str| {
        let mut device = if_addrs::get_if_addrs().unwrap().remove(0);
        (device.name, device.oper_status) = (name.into(), if_addrs::IfOperStatus::Up);
        match ip.parse().unwrap() {
            std::net::IpAddr::V4(ip) => {
                let address =
                    if_addrs::Ifv4Addr { ip, netmask: ip, prefixlen: 32, broadcast: None };
                device.addr = if_addrs::IfAddr::V4(address);
            }
            std::net::IpAddr::V6(ip) => {
                let address =
                    if_addrs::Ifv6Addr { ip, netmask: ip, prefixlen: 128, broadcast: None };
                device.addr = if_addrs::IfAddr::V6(address);
            }
        }
        device
    };
    let ips =
        [("lo", "127.0.0.1"), ("ib0", "192.0.2.9"), ("eth0", "fe80::7"), ("eth0", "2001:db8::1")];
    let mut devices = Vec::from_iter(ips.map(|(name, ip)| device(name, ip)));
    devices.push(device("eth0", "192.0.2.1"));
    let shown = |with_ipv6, devices: &[_]| {
        format!("{:?}", listen::all_addresses(with_ipv6, devices.to_vec(), Some("eth0")))
    };
    assert_eq!(shown(false, &devices), "[192.0.2.1:0, 192.0.2.9:0]");
    assert_eq!(shown(true, &devices), "[192.0.2.1:0, [2001:db8::1]:0, 192.0.2.9:0]");
    assert_eq!(shown(true, &devices[..1]), "[127.0.0.1:0]");
}

#[test]
fn a_link_local_address_takes_the_scope_of_its_device() {
    let mut device = if_addrs::get_if_addrs().unwrap().remove(0);
    let (ip, netmask) = ("fe80::7".parse().unwrap(), "ffff::".parse().unwrap());
    let address = if_addrs::Ifv6Addr { ip, netmask, prefixlen: 16, broadcast: None };
    (device.name, device.index, device.addr) =
        ("ib0".into(), Some(9), if_addrs::IfAddr::V6(address));
    for place in ["ib0", "fe80::7"] {
        let address = listen::address_among(place, std::slice::from_ref(&device)).unwrap();
        assert_eq!(address.to_string(), "[fe80::7%9]:0");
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
        ("TIMEOUT", "nan", "30s"),
        ("WATCHDOG", "soon", "30s"),
        ("WATCHDOG", "true", "30s"),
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
    assert!(resolve(&Config::new().timeout(Duration::ZERO), &[]).is_err());
    assert!(resolve(&Config::new().watchdog(Duration::ZERO), &[]).is_err());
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
