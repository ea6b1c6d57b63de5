//! Spawned workers get the shim and its settings, though their environment is the launcher's.

use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::{env, iter};

use crate::blame::OnCommunicator;
use crate::entry::entry;
use crate::failure::Result;
use crate::host::sys::*;
use crate::host::{HANDLES, ask, check, host, info_value, rank_in};

/// Only Open MPI has an info key for the environment, and it holds 255 bytes.
const ENV: &CStr = c"/usr/bin/env";

/// How the names of the variables that are passed on begin.
const PASSED_ON: [&str; 4] = ["LD_PRELOAD", "ONESIDED_", "UCX_DIR", "ASAN_OPTIONS"];

/// What a spawn is told of one program.
#[derive(Clone, Copy)]
struct Launch {
    command: *const c_char,
    arguments: *mut *mut c_char,
    info: MPI_Info,
}

/// What the launches that go through `env` point to.
#[derive(Default)]
struct Storage {
    words: Vec<CString>,
    lists: Vec<Vec<*mut c_char>>,
    infos: Vec<MPI_Info>,
}

impl Storage {
    /// A program that cannot be found is left to the host, whose error says so.
    ///
    /// # Safety
    /// The launch is one that the root may pass to a spawn.
    unsafe fn through_env(&mut self, launch: Launch) -> Result<Launch> {
        let Launch { command, arguments, mut info } = launch;
        // SAFETY: the command is a string, and the arguments are null or end with a null.
        unsafe {
            let found = (!command.is_null()).then(|| find(CStr::from_ptr(command), info));
            let Some(program) = found.transpose()?.flatten() else { return Ok(launch) };
            let is_passed_on = |name: &OsStr| {
                PASSED_ON.iter().any(|start| name.as_bytes().starts_with(start.as_bytes()))
            };
            let variables = env::vars_os().filter(|(name, _)| is_passed_on(name));
            let words = variables.map(|(name, value)| [name, value].join(OsStr::new("=")));
            let first = self.words.len();
            self.words.extend(
                words.chain([program.into()]).flat_map(|word| CString::new(word.as_bytes())),
            );

            let own = (0..).map_while(|at| arguments.as_ref().map(|_| *arguments.add(at)));
            let list = self.words[first..].iter().map(|word| word.as_ptr().cast_mut());
            let list = list.chain(own.take_while(|word| !word.is_null())).chain([null_mut()]);
            let mut list = Vec::from_iter(list);
            let arguments = list.as_mut_ptr();
            self.lists.push(list);
            // Hydra would look for `env` there.
            if info_value(info, c"path")?.is_some() {
                info = ask(|out| host!(PMPI_Info_dup(info, out)))?;
                self.infos.push(info);
                check(host!(PMPI_Info_delete(info, c"path".as_ptr())))?;
            }
            Ok(Launch { command: ENV.as_ptr(), arguments, info })
        }
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        // SAFETY: each is a duplicate of our own.
        self.infos.iter_mut().for_each(|info| _ = unsafe { host!(PMPI_Info_free(info)) });
    }
}

/// The file that a launcher would run: under the key `path`, on the `PATH`, or in the folder that
/// the workers start in.
fn find(command: &CStr, info: MPI_Info) -> Result<Option<PathBuf>> {
    let path_of = |text: &CStr| PathBuf::from(OsStr::from_bytes(text.to_bytes()));
    let key = |key| info_value(info, key).map(|value| value.as_deref().map(path_of));
    let (name, start) = (path_of(command), Path::new(".").join(key(c"wdir")?.unwrap_or_default()));
    let searched = env::var_os("PATH").filter(|_| !command.to_bytes().contains(&b'/'));
    let lists = key(c"path")?.map(PathBuf::into_os_string).into_iter().chain(searched);
    let folders = lists.flat_map(|list| Vec::from_iter(env::split_paths(&list)));
    let files = folders.chain(iter::once(PathBuf::new())).map(|it| start.join(it).join(&name));
    // `env` would take a name with an equals sign for a variable.
    let is_usable = |file: &PathBuf| {
        file.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0)
            && !file.as_os_str().as_bytes().contains(&b'=')
    };
    Ok(files.flat_map(std::path::absolute).find(is_usable))
}

/// The other ranks' arguments may be anything.
fn is_root(root: c_int, comm: MPI_Comm) -> Result<bool> {
    Ok(comm != HANDLES.comm_null && rank_in(comm)? as c_int == root)
}

entry! {
    #[blame(OnCommunicator(comm))]
    fn MPI_Comm_spawn(
        command: *const c_char, arguments: *mut *mut c_char, count: c_int, info: MPI_Info,
        root: c_int, comm: MPI_Comm, workers: *mut MPI_Comm, codes: *mut c_int,
    ) {
        let (mut storage, mut launch) = (Storage::default(), Launch { command, arguments, info });
        if is_root(root, comm)? {
            launch = storage.through_env(launch)?;
        }
        let Launch { command, arguments, info } = launch;
        check(host!(PMPI_Comm_spawn(command, arguments, count, info, root, comm, workers, codes)))
    }

    #[blame(OnCommunicator(comm))]
    fn MPI_Comm_spawn_multiple(
        programs: c_int, commands: *mut *mut c_char, arguments: *mut *mut *mut c_char,
        counts: *const c_int, infos: *const MPI_Info, root: c_int, comm: MPI_Comm,
        workers: *mut MPI_Comm, codes: *mut c_int,
    ) {
        let spawn = |commands, arguments, infos| check(host!(PMPI_Comm_spawn_multiple(
            programs, commands, arguments, counts, infos, root, comm, workers, codes,
        )));
        if !is_root(root, comm)? || commands.is_null() || infos.is_null() {
            return spawn(commands, arguments, infos);
        }
        let (mut storage, mut new) = (Storage::default(), (Vec::new(), Vec::new(), Vec::new()));
        let mut none = [null_mut()];
        for at in 0..programs.max(0) as usize {
            let own = if arguments.is_null() { none.as_mut_ptr() } else { *arguments.add(at) };
            let launch = Launch { command: *commands.add(at), arguments: own, info: *infos.add(at) };
            let Launch { command, arguments, info } = storage.through_env(launch)?;
            new.extend([(command.cast_mut(), arguments, info)]);
        }
        spawn(new.0.as_mut_ptr(), new.1.as_mut_ptr(), new.2.as_ptr())
    }
}
