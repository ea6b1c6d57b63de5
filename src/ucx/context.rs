//! The UCP context: its configuration, its transports, and registered memory.

use std::ffi::{CStr, CString};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, ptr, slice};

use ucx_sys::*;

use super::callbacks::{OWN_PART_OF_UCX, RequestState};
use super::library::{Library, check, library};
use crate::Result;
use crate::error::{ensure, error};
use crate::memory::Process;

/// The largest message that crosses TCP in one fragment, with our header.
pub(super) const MAX_MESSAGE: usize = 512 * 1024 + 256;

/// UCX's default of 8 KiB makes large transfers eight times slower. The rest is for its headers.
const TCP_SEGMENT: usize = MAX_MESSAGE + 256;

/// What a context and a worker open on a plain machine, with some to spare.
const DESCRIPTORS_NEEDED: usize = 32;

/// Transports whose adapter reads and writes remote memory by itself.
const NATIVE_RMA: &[&str] = &["rc_verbs", "rc_mlx5", "dc_mlx5", "gga_mlx5", "ugni_rdma", "srd"];

/// Those of them with all six atomics. UCP uses none of an adapter's unless it has them all.
const ADAPTER_ATOMICS: &[&str] = &["rc_mlx5", "dc_mlx5"];

/// Transports that UCP picks even for a worker that sleeps, though they never wake it.
pub(super) const WITHOUT_EVENTS: &[&str] = &["srd"];

/// Transports whose senders all write to one queue in the receiver's shared memory.
pub(super) const SHARED_QUEUES: &[&str] = &["posix", "sysv", "xpmem"];

/// Which of UCX's transports to open.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Transports {
    /// The user's choice, or else none over shared memory. There UCX notices no death, and a sender
    /// that dies can jam its receiver.
    Network,
    /// The user's choice, or else all but SysV, whose segments UCX opens to the user's whole group.
    NetworkAndHost,
    /// Adapters, which check a key before every access. TCP checks none and serves any caller, so it
    /// stays shut unless the user names it. UCX never needs it to set up their connections.
    Adapters,
    /// This one, which needs no network device, whatever the user chose.
    Only(&'static str),
}

/// What a worker is for.
#[derive(Clone, Copy)]
pub(crate) struct Needs {
    pub transports: Transports,
    /// Puts, gets and atomics. Where UCX emulates them, it serves any address that a peer names.
    pub rma: bool,
    /// UCX picks transports that scale to this many.
    pub peers: usize,
    pub processes_on_host: usize,
}

impl Needs {
    /// Messages to one peer.
    pub fn messages(transports: Transports) -> Self {
        Self { transports, rma: false, peers: 1, processes_on_host: 1 }
    }
}

/// The transports that UCX finds here. Finding them opens no port.
#[derive(Clone, Default)]
pub(crate) struct Inventory {
    /// Each as transport and device: `tcp/lo`.
    pub transports: Vec<String>,
    is_users_list: bool,
}

impl Inventory {
    /// Loads UCX if need be.
    pub fn new(transports: Transports) -> Result<Self> {
        Ok(Context::new(&Self::default(), Needs::messages(transports), true)?.opened.clone())
    }

    /// Whether some network serves puts and gets without the target's CPU.
    pub fn has_native_rma(&self) -> bool {
        self.has(NATIVE_RMA)
    }

    /// Whether the user's `UCX_TLS` names each transport to use.
    pub fn is_users_list(&self) -> bool {
        self.is_users_list
    }

    pub fn has_adapter_atomics(&self) -> bool {
        self.has(ADAPTER_ATOMICS)
    }

    pub(super) fn has(&self, names: &[&str]) -> bool {
        self.transports.iter().filter_map(|t| t.split_once('/')).any(|(t, _)| names.contains(&t))
    }
}

pub(super) struct Context {
    pub library: &'static Library,
    pub handle: ucp_context_h,
    pub opened: Inventory,
    /// A forked child leaves UCX alone, whose descriptors it lacks.
    pub owner: Process,
}

