//! Turns a stack into the place in the program that made the call.

use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use onesided::raw::profile::{Binary, Frame};

use super::symbols::{Function, Symbols};
use super::words::{self, clean};

/// Libraries that only pass a call on: ours, and MPI's bindings for other languages.
const BINDINGS: [&str; 2] = ["libonesided", "libmpi"];
/// From these on, a stack says nothing of the program: its start, or an interpreter's own code.
const OPAQUE: [&str; 5] = ["libc.so", "libc-", "libpthread", "python", "libpython"];
const BINARIES_NAMED: usize = 4;

#[derive(Clone)]
pub struct Place {
    /// The innermost function that is not ours. If that has no line, as in most libraries, the first
    /// caller that has one follows.
    pub full: Rc<str>,
    /// Only the last of those.
    pub brief: Rc<str>,
}

#[derive(Default)]
pub struct Places {
    /// When the job started.
    started: u64,
    numbers: HashMap<Binary, usize>,
    /// By number. Each is opened when it is first asked about.
    binaries: Vec<(Binary, Option<Result<Symbols, String>>)>,
    functions: HashMap<Frame, Rc<[Function]>>,
    /// The ranks of a job mostly have the same stacks.
    places: HashMap<Vec<Frame>, Option<Place>>,
}

impl Places {
    pub fn new(started: u64) -> Self {
        Self { started, ..Self::default() }
    }

    /// The job's numbers for one rank's list of binaries.
    pub fn number(&mut self, binaries: Vec<Binary>) -> Vec<usize> {
        let number = |binary| {
            *self.numbers.entry(binary).or_insert_with_key(|binary| {
                self.binaries.push((binary.clone(), None));
                self.binaries.len() - 1
            })
        };
        binaries.into_iter().map(number).collect()
    }

    /// `numbers` are those of the rank that had the stack.
    pub fn of(&mut self, stack: &[Frame], numbers: &[usize]) -> Option<Place> {
        let stack = stack.iter().map_while(|&(index, at)| Some((*numbers.get(index)?, at)));
        let stack = Vec::from_iter(stack);
        if let Some(place) = self.places.get(&stack) {
            return place.clone();
        }
        let place = self.describe(&stack);
        self.places.insert(stack, place.clone());
        place
    }

    /// A sentence on the binaries that were needed, and could not be used.
    pub fn gap(&self) -> Option<String> {
        let failed = self.binaries.iter().filter_map(|(binary, symbols)| {
            Some(clean(&format!("{} ({})", binary.path, symbols.as_ref()?.as_ref().err()?)))
        });
        let failed = Some(words::list(failed, BINARIES_NAMED)).filter(|list| !list.is_empty())?;
        Some(format!("No functions or lines are known in {failed}."))
    }

    fn describe(&mut self, stack: &[Frame]) -> Option<Place> {
        let (mut address, mut named, mut with_line, mut sources) = (None, None, None, None);
        'walk: for (depth, &frame) in stack.iter().enumerate() {
            let file = file_name(Path::new(&self.binaries[frame.0].0.path));
            let is_among = |starts: &[&str]| starts.iter().any(|start| file.starts_with(start));
            if is_among(&OPAQUE) || file.contains(".cpython-") || file.contains(".abi3.") {
                break;
            } else if is_among(&BINDINGS) {
                continue;
            }
            let functions = self.functions_at(frame);
            if depth == 0 {
                // We are linked into this binary. Without names, our frames look like the program's.
                let Function { name, line } = &functions[0];
                name.as_ref()?;
                let own = line.as_ref().filter(|(path, _)| path.ends_with("src/profile/stack.rs"));
                sources = own.and_then(|(path, _)| path.ancestors().nth(3).map(Path::to_owned));
                continue;
            }
            for function in functions.iter().filter(|it| !is_plumbing(it, sources.as_deref())) {
                let name = function.name.as_deref().map(without_fortran_marks);
                if let Some((path, line)) = &function.line {
                    let name = name.as_deref().unwrap_or("?");
                    with_line = Some(format!("{name} ({}:{line})", file_name(path)));
                    break 'walk;
                } else if let Some(name) = name {
                    let below = if address.is_some() { "below " } else { "" };
                    named.get_or_insert((below, format!("{name} ({file})")));
                } else {
                    address.get_or_insert(format!("{file}+{:#x}", frame.1));
                }
            }
        }
        let inner = named.or(address.map(|address| ("", address)));
        let brief = with_line.clone().or(inner.clone().map(|(_, name)| name))?;
        let parts =
            inner.map(|(below, name)| format!("{below}{name}")).into_iter().chain(with_line);
        let full = Vec::from_iter(parts).join(", from ");
        Some(Place { full: clean(&full).into(), brief: clean(&brief).into() })
    }

    /// There is at least one.
    fn functions_at(&mut self, frame: Frame) -> Rc<[Function]> {
        let (binary, symbols) = &mut self.binaries[frame.0];
        let open = || Symbols::of(binary, self.started).map_err(|cause| cause.to_string());
        let find = || match symbols.get_or_insert_with(open) {
            // The call is just before the address that it returns to.
            Ok(symbols) => symbols.at(frame.1.saturating_sub(1)).into(),
            Err(_) => [Function::default()].into(),
        };
        self.functions.entry(frame).or_insert_with(find).clone()
    }
}

/// Whether a function is ours, Rust's own, or a tool's wrapper of MPI. `sources` is our folder.
fn is_plumbing(Function { name, line }: &Function, sources: Option<&Path>) -> bool {
    const STARTS: [&str; 7] =
        ["onesided::", "onesided_c::", "core::", "std::", "alloc::", "MPI_", "PMPI_"];
    let name = name.as_deref().unwrap_or_default().trim_start_matches(['<', '&']);
    let is_ours = |path: &Path| {
        let below = sources.and_then(|sources| path.strip_prefix(sources).ok());
        below.is_some_and(|path| path.starts_with("src") || path.starts_with("ffi/c/src"))
    };
    STARTS.iter().any(|start| name.starts_with(start))
        || name.contains(" as onesided::")
        || (name.starts_with("onesided_") && !name.contains("::"))
        || line.as_ref().is_some_and(|(path, _)| path.starts_with("/rustc") || is_ours(path))
}

/// gfortran calls a module's procedure `__module_MOD_procedure`.
fn without_fortran_marks(name: &str) -> String {
    name.split_once("_MOD_").map_or(name, |(_, procedure)| procedure).into()
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}
