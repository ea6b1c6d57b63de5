//! What a binary on this machine says about its addresses.

use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use addr2line::{Loader, demangle_auto};
use object::{Object, ObjectSymbol, ReadCache, SymbolKind};
use onesided::raw::profile::Binary;

use crate::Result;

/// Where distributions put the debug information that they ship apart.
const DEBUG_FILES: &str = "/usr/lib/debug/.build-id";

pub struct Symbols {
    lines: Option<Loader>,
    /// By start. The loader's own table has no sizes, and would misname all that a strip removed.
    functions: Vec<(Range<u64>, String)>,
}

/// One function that an address is in.
#[derive(Default)]
pub struct Function {
    pub name: Option<String>,
    pub line: Option<(PathBuf, u32)>,
}

impl Symbols {
    /// Fails if the file is no longer the one that a job loaded, which started at that time.
    pub fn of(binary: &Binary, started: u64) -> Result<Self> {
        let (path, id) = (Path::new(&binary.path), &binary.build_id);
        let file = ReadCache::new(open(path)?);
        let object = object::File::parse(&file)?;
        let started = SystemTime::UNIX_EPOCH + Duration::from_nanos(started);
        if object.build_id()?.unwrap_or_default() != id
            || (id.is_empty() && fs::metadata(path)?.modified()? > started)
        {
            return Err("it has changed since the run".into());
        }
        let digits = String::from_iter(id.iter().map(|byte| format!("{byte:02x}")));
        let shipped =
            digits.split_at_checked(2).map(|(a, b)| format!("{DEBUG_FILES}/{a}/{b}.debug"));
        let linked = object.gnu_debuglink()?.and_then(|(name, _)| str::from_utf8(name).ok());
        let apart = [shipped.map(PathBuf::from), linked.map(|name| path.with_file_name(name))];
        let mut files = apart.into_iter().flatten().chain([path.into()]);
        files.find_map(|path| Self::load(&path, id)).ok_or("it cannot be read".into())
    }

    fn load(path: &Path, build_id: &[u8]) -> Option<Self> {
        let file = ReadCache::new(open(path).ok()?);
        let object = object::File::parse(&file).ok()?;
        (object.build_id().ok()?.unwrap_or_default() == build_id).then_some(())?;
        let symbols = object.symbols().chain(object.dynamic_symbols());
        let symbols = symbols.filter(|it| it.kind() == SymbolKind::Text && it.size() > 0);
        let mut functions = Vec::from_iter(symbols.filter_map(|symbol| {
            let code = symbol.address()..symbol.address().saturating_add(symbol.size());
            Some((code, symbol.name().ok()?.to_owned()))
        }));
        functions.sort_by_key(|(code, _)| code.start);
        Some(Self { lines: Loader::new(path).ok(), functions })
    }

    /// The function that has the address, and then those that it was inlined into.
    pub fn at(&self, address: u64) -> Vec<Function> {
        let mut found = Vec::new();
        if let Some(Ok(mut frames)) = self.lines.as_ref().map(|it| it.find_frames(address)) {
            while let Ok(Some(frame)) = frames.next() {
                found.push(Function {
                    name: frame.function.and_then(|name| Some(name.demangle().ok()?.into())),
                    line: frame.location.and_then(|at| Some((at.file?.into(), at.line?))),
                });
            }
        }
        let mut outermost = found.pop().unwrap_or_default();
        let before = &self.functions[..self.functions.partition_point(|it| it.0.start <= address)];
        // A symbol has the whole path, which a table of lines alone may lack.
        if let Some((_, name)) = before.last().filter(|(code, _)| code.contains(&address)) {
            outermost.name = Some(demangle_auto(name.into(), None).into());
        }
        found.push(outermost);
        found
    }
}

fn open(path: &Path) -> Result<File> {
    // Opening a pipe would wait for ever.
    if !fs::metadata(path)?.is_file() {
        return Err("not a file".into());
    }
    Ok(File::open(path)?)
}