// SAFETY: the context is made with `mt_workers_shared`, so UCX locks it.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    /// If it `caches`, UCX may keep a registration that was dropped, and so leave its key valid.
    pub fn new(inventory: &Inventory, needs: Needs, caches: bool) -> Result<Self> {
        check_spare_descriptors()?;
        let library = library()?;
        let ucp = &library.ucp;
        let options = Options::from_environment(ucp)?;
        let is_users_list = options.choose(needs.transports)?;
        // A worker warns about settings that none of its transports took.
        let has_tcp = match needs.transports {
            Transports::Network | Transports::NetworkAndHost => true,
            Transports::Adapters => is_users_list,
            Transports::Only(_) => false,
        };
        if inventory.has(&["tcp"]) && has_tcp {
            options.enlarge_tcp_segments(library.release);
        }
        if !caches {
            options.set(c"RCACHE_ENABLE", c"n");
            if library.release < (1, 15) {
                options.set(c"REG_METHODS", c"direct");
            }
        }
        if is_set("UCX_DIR") && !is_set("UCX_WARN_UNUSED_ENV_VARS") {
            // UCX would report UCX_DIR as a misspelling, on the program's standard output.
            options.set(c"WARN_UNUSED_ENV_VARS", c"n");
        }

        let fields = UCP_PARAM_FIELD_FEATURES
            | UCP_PARAM_FIELD_REQUEST_SIZE
            | UCP_PARAM_FIELD_REQUEST_INIT
            | UCP_PARAM_FIELD_MT_WORKERS_SHARED
            | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS
            | UCP_PARAM_FIELD_ESTIMATED_NUM_PPN;
        let rma = UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64;
        let features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP | if needs.rma { rma } else { 0 };
        let params = ucp_params_t {
            field_mask: fields.into(),
            features: features.into(),
            request_size: size_of::<RequestState>(),
            request_init: Some(RequestState::init),
            mt_workers_shared: 1,
            estimated_num_eps: needs.peers,
            estimated_num_ppn: needs.processes_on_host,
            ..Default::default()
        };
        let (major, minor) = OLDEST_VERSION;
        let mut handle = ptr::null_mut();
        // SAFETY: all three pointers are valid for the call.
        let status =
            unsafe { ucp.ucp_init_version(major, minor, &params, options.handle, &mut handle) };
        check(ucp, status, "start (check UCX_TLS, UCX_NET_DEVICES and `ulimit -n`)")?;

        let mut context =
            Self { library, handle, opened: Inventory::default(), owner: Process::current() };
        let mut sizes = ucp_context_attr_t {
            field_mask: UCP_ATTR_FIELD_REQUEST_SIZE.into(),
            ..Default::default()
        };
        // SAFETY: the context is live.
        check(ucp, unsafe { ucp.ucp_context_query(handle, &mut sizes) }, "describe its requests")?;
        OWN_PART_OF_UCX.store(sizes.request_size, Relaxed);
        // SAFETY: the context is live. UCX 1.13 names its transports only in this report.
        let report = printed(|stream| unsafe { ucp.ucp_context_print_info(handle, stream) })?;
        context.opened = Inventory { transports: transports_in(&report), is_users_list };
        Ok(context)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.owner.is_current() {
            // SAFETY: the worker and every registration hold the context, so they are gone.
            unsafe { self.library.ucp.ucp_cleanup(self.handle) };
        }
    }
}

/// UCX 1.13 aborts the process if it runs out at the wrong moment of its start-up.
fn check_spare_descriptors() -> Result<()> {
    let pipes = (0..DESCRIPTORS_NEEDED / 2).map(|_| std::io::pipe());
    pipes.collect::<Result<Vec<_>, _>>().map(drop).map_err(|cause| {
        error!(Resource, "UCX needs {DESCRIPTORS_NEEDED} descriptors: {cause}; raise `ulimit -n`")
    })
}

/// What `print` writes to a C stream.
fn printed(print: impl FnOnce(*mut FILE)) -> Result<String> {
    let (mut text, mut len) = (ptr::null_mut(), 0);
    // SAFETY: both variables outlive the stream.
    let stream = unsafe { libc::open_memstream(&mut text, &mut len) };
    ensure!(!stream.is_null(), Resource, "out of memory while reading a report of UCX");
    print(stream.cast());
    // SAFETY: closing the stream leaves a terminated string in `text`, which is ours to free.
    unsafe {
        libc::fclose(stream);
        let report = CStr::from_ptr(text).to_string_lossy().into_owned();
        libc::free(text.cast());
        Ok(report)
    }
}

/// Reads lines like `# resource 1 : md 1 dev 1 flags -- tcp/lo`.
fn transports_in(report: &str) -> Vec<String> {
    let resources = report.lines().filter(|line| line.contains(" resource "));
    resources.filter_map(|line| line.split_whitespace().last()).map(String::from).collect()
}

fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some()
}

/// UCX's settings for one context. The user's own `UCX_*` variables win over ours.
struct Options {
    ucp: &'static Ucp,
    handle: *mut ucp_config_t,
}

impl Options {
    fn from_environment(ucp: &'static Ucp) -> Result<Self> {
        let mut handle = ptr::null_mut();
        // SAFETY: null stands for the default prefix and for no file.
        let status = unsafe { ucp.ucp_config_read(ptr::null(), ptr::null(), &mut handle) };
        check(ucp, status, "read its UCX_* settings").map(|()| Self { ucp, handle })
    }

