//! PMIx, which Open MPI's `mpirun` and Slurm serve, through `libpmix` loaded at run time.

use std::ffi::{CStr, CString, c_char, c_int};
use std::{mem, ptr, slice};

use libloading::os::unix::{Library, RTLD_LAZY};

use super::{Bootstrap, Seat};
use crate::Result;
use crate::error::{ensure, error};

// Constants and layouts are those of the PMIx standard's ABI, as in pmix_common.h.
type Status = c_int;
const SUCCESS: Status = 0;
const OPERATION_SUCCEEDED: Status = -157;
const RANK_WILDCARD: u32 = u32::MAX - 1;
const SCOPE_GLOBAL: u8 = 3;
const TYPE_BOOL: u16 = 1;
const TYPE_UINT32: u16 = 14;
const TYPE_BYTES: u16 = 27;

#[repr(C)]
#[derive(Clone, Copy)]
struct Process {
    namespace: [c_char; 256],
    rank: u32,
}

#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    uint32: u32,
    bytes: Bytes,
    largest: [usize; 3],
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Bytes {
    start: *mut u8,
    len: usize,
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

const _: () = assert!(size_of::<Process>() == 260 && size_of::<Info>() == 552);

macro_rules! functions {
    ($($name:ident = $symbol:literal($($argument:ty),*) -> $result:ty;)*) => {
        struct Functions {
            $($name: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl Functions {
            fn load() -> Result<Self, libloading::Error> {
                // SAFETY: the types are those of pmix.h, and the library is never unloaded.
                unsafe {
                    let flags = RTLD_LAZY | libc::RTLD_NODELETE;
                    let library = Library::open(Some("libpmix.so.2"), flags)?;
                    Ok(Self { $($name: *library.get($symbol.as_bytes())?,)* })
                }
            }
        }
    };
}

functions! {
    init = "PMIx_Init"(*mut Process, *const Info, usize) -> Status;
    finalize = "PMIx_Finalize"(*const Info, usize) -> Status;
    abort = "PMIx_Abort"(c_int, *const c_char, *const Process, usize) -> Status;
    put = "PMIx_Put"(u8, *const c_char, *const Value) -> Status;
    commit = "PMIx_Commit"() -> Status;
    fence = "PMIx_Fence"(*const Process, usize, *const Info, usize) -> Status;
    get = "PMIx_Get"(*const Process, *const c_char, *const Info, usize, *mut *mut Value) -> Status;
    error_string = "PMIx_Error_string"(Status) -> *const c_char;
}

pub(super) struct Pmix {
    call: Functions,
    me: Process,
    size: usize,
    round: usize,
}

impl Pmix {
    pub fn join() -> Result<Self> {
        let call = Functions::load().map_err(|cause| {
            error!(
                Bootstrap,
                "the launcher speaks PMIx, but its client library is missing: {cause}; install it \
                 (libpmix2 on Debian), or add the launcher's lib folder to LD_LIBRARY_PATH"
            )
        })?;
        let me = Process { namespace: [0; 256], rank: 0 };
        let mut client = Self { call, me, size: 0, round: 0 };
        // SAFETY: `me` is valid for writing.
        let status = unsafe { (client.call.init)(&mut client.me, ptr::null(), 0) };
        client.check(status, "reach the launcher")?;
        let size = client.get(RANK_WILDCARD, c"pmix.job.size", TYPE_UINT32)?;
        // SAFETY: `get` checked the type.
        client.size = unsafe { size.uint32 } as usize;
        Ok(client)
    }

    /// The caller frees whatever the returned data points to.
    fn get(&self, rank: u32, key: &CStr, kind: u16) -> Result<Data> {
        let (owner, mut found) = (Process { rank, ..self.me }, ptr::null_mut());
        // SAFETY: all pointers are valid for the call.
        let status = unsafe { (self.call.get)(&owner, key.as_ptr(), ptr::null(), 0, &mut found) };
        self.check(status, &format!("get {key:?}"))?;
        // SAFETY: on success PMIx hands over a value from `malloc`.
        let value = unsafe {
            let value = found.read();
            libc::free(found.cast());
            value
        };
        ensure!(value.kind == kind, Bootstrap, "PMIx gave {key:?} the type {}", value.kind);
        Ok(value.data)
    }

    fn get_bytes(&self, rank: u32, key: &CStr) -> Result<Vec<u8>> {
        let data = self.get(rank, key, TYPE_BYTES)?;
        // SAFETY: `get` checked the type. The bytes are from `malloc`, and end in the padding.
        unsafe {
            let bytes = slice::from_raw_parts(data.bytes.start, data.bytes.len - 1).to_vec();
            libc::free(data.bytes.start.cast());
            Ok(bytes)
        }
    }

    fn check(&self, status: Status, action: &str) -> Result<()> {
        if matches!(status, SUCCESS | OPERATION_SUCCEEDED) {
            return Ok(());
        }
        // SAFETY: PMIx has a static string for every status.
        let cause = unsafe { CStr::from_ptr((self.call.error_string)(status)) };
        Err(error!(Bootstrap, "PMIx could not {action}: {}", cause.to_string_lossy()))
    }
}

impl Bootstrap for Pmix {
    fn seat(&self) -> Seat {
        Seat { launcher: "pmix", rank: self.me.rank as usize, size: self.size }
    }

    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.round += 1;
        let key = CString::new(format!("onesided.{}", self.round)).expect("no NUL");
        // One byte of padding, because PMIx does not store an empty value.
        let mut padded = [mine, &[0]].concat();
        let bytes = Bytes { start: padded.as_mut_ptr(), len: padded.len() };
        let value = Value { kind: TYPE_BYTES, data: Data { bytes } };
        let collect = Info::flag(c"pmix.collect");
        // SAFETY: PMIx copies the value, and no list of processes means the whole job.
        unsafe {
            self.check((self.call.put)(SCOPE_GLOBAL, key.as_ptr(), &value), "store an address")?;
            self.check((self.call.commit)(), "publish an address")?;
            self.check((self.call.fence)(ptr::null(), 0, &collect, 1), "meet the other ranks")?;
        }
        (0..self.size as u32).map(|rank| self.get_bytes(rank, &key)).collect()
    }

    fn finalize(&mut self) -> Result<()> {
        // SAFETY: it pairs with the `init` of `join`.
        self.check(unsafe { (self.call.finalize)(ptr::null(), 0) }, "sign off")
    }

    fn abort(&mut self, status: i32, message: &str) {
        let message = CString::new(message.replace('\0', " ")).expect("no NUL");
        // SAFETY: the message is valid for the call, and no list of processes means the whole job.
        unsafe { (self.call.abort)(status, message.as_ptr(), ptr::null(), 0) };
    }
}

impl Info {
    fn flag(key: &CStr) -> Self {
        // SAFETY: all zeros is an empty `pmix_info_t`.
        let mut info: Self = unsafe { mem::zeroed() };
        info.key[..key.count_bytes()].copy_from_slice(key.to_bytes());
        info.value.kind = TYPE_BOOL;
        info.value.data.flag = true;
        info
    }
}
