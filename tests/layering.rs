//! The shape of the source: imports point down the layers, no files import each other in a circle,
//! and the other languages stand on `raw`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::{self, Visit};

/// From the top. A layer may use those after it.
const LAYERS: [&str; 20] = [
    "api",
    "raw",
    "agent",
    "window",
    "collective",
    "wait",
    "health",
    "ranks",
    "profile",
    "transport",
    "stats",
    "protocol",
    "data",
    "bootstrap",
    "platform",
    "ucx",
    "network",
    "memory",
    "config",
    "error",
];

/// The crates through which other languages call the library.
const SURFACES: [&str; 3] = ["ffi/c", "ffi/mpi", "ffi/python"];

/// A path from the crate's root.
type Name = Vec<String>;

#[derive(Default)]
struct Module {
    name: Name,
    /// What each `use` brings in, under which name.
    imports: BTreeMap<String, Name>,
    /// All that it names but does not merely pass on.
    uses: Vec<Name>,
    /// All that it names outside its crate.
    foreign: Vec<Name>,
    children: BTreeSet<String>,
    text: String,
}

impl Module {
    fn absolute(&self, path: &[String]) -> Option<Name> {
        let ups = path.iter().take_while(|part| *part == "super").count();
        match path.first()?.as_str() {
            "crate" => Some(path[1..].to_vec()),
            "self" => Some([&self.name, &path[1..]].concat()),
            "super" => Some([&self.name[..self.name.len() - ups], &path[ups..]].concat()),
            first => self.children.contains(first).then(|| [&self.name, path].concat()),
        }
    }

    fn add_import(&mut self, prefix: &[String], tree: &syn::UseTree, passes_on: bool) {
        let with = |ident: &syn::Ident| [prefix, &[ident.to_string()]].concat();
        let (path, alias) = match tree {
            syn::UseTree::Path(path) => {
                return self.add_import(&with(&path.ident), &path.tree, passes_on);
            }
            syn::UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|tree| self.add_import(prefix, tree, passes_on));
            }
            syn::UseTree::Name(leaf) => (with(&leaf.ident), leaf.ident.to_string()),
            syn::UseTree::Rename(leaf) => (with(&leaf.ident), leaf.rename.to_string()),
            syn::UseTree::Glob(_) => (prefix.to_vec(), "*".into()),
        };
        if let Some(name) = self.absolute(&path) {
            self.uses.extend((!passes_on).then(|| name.clone()));
            self.imports.insert(alias, name);
        } else {
            self.foreign.push(path);
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_import(&[], &item.tree, !matches!(item.vis, syn::Visibility::Inherited));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let parts: Name = path.segments.iter().map(|part| part.ident.to_string()).collect();
        match self.absolute(&parts) {
            _ if parts.len() == 1 => {}
            Some(name) => self.uses.push(name),
            None => self.foreign.push(parts),
        }
        visit::visit_path(self, path);
    }

    /// Modules without a file of their own hold tests.
    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}

    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

/// A crate's files, without those of tests and those that it takes from elsewhere.
struct Source(BTreeMap<Name, Module>);

impl Source {
    fn read(package: &str) -> Self {
        let mut source = Self(BTreeMap::new());
        source.add(&Path::new(env!("CARGO_MANIFEST_DIR")).join(package).join("src"), Vec::new());
        assert!(source.0.len() > 1, "the files of {package} were not found");
        source
    }

    fn add(&mut self, root: &Path, name: Name) {
        let stem = root.join(name.join("/"));
        let files = [stem.join("lib.rs"), stem.join("mod.rs"), stem.with_extension("rs")];
        let text = files.iter().find_map(|file| std::fs::read_to_string(file).ok()).unwrap();
        let file = syn::parse_file(&text).unwrap();
        let children = file.items.iter().filter_map(|item| match item {
            syn::Item::Mod(child)
                if child.content.is_none()
                    && child.ident != "tests"
                    && !child.attrs.iter().any(|attribute| attribute.path().is_ident("path")) =>
            {
                Some(child.ident.to_string())
            }
            _ => None,
        });
        let mut module = Module { name, children: children.collect(), text, ..Module::default() };
        module.visit_file(&file);
        for child in &module.children {
            self.add(root, [&module.name[..], std::slice::from_ref(child)].concat());
        }
        self.0.insert(module.name.clone(), module);
    }