    fn set(&self, name: &CStr, value: &CStr) -> bool {
        // SAFETY: the handle is live, and UCX copies both strings.
        unsafe { self.ucp.ucp_config_modify(self.handle, name.as_ptr(), value.as_ptr()) == UCS_OK }
    }

    /// Returns whether the user's own list of transports stands.
    fn choose(&self, transports: Transports) -> Result<bool> {
        // SAFETY: the handle is live. The report also covers a choice made in a site's ucx.conf.
        let report = printed(|stream| unsafe {
            self.ucp.ucp_config_print(self.handle, stream, c"".as_ptr(), UCS_CONFIG_PRINT_CONFIG)
        })?;
        let users = report.lines().find_map(|line| line.strip_prefix("UCX_TLS=")).unwrap_or("all");
        let is_default = users == "all" && !is_set("UCX_TLS");
        let ours = match transports {
            Transports::Only(name) => {
                // UCX would warn that the user's devices are missing.
                self.set(c"NET_DEVICES", c"all");
                name
            }
            Transports::Network if is_default => "^sm",
            Transports::NetworkAndHost if is_default => "^sysv",
            Transports::Adapters if users == "all" => "^sm,tcp",
            Transports::Adapters if users.starts_with('^') => &format!("{users},tcp"),
            _ => return Ok(users != "all" && !users.starts_with('^')),
        };
        self.set(c"TLS", &CString::new(ours).expect("a name has no NUL"));
        Ok(false)
    }

    fn enlarge_tcp_segments(&self, release: (u32, u32)) {
        // A send segment above the receive segment is fatal, so set both or neither.
        if is_set("UCX_TCP_TX_SEG_SIZE") || is_set("UCX_TCP_RX_SEG_SIZE") {
            return;
        }
        let size = CString::new(TCP_SEGMENT.to_string()).expect("digits only");
        // Most releases accept both spellings, but ignore one of them.
        let [receive, send] = match release < (1, 17) {
            true => [c"RX_SEG_SIZE", c"TX_SEG_SIZE"],
            false => [c"TCP_RX_SEG_SIZE", c"TCP_TX_SEG_SIZE"],
        };
        if self.set(receive, &size) {
            self.set(send, &size);
        }
    }
}

impl Drop for Options {
    fn drop(&mut self) {
        // SAFETY: a context copies what it needs from its configuration.
        unsafe { self.ucp.ucp_config_release(self.handle) };
    }
}

/// Memory that peers can reach by RMA, until this is dropped.
pub(crate) struct Registration {
    context: Arc<Context>,
    /// Null for an empty range.
    pub(super) handle: ucp_mem_h,
    key: Vec<u8>,
}

// SAFETY: the handle is only read by posts, and dropped through the context, which UCX locks.
unsafe impl Send for Registration {}
// SAFETY: as above.
unsafe impl Sync for Registration {}

impl Registration {
    /// # Safety
    /// The range stays mapped for as long as the registration lives.
    pub(super) unsafe fn new(
        context: &Arc<Context>,
        address: *mut u8,
        len: usize,
        read_only: bool,
    ) -> Result<Self> {
        let mut new = Self { context: context.clone(), handle: ptr::null_mut(), key: Vec::new() };
        if len == 0 {
            return Ok(new);
        }
        let ucp = &context.library.ucp;
        let mut params = ucp_mem_map_params_t {
            field_mask: (UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH).into(),
            address: address.cast(),
            length: len,
            ..Default::default()
        };
        if read_only {
            params.field_mask |= u64::from(UCP_MEM_MAP_PARAM_FIELD_PROT);
            params.prot = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_REMOTE_READ;
        }
        let mut handle = ptr::null_mut();
        // SAFETY: the caller vouches for the range.
        let status = unsafe { ucp.ucp_mem_map(context.handle, &params, &mut handle) };
        check(ucp, status, format_args!("register {len} bytes (check `ulimit -l`)"))?;
        new.handle = handle;

        let (mut packed, mut packed_len) = (ptr::null_mut(), 0);
        // SAFETY: the handle is live, and the buffer is read between its packing and its release.
        unsafe {
            let status = ucp.ucp_rkey_pack(context.handle, handle, &mut packed, &mut packed_len);
            check(ucp, status, "pack a remote key")?;
            new.key = slice::from_raw_parts(packed.cast(), packed_len).to_vec();
            ucp.ucp_rkey_buffer_release(packed);
        }
        Ok(new)
    }
}

impl AsRef<[u8]> for Registration {
    fn as_ref(&self) -> &[u8] {
        &self.key
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if !self.handle.is_null() && self.context.owner.is_current() {
            // SAFETY: the handle came from this context, and is unmapped once.
            unsafe { self.context.library.ucp.ucp_mem_unmap(self.context.handle, self.handle) };
        }
    }
}
