//! Two hosts on one machine, made of namespaces that vanish with their processes.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;

const NAMES: [&str; 2] = ["host0", "host1"];
/// From the range that is reserved for documentation. They exist only inside the namespaces.
const ADDRESSES: [&str; 2] = ["192.0.2.1", "192.0.2.2"];
const LINK: &str = "link0";

/// What joins two [`Hosts`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Network {
    /// Each has its own network stack, and one end of a veth pair.
    Veth,
    /// Both use this machine's, to share its RDMA device.
    Shared,
}

/// Two hosts, each with its own name, processes, IPC and `/dev/shm`.
///
/// The first half of a job's ranks runs on one, and the rest on the other.
pub struct Hosts {
    /// Each lives until its standard input closes, and takes its host's processes along.
    keepers: Vec<Child>,
    network: Network,
    scripts: TempDir,
}

impl Hosts {
    /// Fails with the system's message where this user may not make namespaces.
    pub(crate) fn new(network: Network) -> Result<Self, String> {
        let scripts = TempDir::new().expect("a temporary folder");
        let mut hosts = Self { keepers: Vec::new(), network, scripts };
        for name in NAMES {
            hosts.boot(name)?;
        }
        if network == Network::Veth {
            hosts.connect()?;
        }
        hosts.write_agent();
        Ok(hosts)
    }

    /// Whether this user may make hosts. If not, says why the calling test is skipped.
    pub fn possible() -> bool {
        static TRIAL: LazyLock<Option<String>> = LazyLock::new(|| Hosts::new(Network::Veth).err());
        let skip = |cause: &&String| crate::output::skipped(&format!("no namespaces: {cause}"));
        crate::rank::is_rank() || TRIAL.as_ref().inspect(skip).is_none()
    }

    /// In a rank: takes its host's end of the link down, or brings it up again.
    pub fn set_link(up: bool) {
        assert!(crate::rank::is_rank(), "only a rank is on one of the hosts");
        let state = if up { "up" } else { "down" };
        succeed(Command::new("ip").args(["link", "set", LINK, state])).unwrap();
    }

    fn boot(&mut self, name: &str) -> Result<(), String> {
        let mut command = Command::new("unshare");
        command.args(["--uts", "--ipc", "--pid", "--mount-proc", "--fork", "--kill-child"]);
        command.args((self.network == Network::Veth).then_some("--net"));
        let script = "exec 2>&1; hostname $0 && mount -t tmpfs shm /dev/shm && \
                      { [ $1 = Shared ] || mount -t sysfs sys /sys; } && echo up && read never";
        command.args(["sh", "-c", script, name, &format!("{:?}", self.network)]);
        let (reader, writer) = std::io::pipe().expect("a pipe");
        command.stdin(Stdio::piped()).stderr(writer.try_clone().expect("a pipe")).stdout(writer);
        self.keepers.push(command.spawn().map_err(|cause| format!("unshare: {cause}"))?);
        drop(command);
        let said = BufReader::new(reader).lines().next().and_then(Result::ok).unwrap_or_default();
        if said == "up" { Ok(()) } else { Err(said) }
    }

    fn connect(&self) -> Result<(), String> {
        let [first, second] = [0, 1].map(|host| self.keepers[host].id());
        let pair = format!("link add {LINK} netns {first} type veth peer {LINK} netns {second}");
        succeed(Command::new("unshare").args(["--net", "ip"]).args(pair.split(' ')))?;
        for (host, address) in ADDRESSES.iter().enumerate() {
            let script = format!(
                "ip address add {address}/24 dev {LINK} && ip link set {LINK} up && ip link set lo up"
            );
            succeed(self.command(host).args(["sh", "-c", &script]))?;
        }
        // UCX ignores a link until the kernel has noticed its carrier.
        let running =
            format!("until ip link show {LINK} | grep -q 'state UP'; do sleep 0.02; done");
        for host in [0, 1] {
            succeed(self.command(host).args(["timeout", "30", "sh", "-c", &running]))?;
        }
        Ok(())
    }

    /// The words that run a program on a host.
    fn entry(&self, host: usize) -> String {
        let keeper = self.keepers[host].id();
        let net = if self.network == Network::Veth { " --net" } else { "" };
        let pid = format!("--pid=/proc/{keeper}/ns/pid_for_children");
        format!("nsenter --target {keeper} --uts --ipc --mount --root --wd{net} {pid}")
    }

    fn command(&self, host: usize) -> Command {
        let entry = self.entry(host);
        let mut words = entry.split(' ');
        let mut command = Command::new(words.next().expect("a program"));
        command.args(words);
        command
    }

    /// What `mpirun` calls in place of `ssh`.
    fn write_agent(&self) {
        let [first, second] = [0, 1].map(|host| self.entry(host));
        let script = format!(
            "#!/bin/sh\nhost=$1; shift\n[ $host = {} ] && exec {first} sh -c \"$*\"\n\
             exec {second} sh -c \"$*\"\n",
            NAMES[0]
        );
        let agent = self.scripts.path().join("agent");
        fs::write(&agent, script).expect("a writable folder");
        fs::set_permissions(&agent, fs::Permissions::from_mode(0o700)).expect("our own file");
    }

    /// `mpirun` on the first host's network, but with this machine's view of the processes.
    pub(crate) fn mpirun(&self, program: &str, ranks: usize) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--target", &self.keepers[0].id().to_string(), "--net", program]);
        command.env("OMPI_MCA_plm_rsh_agent", self.scripts.path().join("agent"));
        command.env("OMPI_MCA_plm_rsh_no_tree_spawn", "1").env("OMPI_MCA_routed", "direct");
        // The names exist nowhere else, so nobody should be asked for them.
        command.env("OMPI_MCA_if_base_do_not_resolve", "1");
        let device = if self.network == Network::Veth { LINK } else { "lo" };
        command.env("OMPI_MCA_oob_tcp_if_include", device);
        let slots = [ranks.div_ceil(2), ranks / 2];
        command.args(["--host", &format!("{}:{},{}:{}", NAMES[0], slots[0], NAMES[1], slots[1])]);
        command
    }

    /// The device that UCX must use, where the hosts have their own.
    pub(crate) fn device(&self) -> Option<&'static str> {
        (self.network == Network::Veth).then_some(LINK)
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        for keeper in &mut self.keepers {
            let _ = keeper.kill();
            let _ = keeper.wait();
        }
    }
}

fn succeed(command: &mut Command) -> Result<(), String> {
    let output = command.output().map_err(|cause| format!("{command:?}: {cause}"))?;
    let said = String::from_utf8_lossy(&output.stderr);
    output.status.success().then_some(()).ok_or_else(|| format!("{command:?}: {}", said.trim()))
}