    /// The file that defines a name, behind any re-exports.
    fn home(&self, name: &[String]) -> &Name {
        let depth = (0..=name.len()).rfind(|&depth| self.0.contains_key(&name[..depth])).unwrap();
        let module = &self.0[&name[..depth]];
        match name.get(depth).and_then(|item| module.imports.get(item)) {
            Some(origin) if origin != name => self.home(origin),
            _ => &module.name,
        }
    }

    fn used_by(&self, name: &Name) -> BTreeSet<&Name> {
        self.0[name].uses.iter().map(|used| self.home(used)).filter(|home| *home != name).collect()
    }

    fn reaches(&self, start: &Name, end: &Name) -> bool {
        let (mut seen, mut next) = (BTreeSet::new(), vec![start]);
        while let Some(name) = next.pop() {
            next.extend(self.used_by(name).into_iter().filter(|used| seen.insert(*used)));
        }
        seen.contains(end)
    }
}

#[test]
fn imports_point_down() {
    let (source, mut upward) = (Source::read("."), Vec::new());
    let depth = |name: &Name| {
        let layer = name.first()?;
        Some(LAYERS.iter().position(|known| known == layer).expect("a layer is not listed"))
    };
    for user in source.0.keys() {
        let above = source.used_by(user).into_iter().filter(|used| depth(used) < depth(user));
        upward.extend(above.map(|used| format!("{} uses {}", user.join("::"), used.join("::"))));
    }
    assert!(upward.is_empty(), "{upward:#?}");
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut circling = Vec::new();
    for package in [".", "ffi/ucx-sys"].into_iter().chain(SURFACES) {
        let source = Source::read(package);
        for user in source.0.keys() {
            let back = source.used_by(user).into_iter().filter(|used| source.reaches(used, user));
            let show = |used: &Name| format!("{} uses {}", user.join("::"), used.join("::"));
            circling.extend(back.map(|used| format!("{package}: {}", show(used))));
        }
    }
    assert!(circling.is_empty(), "{circling:#?}");
}

/// What the library's root passes on from below `raw`, such as `Error`, is everybody's.
#[test]
fn other_languages_use_only_the_raw_layer() {
    let (library, mut others) = (Source::read("."), Vec::new());
    let is_typed = |name: &[String]| library.home(name).first().is_some_and(|layer| layer == "api");
    for package in SURFACES {
        let source = Source::read(package);
        let named = source.0.values().flat_map(|module| &module.foreign);
        let ours =
            Vec::from_iter(named.filter(|name| ["onesided", "onesided_c"].contains(&&*name[0])));
        assert!(!ours.is_empty(), "{package} does not name the library");
        let beside = ours.into_iter().filter(|name| name[0] != "onesided" || is_typed(&name[1..]));
        others.extend(beside.map(|name| format!("{package} uses {}", name.join("::"))));
    }
    assert!(others.is_empty(), "{others:#?}");
}

/// The simulator could not replay a run in which these had a part.
#[test]
fn only_the_platform_reads_the_clock_or_starts_threads() {
    let below = &LAYERS[LAYERS.iter().position(|&layer| layer == "bootstrap").unwrap()..];
    for (name, module) in Source::read(".").0 {
        let code = module.text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let code = code.lines().filter(|line| !line.trim_start().starts_with("//"));
        for line in code.filter(|_| name.first().is_some_and(|layer| !below.contains(&&**layer))) {
            let calls = [
                "Instant::now",
                ".elapsed()",
                "thread::spawn",
                "thread::sleep",
                "thread::yield_now",
            ];
            assert!(!calls.iter().any(|call| line.contains(call)), "{}: {line}", name.join("::"));
        }
    }
}
